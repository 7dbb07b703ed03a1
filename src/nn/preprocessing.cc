#include "nn/preprocessing.h"

#include <tahr/nn/math_layers.h>
#include <tahr/nn/preprocessing_layers.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

#include "core/fail.h"
#include "nn/model/label_scaling.h"
#include "nn/model/rewire.h"

namespace tahr::nn {
namespace {

using Numbers = std::vector<double>;
using Keys = std::span<const std::string_view>;

constexpr auto kArithmeticKeys = std::to_array<std::string_view>(
    {"normalize", "mean", "stddev", "scale", "offset", "standardize"});
constexpr auto kLabelKeys =
    std::to_array<std::string_view>({"label", "class_names", kLabelScalingKey});

// The prefixes of the added layers' names.
constexpr const char* kNormalization = "tahr_normalization";
constexpr const char* kRescaling = "tahr_rescaling";
constexpr const char* kCentering = "tahr_samplewise";

Config filtered(const Config& settings, Keys keys, bool keeps_them) {
  Config kept;
  if (!settings.is_map()) return kept;
  for (const auto& [key, value] : settings.as_map()) {
    if ((std::ranges::count(keys, key) > 0) == keeps_them) kept[key] = value;
  }
  return kept;
}

Config setting(const Config& settings, std::string_view key, const Config& otherwise = {}) {
  const Config* value = settings.is_map() ? settings.find(key) : nullptr;
  return value == nullptr || value->is_null() ? otherwise : *value;
}

Numbers numbers_in(const Config& settings, std::string_view key) {
  const Config list = setting(settings, key, Config::List());
  Numbers numbers;
  for (const Config& item : list.as_list()) numbers.push_back(item.as_number());
  return numbers;
}

/// Lists of lists of that shape, filled with `numbers` over and over.
Config nested_lists(std::span<const int64_t> shape, const Numbers& numbers, size_t& next) {
  if (shape.empty()) return numbers[next++ % numbers.size()];
  Config::List items;
  for (int64_t i = 0; i < shape[0]; ++i) {
    items.push_back(nested_lists(shape.subspan(1), numbers, next));
  }
  return items;
}

bool is_arithmetic(const LayerImpl& layer) {
  return std::ranges::any_of(std::array{kNormalization, kRescaling, kCentering},
                             [&](const char* stem) { return layer.name().starts_with(stem); });
}

/// Makes the layers for the inputs of one network, in the order in which the data readers work.
class ArithmeticLayers {
 public:
  ArithmeticLayers(const Network& network, const Config& settings) {
    const double scale = setting(settings, "scale", 1).as_number();
    const double offset = setting(settings, "offset", 0).as_number();
    for (const Symbol& input : network.wiring().inputs) {
      const bool is_first = by_input_.empty();
      shape_ = input.shape();
      layers_ = &by_input_[input.call().get()];
      if (is_first && setting(settings, "normalize") == true) normalize_features(settings);
      if (scale != 1 || offset != 0) {
        layers_->push_back(Rescaling({scale, offset, names_.next(kRescaling)}));
      }
      if (is_first) standardize(setting(settings, "standardize"));
      if (!layers_->empty() && input.call()->outputs[0].dtype != DType::Float32) {
        reject("the model's preprocessing cannot apply to an input of integers");
      }
    }
  }

  const std::vector<Layer>& after(const Call& input) const { return by_input_.at(&input); }

 private:
  void normalize_features(const Config& settings) {
    const Numbers mean = numbers_in(settings, "mean");
    const Numbers stddev = numbers_in(settings, "stddev");
    const auto is_spread = [](double value) { return value > 0 && std::isfinite(value); };
    if (mean.empty() || stddev.size() != mean.size() || !std::ranges::all_of(stddev, is_spread)) {
      reject("'normalize' needs a mean, and a stddev above 0, for each feature");
    }
    std::vector<int64_t> axes;  // The fewest last ones that hold all the features.
    for (int64_t values = 1; values % std::ssize(mean) != 0;) {
      axes.insert(axes.begin(), std::ssize(shape_) - 1 - std::ssize(axes));
      if (shape_[axes[0]] == kUnknown) {
        reject("the model's preprocessing normalises {} features, but the input has the shape {}",
               mean.size(), to_string(shape_));
      }
      values *= shape_[axes[0]];
    }
    normalize(axes, mean, stddev);
  }

  // Keras holds a mean and a variance in float32, and divides by no less than 1e-7. What one layer
  // cannot do for a feature of a very small or large spread is left to the next.
  void normalize(std::vector<int64_t> axes, Numbers mean, Numbers stddev) {
    // Older releases of Keras need an axis.
    if (axes.empty() && shape_.back() != kUnknown) axes = {std::ssize(shape_) - 1};
    Shape lengths;
    for (const int64_t axis : axes) lengths.push_back(shape_[axis]);
    const auto as_lists = [&](const Numbers& numbers) {
      size_t next = 0;
      return nested_lists(lengths, numbers, next);
    };
    for (bool is_done = false; !is_done;) {
      const Config taken = as_lists(mean);
      Numbers variance(mean.size());
      is_done = true;
      for (size_t i = 0; i < mean.size(); ++i) {
        const double divisor = std::clamp(stddev[i], 1e-6, 1e18);
        variance[i] = divisor * divisor;
        mean[i] = (mean[i] - static_cast<float>(mean[i])) / divisor;
        stddev[i] /= divisor;
        is_done = is_done && stddev[i] == 1 && std::abs(mean[i]) < 1e-5;
      }
      layers_->push_back(Normalization({.axis = axes,
                                        .mean = taken,
                                        .variance = as_lists(variance),
                                        .name = names_.next(kNormalization)}));
    }
  }

