#include <tahr/nn/math_layers.h>

#include <algorithm>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

/// As Keras does, gives inputs of a lower rank more axes just after the batch's. They lose their
/// masks.
Arguments match_ranks(Arguments arguments) {
  const int rank = std::ranges::max(arguments.inputs, {}, &Value::rank).rank();
  arguments.masks.resize(arguments.inputs.size());
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    Value& input = arguments.inputs[i];
    if (input.rank() < rank) arguments.masks[i] = {};
    while (input.rank() < rank && input.rank() > 0) input = expand_dims(input, 1);
  }
  return arguments;
}

/// The mask of steps that are made from the same step of each input.
Value merge_masks(const Values& masks, const MaskRules& rules) {
  Value merged;
  for (const Value mask : masks) {
    if (!mask && rules.merges_take_any) return {};
    if (!mask || mask == merged) continue;
    merged = !merged ? mask : rules.merges_take_any ? maximum(merged, mask) : minimum(merged, mask);
  }
  return merged;
}

/// The merges that work element by element.
class MergeLayer : public LayerImpl {
 public:
  explicit MergeLayer(OptionReader& reader, const MergeOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)) {}

  bool takes_list() const override { return true; }

 private:
  bool takes_integers() const override { return class_name() != "Average"; }

  Results respond(ForwardContext& /*context*/, const Arguments& given) override {
    Arguments arguments = match_ranks(given);
    arguments.inputs = promoted(arguments.inputs);
    const Value mask = merge_masks(arguments.masks, mask_rules());
    if (!mask_rules().merges_take_any) arguments.masks.clear();
    return {{merge(arguments, mask)}, {mask}};
  }

  Value merge(const Arguments& arguments, Value merged_mask) const {
    const Values& inputs = arguments.inputs;
    if (class_name() == "Multiply") return product(arguments, merged_mask);
    if (class_name() == "Maximum") return extremum(arguments, graph::maximum);
    if (class_name() == "Minimum") return extremum(arguments, graph::minimum);
    if (class_name() == "Subtract") {
      if (inputs.size() != 2) reject("it takes two inputs, got {}", inputs.size());
      return inputs[0] - inputs[1];
    }
    Value total;
    for (const Value term : inputs) total = total ? total + term : term;
    return class_name() == "Average" ? total / static_cast<double>(inputs.size()) : total;
  }

  static Value product(const Arguments& arguments, Value merged_mask) {
    Value total;
    for (size_t i = 0; i < arguments.inputs.size(); ++i) {
      Value factor = arguments.inputs[i];
      if (const Value mask = arguments.mask(i)) factor = select(mask_for(mask, factor), factor, 1);
      total = total ? total * factor : factor;
    }
    return merged_mask && arguments.mask() ? select(mask_for(merged_mask, total), total, 0) : total;
  }

  // The maximum or minimum of the inputs, leaving out those that are masked.
  static Value extremum(const Arguments& arguments,
                        Value (*choose)(graph::Operand, graph::Operand)) {
    Value best = arguments.inputs[0];
    Value counted = arguments.mask(0);
    for (size_t i = 1; i < arguments.inputs.size(); ++i) {
      Value x = arguments.inputs[i];
      const Value mask = arguments.mask(i);
      if (mask) x = select(mask_for(mask, x), x, best);
      if (counted) best = select(mask_for(counted, best), best, x);
      counted = counted && mask ? maximum(counted, mask) : Value();
      best = choose(best, x);
    }
    return best;
  }
};

class ConcatenateLayer : public LayerImpl {
 public:
  explicit ConcatenateLayer(OptionReader& reader, const ConcatenateOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), axis_(options.axis) {
    reader.integer("axis", axis_);
  }

  bool takes_list() const override { return true; }

 private:
  bool takes_integers() const override { return true; }

  Results respond(ForwardContext& /*context*/, const Arguments& arguments) override {
    const Values inputs = promoted(arguments.inputs);
    const int axis = row_axis(inputs[0].shape(), axis_);
    const Value joined = concat(inputs, axis);
    Values masks = arguments.masks;
    const auto some = std::ranges::find_if(masks, [](Value mask) { return bool(mask); });
    if (some == masks.end()) return {{joined}};
    const int rank = some->rank();
    if (axis >= rank) return {{joined}, {merge_masks(masks, mask_rules())}};
    for (size_t i = 0; i < masks.size(); ++i) {
      if (!masks[i]) masks[i] = filled(inputs[i], rank, 1);
    }
    return {{joined}, {concat(masks, axis)}};
  }

  int64_t axis_;
};

class DotLayer : public LayerImpl {
 public:
  explicit DotLayer(OptionReader& reader, const DotOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.integers("axes", options_.axes);
    reader.flag("normalize", options_.normalize);
    if (options_.axes.empty() || options_.axes.size() > 2) {
      reader.refuse("axes", "expected one axis for both inputs, or one for each");
    } else if (options_.axes.size() == 1) {
      reader.record("axes", options_.axes[0]);
    }
  }

  bool takes_list() const override { return true; }

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    if (inputs.size() != 2) reject("it takes two inputs, got {}", inputs.size());
    constexpr int kSummed = -1;
    std::vector<Labelled> factors;
    std::vector<int> result = {0};
    Shape depths;
    for (const Value x : inputs) {
      const int summed =
          row_axis(x.shape(), factors.empty() ? options_.axes.front() : options_.axes.back());
      Labelled& factor =
          factors.emplace_back(Labelled{options_.normalize ? unit_length(x, {summed}) : x, {0}});
      for (int axis = 1; axis < x.rank(); ++axis) {
        if (axis != summed) result.push_back(static_cast<int>(result.size()));
        factor.labels.push_back(axis == summed ? kSummed : result.back());
      }
      depths.push_back(x.shape()[summed]);
    }
    if (depths[0] != depths[1] && product_of(depths) != kUnknown) {
      reject("its axes must have one length, got {} and {}", depths[0], depths[1]);
    }
    if (result.size() > 1) return {contract(factors, result)};
    return {sum(factors[0].value * factors[1].value, {1}, graph::Keep::Dims)};
  }

  DotOptions options_;
};

}  // namespace

LayerPtr read_merge(OptionReader& reader) { return std::make_shared<MergeLayer>(reader); }
LayerPtr read_concatenate(OptionReader& reader) {
  return std::make_shared<ConcatenateLayer>(reader);
}
LayerPtr read_dot(OptionReader& reader) { return std::make_shared<DotLayer>(reader); }

}  // namespace nn

Layer Add(const AddOptions& options) { return nn::make_layer<nn::MergeLayer>("Add", options); }

Layer Subtract(const MergeOptions& options) {
  return nn::make_layer<nn::MergeLayer>("Subtract", options);
}

Layer Multiply(const MergeOptions& options) {
  return nn::make_layer<nn::MergeLayer>("Multiply", options);
}

Layer Average(const MergeOptions& options) {
  return nn::make_layer<nn::MergeLayer>("Average", options);
}

Layer Maximum(const MergeOptions& options) {
  return nn::make_layer<nn::MergeLayer>("Maximum", options);
}

Layer Minimum(const MergeOptions& options) {
  return nn::make_layer<nn::MergeLayer>("Minimum", options);
}

Layer Concatenate(const ConcatenateOptions& options) {
  return nn::make_layer<nn::ConcatenateLayer>("Concatenate", options);
}

Layer Dot(const DotOptions& options) { return nn::make_layer<nn::DotLayer>("Dot", options); }

}  // namespace tahr
