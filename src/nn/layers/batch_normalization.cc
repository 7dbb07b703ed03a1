#include <numeric>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class BatchNormalizationLayer : public LayerImpl {
 public:
  explicit BatchNormalizationLayer(OptionReader& reader,
                                   const BatchNormalizationOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.integer("axis", options_.axis);
    reader.number("momentum", options_.momentum, kFraction);
    reader.number("epsilon", options_.epsilon, kNonNegative);
    reader.flag("center", options_.center);
    reader.flag("scale", options_.scale);
    read_initializer(reader, "beta_initializer", options_.beta_initializer);
    read_initializer(reader, "gamma_initializer", options_.gamma_initializer);
    read_initializer(reader, "moving_mean_initializer", options_.moving_mean_initializer);
    read_initializer(reader, "moving_variance_initializer", options_.moving_variance_initializer);
    read_regularizer(reader, "beta_regularizer", options_.beta_regularizer);
    read_regularizer(reader, "gamma_regularizer", options_.gamma_regularizer);
    read_constraint(reader, "beta_constraint", options_.beta_constraint);
    read_constraint(reader, "gamma_constraint", options_.gamma_constraint);
    reader.flag("synchronized", options_.synchronized);
    reader.only("renorm", false);
    reader.ignore("renorm_clipping");
    reader.ignore("renorm_momentum");
  }

  bool takes_keyword(std::string_view keyword) const override { return keyword == "mask"; }

 private:
  void build(const Shape& input) override {
    const Shape shape = {known_length(input, options_.axis)};
    if (options_.scale) {
      gamma_ = &add_weight({"gamma", shape, options_.gamma_initializer, options_.gamma_regularizer,
                            options_.gamma_constraint});
    }
    if (options_.center) {
      beta_ = &add_weight({"beta", shape, options_.beta_initializer, options_.beta_regularizer,
                           options_.beta_constraint});
    }
    const auto statistic = [&](const char* name, const Config& initializer) {
      return &add_weight(
          {.name = name, .shape = shape, .initializer = initializer, .trainable = false});
    };
    moving_mean_ = statistic("moving_mean", options_.moving_mean_initializer);
    moving_variance_ = statistic("moving_variance", options_.moving_variance_initializer);
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Values& inputs = arguments.inputs;
    Value counted = arguments.mask();
    const int axis = row_axis(inputs[0].shape(), options_.axis);
    const int last = inputs[0].rank() - 1;
    const Value x = move_axis(inputs[0], axis, last);
    if (x.shape().back() != moving_mean_->shape[0]) {
      reject("it was built for {} channels, got {}", moving_mean_->shape[0], x.shape().back());
    }
    if (counted)
      counted = move_axis(broadcast(mask_for(counted, inputs[0]), inputs[0].shape()), axis, last);
    const auto [mean, variance] = statistics(context, x, counted);
    const Value deviation = sqrt(variance + options_.epsilon);
    Value y =
        (x - mean) * (gamma_ != nullptr ? context.read(*gamma_) / deviation : 1.0 / deviation);
    if (beta_ != nullptr) y = y + context.read(*beta_);
    return {{move_axis(y, last, axis)}, {arguments.mask()}};
  }

  // Takes two rounds of sums, since a variance from the mean of the squares would lose its digits.
  static graph::Moments join(const ForwardContext& context, const graph::Moments& own) {
    const Value mean = context.synchronized_mean(own.mean);
    if (mean == own.mean) return own;
    return {mean, context.synchronized_mean(own.variance + square(own.mean - mean))};
  }

  /// For each channel, the sum of the values that count, over the number of rows.
  Value per_row(const ForwardContext& context, Value values, Value counted) const {
    graph::Axes places(values.rank() - 1);
    std::iota(places.begin(), places.end(), 0);
    const Value own = sum(select(counted, values, 0), places) / context.graph().row_count();
    return options_.synchronized ? context.synchronized_mean(own) : own;
  }

  graph::Moments masked_moments(const ForwardContext& context, Value x, Value counted) const {
    const Value count = per_row(context, counted, counted) + 1e-7 / context.graph().row_count();
    const Value mean = per_row(context, x, counted) / count;
    return {mean, per_row(context, square(x - mean), counted) / count};
  }

  graph::Moments statistics(ForwardContext& context, Value x, Value counted) const {
    const graph::Moments moving{context.read(*moving_mean_), context.read(*moving_variance_)};
    if (!context.training() || !trainable()) return moving;
    const graph::Moments batch = counted                 ? masked_moments(context, x, counted)
                                 : options_.synchronized ? join(context, moments(x))
                                                         : moments(x);
    const auto track = [&](const Weight& weight, Value old, Value seen) {
      const Value next = old * options_.momentum + seen * (1 - options_.momentum);
      // A batch that is all padding has no statistics.
      context.assign(weight,
                     counted ? select(per_row(context, counted, counted), next, old) : next);
    };
    track(*moving_mean_, moving.mean, batch.mean);
    track(*moving_variance_, moving.variance, batch.variance);
    return batch;
  }

  BatchNormalizationOptions options_;
  const Weight* gamma_ = nullptr;
  const Weight* beta_ = nullptr;
  const Weight* moving_mean_ = nullptr;
  const Weight* moving_variance_ = nullptr;
};

}  // namespace

LayerPtr read_batch_normalization(OptionReader& reader) {
  return std::make_shared<BatchNormalizationLayer>(reader);
}

}  // namespace nn

Layer BatchNormalization(const BatchNormalizationOptions& options) {
  return nn::make_layer<nn::BatchNormalizationLayer>("BatchNormalization", options);
}

}  // namespace tahr