  void standardize(const Config& steps) {
    constexpr double kEpsilon = 1e-6;  // ImageDataGenerator's.
    const bool scales = setting(steps, "samplewise_std_normalization") == true;
    if (scales || setting(steps, "samplewise_center") == true) {
      Config::List row;
      for (int64_t axis = 1; axis < std::ssize(shape_); ++axis) row.emplace_back(axis);
      const Config::Map over_row = {{"axis", row}, {"keepdims", true}};
      const Symbol image = Input({shape_.begin() + 1, shape_.end()});
      Symbol x = KerasOp("subtract")({image, KerasOp("mean", over_row)(image)});
      if (scales) {
        x = KerasOp("divide")({x, KerasOp("add", {{"x2", kEpsilon}})(KerasOp("std", over_row)(x))});
      }
      layers_->emplace_back(std::make_shared<Network>(Network::Wiring{{image}, {x}}, kCentering));
    }

    Numbers mean = numbers_in(steps, "mean");
    Numbers stddev = numbers_in(steps, "stddev");
    if (mean.empty() && stddev.empty()) return;
    for (double& spread : stddev) spread += kEpsilon;
    const size_t channels = std::max(mean.size(), stddev.size());
    mean.resize(channels, 0);
    stddev.resize(channels, 1);
    if (channels == 1) return normalize({}, mean, stddev);
    const bool is_first =
        setting(steps, "channels_first", shape_.back() != std::ssize(mean)).as_bool();
    const int64_t axis = is_first ? 1 : 3;
    if (shape_.size() != 4 || shape_[axis] != std::ssize(mean)) {
      reject("the model's preprocessing standardizes {} channels, but the input has the shape {}",
             channels, to_string(shape_));
    }
    normalize({axis}, mean, stddev);
  }

  UniqueNames names_;
  std::map<const Call*, std::vector<Layer>> by_input_;

  // The shape and the layers of the input being handled.
  Shape shape_;
  std::vector<Layer>* layers_ = nullptr;
};

}  // namespace

Config arithmetic_of(const Config& preprocessing) {
  return filtered(preprocessing, kArithmeticKeys, true);
}

Config without_arithmetic(const Config& preprocessing) {
  return filtered(preprocessing, kArithmeticKeys, false);
}

Config without_labels(const Config& preprocessing) {
  return filtered(preprocessing, kLabelKeys, false);
}

Config fitted_to(const Network& network, Config preprocessing) {
  const Shape shape = network.wiring().inputs[0].shape();
  if (!preprocessing.is_map() || std::ranges::count(shape, kUnknown) > 1) return preprocessing;
  preprocessing.erase("image_size");
  if (preprocessing.find("maxlen") != nullptr) preprocessing["maxlen"] = shape.back();
  return preprocessing;
}

bool arithmetic_fits(const Network& network, const Config& preprocessing) {
  try {
    const ArithmeticLayers layers(network, preprocessing);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::shared_ptr<Network> with_arithmetic_layers(const Network& network,
                                                const Config& preprocessing) {
  const ArithmeticLayers layers(network, preprocessing);
  return rewired(network, [&](const Call& call, std::vector<Symbol> inputs) {
    if (!call.inputs.empty()) return call_again(call, std::move(inputs));
    for (const Layer& layer : layers.after(call)) inputs = layer.apply(inputs);
    return inputs;
  });
}

std::shared_ptr<Network> without_arithmetic_layers(const Network& network,
                                                   const Config& preprocessing) {
  if (!arithmetic_fits(network, preprocessing)) return nullptr;
  const ArithmeticLayers layers(network, preprocessing);
  // For an Input, and each arithmetic layer behind it: the layers that must still follow.
  std::map<const Call*, std::span<const Layer>> awaited;
  bool is_whole = true;
  std::shared_ptr<Network> bare =
      rewired(network, [&](const Call& call, std::vector<Symbol> inputs) {
        if (call.inputs.empty()) awaited[&call] = layers.after(call);
        for (const Symbol& input : call.inputs) {
          const std::span<const Layer> next = awaited[input.call().get()];
          if (next.empty()) continue;
          if (next[0].impl()->name() == call.layer->name()) {
            awaited[&call] = next.subspan(1);
            return inputs;
          }
          is_whole = false;
        }
        return call_again(call, std::move(inputs));
      });
  return is_whole ? bare : nullptr;
}

bool has_arithmetic_layers(const LayerImpl& layer) {
  return is_arithmetic(layer) || std::ranges::any_of(layer.parts(), [](const auto& part) {
           return has_arithmetic_layers(*part.layer);
         });
}

}  // namespace tahr::nn
