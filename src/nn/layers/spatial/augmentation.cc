// Layers that vary each image at random, in training only.

#include <tahr/nn/preprocessing_layers.h>

#include <algorithm>
#include <numbers>

#include "graph/image_ops.h"
#include "nn/layers/spatial/sliding.h"

namespace tahr {
namespace nn {
namespace {

struct Span {
  double low = 0;
  double high = 0;
};

Span as_span(const Config& given, Interval interval) {
  if (!given.is_list() || given.as_list().size() != 2) {
    reject("expected two numbers, got {}", to_string(given));
  }
  return {interval.check(given.as_list()[0].as_number()),
          interval.check(given.as_list()[1].as_number())};
}

constexpr Interval kFactors = {.low = -1, .high = 1};

// [lowest, highest], or a number f for [-f, f].
Span read_factor(OptionReader& reader, std::string_view key, Config factor,
                 Interval allowed = kFactors) {
  Span span;
  reader.any(key, factor, [&](const Config& given) {
    if (given.is_null()) reject("it is required");
    const double single = given.is_list() ? 0 : allowed.check(given.as_number());
    span = given.is_list() ? as_span(given, allowed) : Span{-single, single};
    if (span.low > span.high) std::swap(span.low, span.high);
    // Keras 3 takes a larger factor only as two numbers.
    return span.high > kFactors.high ? Config(Config::List{span.low, span.high}) : given;
  });
  return span;
}

Span read_value_range(OptionReader& reader, Config range) {
  Span span;
  reader.any("value_range", range, [&](const Config& given) {
    span = as_span(given, {});
    return given;
  });
  return span;
}

class AugmentationLayer : public LayerImpl {
 protected:
  template <typename Options>
  AugmentationLayer(OptionReader& reader, const Options& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        layout_(Layout::read(reader, options.data_format)),
        seed_(options.seed) {
    reader.integer("seed", seed_);
    reader.ignore("bounding_box_format");
  }

  /// A number from `span` for each image, as an array of that rank.
  Value draw(ForwardContext& context, Span span, int rank) const {
    Shape shape(rank, 1);
    shape[0] = kBatch;
    return context.uniform(shape, seed_) * (span.high - span.low) + span.low;
  }

  virtual Value vary(ForwardContext& context, Value images) const = 0;

 private:
  Values forward(ForwardContext& context, const Values& inputs) final {
    const Value images = layout_.enter(inputs[0]);
    return {context.training() ? layout_.leave(vary(context, images)) : inputs[0]};
  }

  Layout layout_;
  std::optional<int64_t> seed_;
};

class RandomFlipLayer : public AugmentationLayer {
 public:
  explicit RandomFlipLayer(OptionReader& reader, const RandomFlipOptions& options = {})
      : AugmentationLayer(reader, options), mode_(options.mode) {
    reader.choice("mode", mode_, {"horizontal_and_vertical", "horizontal", "vertical"});
  }

 private:
  Value vary(ForwardContext& context, Value images) const override {
    for (const int axis : {1, 2}) {
      if (mode_ == (axis == 1 ? "horizontal" : "vertical")) continue;
      images = select(greater_equal(draw(context, {0, 1}, 4), 0.5), reverse(images, axis), images);
    }
    return images;
  }

  std::string mode_;
};

class RandomContrastLayer : public AugmentationLayer {
 public:
  explicit RandomContrastLayer(OptionReader& reader, RandomContrastOptions options = {})
      : AugmentationLayer(reader, options) {
    reader.any("factor", options.factor, [&](const Config& given) {
      if (given.is_null()) reject("it is required");
      // The factor is always saved as two numbers, since versions of Keras differ on what one
      // number means.
      Config both = given.is_list() ? given : Config::List{given, given};
      const Span change = as_span(both, kNonNegative);
      scale_ = {1 - kFraction.check(change.low), 1 + change.high};
      return both;
    });
    values_ = read_value_range(reader, options.value_range);
  }

 private:
  Value vary(ForwardContext& context, Value images) const override {
    const Value middle = mean(images, {1, 2}, graph::Keep::Dims);
    return clip((images - middle) * draw(context, scale_, 4) + middle, values_.low, values_.high);
  }

  Span scale_;
  Span values_;
};

class RandomBrightnessLayer : public AugmentationLayer {
 public:
  explicit RandomBrightnessLayer(OptionReader& reader, const RandomBrightnessOptions& options = {})
      : AugmentationLayer(reader, options),
        change_(read_factor(reader, "factor", options.factor)),
        values_(read_value_range(reader, options.value_range)) {}

 private:
  Value vary(ForwardContext& context, Value images) const override {
    const Value shift = draw(context, change_, 4) * (values_.high - values_.low);
    return clip(images + shift, values_.low, values_.high);
  }

