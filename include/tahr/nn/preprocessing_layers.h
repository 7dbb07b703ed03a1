#pragma once

#include <tahr/nn/layers.h>

#include <optional>
#include <string>
#include <vector>

// Layers that prepare a model's inputs or, in training only, vary them at random. As in layers.h,
// names and defaults are Keras 3's, and a `seed` is mixed with the run's.

namespace tahr {

struct NormalizationOptions {
  std::vector<int64_t> axis = {-1};  ///< The axes that have statistics of their own.
  Config mean;  ///< A number, or lists of them. If null, the statistics are weights.
  Config variance;
  bool invert = false;
  std::string name;
};
Layer Normalization(const NormalizationOptions& options = {});

struct ResizingOptions {
  int64_t height = 0;
  int64_t width = 0;
  std::string interpolation = "bilinear";  ///< Or "nearest", "bicubic", "lanczos3", "lanczos5".
  bool crop_to_aspect_ratio = false;
  bool pad_to_aspect_ratio = false;
  double fill_value = 0;
  bool antialias = false;
  std::string data_format = "channels_last";
  std::string name;
};
Layer Resizing(const ResizingOptions& options);

struct CenterCropOptions {
  int64_t height = 0;
  int64_t width = 0;
  std::string data_format = "channels_last";
  std::string name;
};
Layer CenterCrop(const CenterCropOptions& options);

struct RandomFlipOptions {
  std::string mode = "horizontal_and_vertical";  ///< Or "horizontal", or "vertical".
  std::optional<int64_t> seed;
  std::string data_format = "channels_last";
  std::string name;
};
Layer RandomFlip(const RandomFlipOptions& options = {});

/// A factor is [lowest, highest], or a number f for [-f, f].
struct RandomRotationOptions {
  Config factor;  ///< A fraction of a whole turn.
  std::string fill_mode = "reflect";
  std::string interpolation = "bilinear";
  std::optional<int64_t> seed;
  double fill_value = 0;
  std::string data_format = "channels_last";
  std::string name;
};
Layer RandomRotation(const RandomRotationOptions& options);

struct RandomTranslationOptions {
  Config height_factor;
  Config width_factor;  ///< RandomZoom keeps the aspect ratio if this is null.
  std::string fill_mode = "reflect";
  std::string interpolation = "bilinear";
  std::optional<int64_t> seed;
  double fill_value = 0;
  std::string data_format = "channels_last";
  std::string name;
};
Layer RandomTranslation(const RandomTranslationOptions& options);

using RandomZoomOptions = RandomTranslationOptions;
Layer RandomZoom(const RandomZoomOptions& options);

struct RandomContrastOptions {
  Config factor;  ///< [a, b] scales the contrast by 1 - a to 1 + b. A number is both.
  Config value_range = Config::List{0, 255};
  std::optional<int64_t> seed;
  std::string data_format = "channels_last";
  std::string name;
};
Layer RandomContrast(const RandomContrastOptions& options);

struct RandomBrightnessOptions {
  Config factor;  ///< A fraction of the width of value_range.
  Config value_range = Config::List{0, 255};
  std::optional<int64_t> seed;
  std::string data_format = "channels_last";
  std::string name;
};
Layer RandomBrightness(const RandomBrightnessOptions& options);

struct SpatialDropoutOptions {
  double rate = 0;
  std::string data_format = "channels_last";
  std::optional<int64_t> seed;
  std::string name;
};
Layer SpatialDropout1D(const SpatialDropoutOptions& options);
Layer SpatialDropout2D(const SpatialDropoutOptions& options);
Layer SpatialDropout3D(const SpatialDropoutOptions& options);

struct GaussianNoiseOptions {
  double stddev = 0;
  std::optional<int64_t> seed;
  std::string name;
};
Layer GaussianNoise(const GaussianNoiseOptions& options);

struct GaussianDropoutOptions {
  double rate = 0;
  std::optional<int64_t> seed;
  std::string name;
};
Layer GaussianDropout(const GaussianDropoutOptions& options);

}  // namespace tahr
