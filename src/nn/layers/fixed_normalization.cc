// Keras's Normalization, whose statistics are given or loaded, and never trained.

#include <tahr/nn/preprocessing_layers.h>

#include <algorithm>

#include "nn/layers/support.h"
#include "nn/ops/constant.h"
#include "nn/weights/initializers.h"

namespace tahr {
namespace nn {
namespace {

// A number, or lists of them.
std::optional<Tensor> read_array(OptionReader& reader, std::string_view key, Config value,
                                 Interval interval) {
  std::optional<Tensor> array;
  reader.any(key, value, [&](const Config& given) {
    if (given.is_null()) return given;
    Tensor numbers = read_constant(given);
    for (const float number : numbers.values<float>()) interval.check(number);
    array = std::move(numbers);
    return given;
  });
  return array;
}

class NormalizationLayer : public LayerImpl {
 public:
  explicit NormalizationLayer(OptionReader& reader, const NormalizationOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)),
        axes_(options.axis),
        invert_(options.invert) {
    if (const Config* axis = reader.take("axis"); axis != nullptr && axis->is_null()) {
      axes_.clear();
      reader.record("axis", Config::List());
    } else {
      reader.integers("axis", axes_);
    }
    given_mean_ = read_array(reader, "mean", options.mean, {});
    given_variance_ = read_array(reader, "variance", options.variance, kNonNegative);
    reader.flag("invert", invert_);
    if (given_mean_.has_value() != given_variance_.has_value() ||
        (given_mean_ && given_mean_->shape() != given_variance_->shape())) {
      reader.refuse("variance", "it and the mean go together, with one shape");
    }
  }

 private:
  std::vector<int> kept_axes(const Shape& input) const {
    std::vector<int> kept(axes_.size());
    std::ranges::transform(axes_, kept.begin(),
                           [&](int64_t axis) { return row_axis(input, axis); });
    std::ranges::sort(kept);
    if (std::ranges::adjacent_find(kept) != kept.end()) reject("an axis is named twice");
    return kept;
  }

  void build(const Shape& input) override {
    if (given_mean_) return;
    Shape shape;
    for (const int axis : kept_axes(input)) shape.push_back(known_length(input, axis));
    const auto statistic = [&](const char* name, const Shape& lengths, const char* initializer) {
      return &add_weight({.name = name,
                          .shape = lengths,
                          .initializer = resolve_initializer(initializer),
                          .trainable = false});
    };
    mean_ = statistic("mean", shape, "zeros");
    variance_ = statistic("variance", shape, "ones");
    statistic("count", {}, "zeros");  // Unused, but Keras's files hold it.
  }

  // A statistic with fewer axes than are kept belongs to the last of them.
  Value aligned(Value statistic, const Shape& input) const {
    if (statistic.type().size() == 1) return reshape(statistic, {});
    const std::vector<int> kept = kept_axes(input);
    Shape shape(input.size(), 1);
    bool fits = statistic.rank() <= std::ssize(kept);
    for (int i = 0; fits && i < statistic.rank(); ++i) {
      const int axis = kept[kept.size() - statistic.rank() + i];
      shape[axis] = statistic.shape()[i];
      fits = shape[axis] == 1 || shape[axis] == input[axis];
    }
    if (!fits) {
      reject("statistics of shape {} do not fit its axes of an input of shape {}",
             to_string(statistic.shape()), to_string(public_shape(input)));
    }
    return reshape(statistic, shape);
  }

  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = inputs[0];
    const auto statistic = [&](const std::optional<Tensor>& given, const Weight* weight) {
      return aligned(given ? context.graph().constant(*given) : context.read(*weight), x.shape());
    };
    const Value mean = statistic(given_mean_, mean_);
    const Value deviation = maximum(sqrt(statistic(given_variance_, variance_)), 1e-7);
    return {invert_ ? x * deviation + mean : (x - mean) / deviation};
  }

  std::vector<int64_t> axes_;
  bool invert_;
  std::optional<Tensor> given_mean_;
  std::optional<Tensor> given_variance_;
  const Weight* mean_ = nullptr;
  const Weight* variance_ = nullptr;
};

}  // namespace

LayerPtr read_normalization(OptionReader& reader) {
  return std::make_shared<NormalizationLayer>(reader);
}

}  // namespace nn

Layer Normalization(const NormalizationOptions& options) {
  return nn::make_layer<nn::NormalizationLayer>("Normalization", options);
}

}  // namespace tahr
