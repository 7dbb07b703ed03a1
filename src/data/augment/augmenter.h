#pragma once

#include <tahr/data/augment.h>

#include <optional>
#include <span>

#include "data/augment/warp.h"

namespace tahr::data {

/// What is done to one image. Angles are in degrees, and shifts in pixels.
struct ImageChange {
  double rotation = 0;
  double shift_x = 0;
  double shift_y = 0;
  double shear = 0;
  double zoom_x = 1;
  double zoom_y = 1;
  bool flip_x = false;
  bool flip_y = false;
  std::optional<double> channel_shift;
  std::optional<double> brightness;
};

/// Whether the options may flip, turn, shift, shear or zoom an image.
bool moves_pixels(const Augmentation& options);

/// Whether `data_format` puts the channels first. Nothing if it is empty.
std::optional<bool> is_channels_first(std::string_view data_format);

/// The layout of the first input. Throws InputError unless it holds images.
ImageLayout image_layout(const Dataset& dataset, std::optional<bool> channels_first = {});

/// Throws InputError naming the first option that is out of range.
void check_augmentation(const Augmentation& options);

/// Draws and applies changes to images of one shape.
class Augmenter {
 public:
  /// `is_8_bit` says that white is 255, however dark an image is.
  Augmenter(Augmentation options, const ImageLayout& layout, bool is_8_bit);

  ImageChange draw(uint64_t seed) const;
  void apply(const ImageChange& change, std::span<const float> in, std::span<float> out) const;

 private:
  Augmentation options_;
  ImageLayout layout_;
  bool is_8_bit_;
  Warp still_;  // The identity warp, with the options' way of sampling.
};

}  // namespace tahr::data