  Span change_;
  Span values_;
};

// Turns, zooms or shifts.
class RandomWarpLayer : public AugmentationLayer {
 public:
  RandomWarpLayer(OptionReader& reader, const RandomRotationOptions& options)
      : AugmentationLayer(reader, options), warping_(read_warping(reader, options)) {
    // Keras 2 sets no limit, so its files hold numbers that were meant as degrees.
    const Interval allowed = reader.spec().from_keras ? Interval{-360, 360} : kFactors;
    const Span turns = read_factor(reader, "factor", options.factor, allowed);
    motion_[kTurn] = {2 * std::numbers::pi * turns.low, 2 * std::numbers::pi * turns.high};
    reader.ignore("value_range");  // Early versions of Keras 3 write it, and do not use it.
  }

  RandomWarpLayer(OptionReader& reader, const RandomTranslationOptions& options)
      : AugmentationLayer(reader, options), warping_(read_warping(reader, options)) {
    const bool zooms = class_name() == "RandomZoom";
    const Config* written = reader.take("width_factor");
    keeps_ratio_ = zooms && (written != nullptr ? *written : options.width_factor).is_null();
    const auto read = [&](int axis, std::string_view key, const Config& factor) {
      const Span span = read_factor(reader, key, factor);
      Span& part = motion_[(zooms ? kExtents : kShifts) + axis];
      part = {part.low + span.low, part.high + span.high};
      if (zooms && part.low <= 0) reader.refuse(key, "it must stay above -1");
    };
    read(0, "height_factor", options.height_factor);
    if (!keeps_ratio_) read(1, "width_factor", options.width_factor);
  }

 private:
  // Indices into a motion's parameters.
  static constexpr int kTurn = 0;
  static constexpr int kExtents = 1;
  static constexpr int kShifts = 3;

  template <typename Options>
  static graph::Warping read_warping(OptionReader& reader, Options options) {
    // The names go in the order of the enumeration.
    const std::vector<std::string_view> fills = {"constant", "nearest", "reflect", "wrap"};
    reader.choice("fill_mode", options.fill_mode, fills);
    reader.choice("interpolation", options.interpolation, {"bilinear", "nearest"});
    reader.number("fill_value", options.fill_value);
    const auto fill = std::ranges::find(fills, options.fill_mode) - fills.begin();
    return {options.interpolation == "nearest" ? graph::Interpolation::Nearest
                                               : graph::Interpolation::Linear,
            static_cast<graph::Fill>(fill % std::ssize(fills)),
            static_cast<float>(options.fill_value)};
  }

  Value vary(ForwardContext& context, Value images) const override {
    Values motion;
    for (const Span span : motion_) motion.push_back(draw(context, span, 2));
    if (keeps_ratio_) motion[kExtents + 1] = motion[kExtents];
    return warp(images, concat(motion, 1), warping_);
  }

  graph::Warping warping_;
  std::array<Span, graph::kMotionSize> motion_ = {{{0, 0}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  bool keeps_ratio_ = false;
};

}  // namespace

LayerPtr read_random_flip(OptionReader& reader) {
  return std::make_shared<RandomFlipLayer>(reader);
}

LayerPtr read_random_contrast(OptionReader& reader) {
  return std::make_shared<RandomContrastLayer>(reader);
}

LayerPtr read_random_brightness(OptionReader& reader) {
  return std::make_shared<RandomBrightnessLayer>(reader);
}

LayerPtr read_random_rotation(OptionReader& reader) {
  return std::make_shared<RandomWarpLayer>(reader, RandomRotationOptions());
}

LayerPtr read_random_translation_or_zoom(OptionReader& reader) {
  return std::make_shared<RandomWarpLayer>(reader, RandomTranslationOptions());
}

}  // namespace nn

Layer RandomFlip(const RandomFlipOptions& options) {
  return nn::make_layer<nn::RandomFlipLayer>("RandomFlip", options);
}

Layer RandomContrast(const RandomContrastOptions& options) {
  return nn::make_layer<nn::RandomContrastLayer>("RandomContrast", options);
}

Layer RandomBrightness(const RandomBrightnessOptions& options) {
  return nn::make_layer<nn::RandomBrightnessLayer>("RandomBrightness", options);
}

Layer RandomRotation(const RandomRotationOptions& options) {
  return nn::make_layer<nn::RandomWarpLayer>("RandomRotation", options);
}

Layer RandomTranslation(const RandomTranslationOptions& options) {
  return nn::make_layer<nn::RandomWarpLayer>("RandomTranslation", options);
}

Layer RandomZoom(const RandomZoomOptions& options) {
  return nn::make_layer<nn::RandomWarpLayer>("RandomZoom", options);
}

}  // namespace tahr
