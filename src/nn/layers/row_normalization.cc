// The normalizations whose statistics are each row's own: Layer, Group, RMS and Unit.

#include <tahr/nn/sequence_layers.h>

#include <algorithm>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

using graph::Keep;

class RowNormalization : public LayerImpl {
 protected:
  template <typename Options>
  RowNormalization(OptionReader& reader, const Options& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        epsilon_(options.epsilon),
        center_(options.center),
        scale_(options.scale),
        gamma_spec_{"gamma",
                    {},
                    options.gamma_initializer,
                    options.gamma_regularizer,
                    options.gamma_constraint},
        beta_spec_{"beta",
                   {},
                   options.beta_initializer,
                   options.beta_regularizer,
                   options.beta_constraint} {
    reader.number("epsilon", epsilon_, kNonNegative);
    reader.flag("center", center_);
    reader.flag("scale", scale_);
    read_initializer(reader, "beta_initializer", beta_spec_.initializer);
    read_initializer(reader, "gamma_initializer", gamma_spec_.initializer);
    read_regularizer(reader, "beta_regularizer", beta_spec_.regularizer);
    read_regularizer(reader, "gamma_regularizer", gamma_spec_.regularizer);
    read_constraint(reader, "beta_constraint", beta_spec_.constraint);
    read_constraint(reader, "gamma_constraint", gamma_spec_.constraint);
  }

  /// One gamma and one beta for each element of `axes`.
  void add_weights(const Shape& input, const graph::Axes& axes) {
    gamma_spec_.shape.clear();
    for (const int axis : axes) gamma_spec_.shape.push_back(known_length(input, axis));
    beta_spec_.shape = gamma_spec_.shape;
    if (scale_) gamma_ = &add_weight(gamma_spec_);
    if (center_) beta_ = &add_weight(beta_spec_);
  }

  Value standardize(Value x, const graph::Axes& axes, bool centred = true) const {
    const Value deviations = x - mean(x, axes, Keep::Dims);
    return (centred ? deviations : x) *
           (1 / sqrt(mean(square(deviations), axes, Keep::Dims) + epsilon_));
  }

  Value scale_and_shift(ForwardContext& context, Value x, const graph::Axes& axes) const {
    Shape shape(x.rank() - axes[0], 1);
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i] - axes[0]] = gamma_spec_.shape[i];
    if (gamma_ != nullptr) x = x * reshape(context.read(*gamma_), shape);
    return beta_ != nullptr ? x + reshape(context.read(*beta_), shape) : x;
  }

  double epsilon_;
  bool center_;
  bool scale_;

 private:
  bool keeps_mask() const override { return true; }

  Weight gamma_spec_;
  Weight beta_spec_;
  const Weight* gamma_ = nullptr;
  const Weight* beta_ = nullptr;
};

class LayerNormalizationLayer : public RowNormalization {
 public:
  explicit LayerNormalizationLayer(OptionReader& reader,
                                   const LayerNormalizationOptions& options = {})
      : RowNormalization(reader, options), axes_(options.axis) {
    reader.integers("axis", axes_);
    reader.flag("rms_scaling", only_scales_);
    scale_ = scale_ || only_scales_;
    center_ = center_ && !only_scales_;
  }

 private:
  void build(const Shape& input) override { add_weights(input, row_axes(input, axes_)); }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const graph::Axes axes = row_axes(inputs[0].shape(), axes_);
    return {scale_and_shift(context, standardize(inputs[0], axes, !only_scales_), axes)};
  }

  std::vector<int64_t> axes_;
  bool only_scales_ = false;
};

class GroupNormalizationLayer : public RowNormalization {
 public:
  explicit GroupNormalizationLayer(OptionReader& reader,
                                   const GroupNormalizationOptions& options = {})
      : RowNormalization(reader, options), groups_(options.groups), axis_(options.axis) {
    reader.integer("groups", groups_);
    reader.integer("axis", axis_);
    if (groups_ < 1 && groups_ != -1) reader.refuse("groups", "it must be positive, or -1");
  }

 private:
  void build(const Shape& input) override { add_weights(input, {row_axis(input, axis_)}); }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = inputs[0];
    const int axis = row_axis(x.shape(), axis_);
    const int64_t channels = known_length(x.shape(), axis);
    const int64_t groups = groups_ == -1 ? channels : groups_;
    if (channels % groups != 0) reject("{} channels cannot make {} equal groups", channels, groups);
    const Shape& shape = x.shape();
    const int64_t before = product_of({shape.begin() + 1, shape.begin() + axis});
    const int64_t after = product_of({shape.begin() + axis + 1, shape.end()});
    const Value grouped =
        reshape(x, {kBatch, before, groups, product_of({channels / groups, after})});
    const Value flat = reshape(standardize(grouped, {1, 3}), {kBatch, kUnknown});
    return {scale_and_shift(context, split_axis(flat, x, 1, x.rank() - 1), {axis})};
  }

  int64_t groups_;
  int64_t axis_;
};

class RmsNormalizationLayer : public LayerImpl {
 public:
  explicit RmsNormalizationLayer(OptionReader& reader) : LayerImpl(reader, {}) {
    reader.integers("axis", axes_);
    reader.number("epsilon", epsilon_, kNonNegative);
  }

 private:
  void build(const Shape& input) override {
    Shape shape;
    for (const int axis : row_axes(input, axes_)) shape.push_back(known_length(input, axis));
    scale_ = &add_weight({"scale", shape, "ones"});
  }

  // Keras lines the scale up with the last axes, whichever are normalized.
  Values forward(ForwardContext& context, const Values& inputs) override {
    const Value x = inputs[0];
    const Value spread = mean(square(x), row_axes(x.shape(), axes_), Keep::Dims);
    return {x * (1 / sqrt(spread + epsilon_)) * context.read(*scale_)};
  }

  std::vector<int64_t> axes_ = {-1};
  double epsilon_ = 1e-6;
  const Weight* scale_ = nullptr;
};

class UnitNormalizationLayer : public LayerImpl {
 public:
  explicit UnitNormalizationLayer(OptionReader& reader,
                                  const UnitNormalizationOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), axes_(options.axis) {
    reader.integers("axis", axes_);
  }

 private:
  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    return {unit_length(inputs[0], row_axes(inputs[0].shape(), axes_), 1e-12)};
  }

  std::vector<int64_t> axes_;
};

}  // namespace

LayerPtr read_layer_normalization(OptionReader& reader) {
  return std::make_shared<LayerNormalizationLayer>(reader);
}

LayerPtr read_group_normalization(OptionReader& reader) {
  return std::make_shared<GroupNormalizationLayer>(reader);
}

LayerPtr read_rms_normalization(OptionReader& reader) {
  return std::make_shared<RmsNormalizationLayer>(reader);
}

LayerPtr read_unit_normalization(OptionReader& reader) {
  return std::make_shared<UnitNormalizationLayer>(reader);
}

}  // namespace nn

Layer LayerNormalization(const LayerNormalizationOptions& options) {
  return nn::make_layer<nn::LayerNormalizationLayer>("LayerNormalization", options);
}

Layer GroupNormalization(const GroupNormalizationOptions& options) {
  return nn::make_layer<nn::GroupNormalizationLayer>("GroupNormalization", options);
}

Layer UnitNormalization(const UnitNormalizationOptions& options) {
  return nn::make_layer<nn::UnitNormalizationLayer>("UnitNormalization", options);
}

}  // namespace tahr
