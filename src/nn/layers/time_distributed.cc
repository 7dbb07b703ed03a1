#include "nn/layers/time_distributed.h"

#include <tahr/nn/sequence_layers.h>

#include <set>

#include "nn/array_ops.h"
#include "nn/layers/support.h"
#include "nn/options/registry.h"

namespace tahr {
namespace nn {
namespace {

/// Whether the layer treats every axis before its last as it treats the batch's.
bool takes_any_rank(const LayerImpl& layer) {
  const std::string& kind = layer.class_name();
  if (kind == "Dropout") return layer.options().at("noise_shape").is_null();
  return kind == "Dense" || kind == "Embedding" || kind == "Activation" || kind == "ReLU" ||
         kind == "LeakyReLU" || kind == "ELU" || kind == "Rescaling" || kind == "Masking";
}

/// Keras 2 asks the wrapped layer for its mask, and Keras 3 never does. The same releases heed a
/// mask beside an initial state, so that rule tells them apart.
bool asks_its_layer(const MaskRules& rules) { return !rules.states_hide_mask; }

/// A step counts if anything in it does.
Value mask_of_steps(Value mask) {
  while (mask && mask.rank() > 2) mask = max(mask, {mask.rank() - 1});
  return mask;
}

/// One step of x, without the axis of the steps.
Value step_of(Value x, int64_t step) {
  // What a TimeDistributed before this one has joined need not be cut again.
  const bool is_joined = x.op() == graph::Op::Concat && x.node().get<int64_t>() == 1 &&
                         std::ssize(x.node().inputs) == x.shape()[1];
  return drop_axis(is_joined ? x.input(static_cast<int>(step)) : slice(x, 1, step, step + 1), 1);
}

/// Whether something on the way from x to y is repeated for each row of the model's own batch.
bool counts_rows(Value y, Value x) {
  std::set<Value> seen = {x};
  for (Values open = {y}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    if (!value.batched() || !seen.insert(value).second) continue;
    if (value.op() == graph::Op::Broadcast && !value.input(0).batched()) return true;
    open.insert(open.end(), value.node().inputs.begin(), value.node().inputs.end());
  }
  return false;
}

class TimeDistributedLayer : public LayerImpl {
 public:
  explicit TimeDistributedLayer(OptionReader& reader, const TimeDistributedOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)) {
    const Config* spec = reader.take("layer");
    if (options.layer) {
      inner_ = options.layer->impl();
    } else if (spec != nullptr && !spec->is_null()) {
      Problems inner;
      inner_ = read_layer(without_origins(*spec), inner);
      for (const std::string& line : inner.lines()) reader.refuse("layer", line);
    } else {
      reader.refuse("layer", "it is required");
    }
    if (!inner_) return;
    // A wrapper that was refused may lack the parts that this would freeze.
    if (!trainable() && reader.problems().empty()) inner_->set_trainable(false);
    reader.record("layer", keras_spec("keras.layers", inner_->class_name(), inner_->options()));
  }

  std::vector<Part> parts() const override {
    return {{"layer", inner_->name().empty() ? snake_case(inner_->class_name()) : inner_->name(),
             inner_}};
  }

  bool takes_keyword(std::string_view keyword) const override { return keyword == "mask"; }
  int64_t call_count() const override { return 1 + (inner_ ? inner_->call_count() : 0); }

 private:
  bool takes_integers() const override { return true; }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Value x = arguments.inputs[0];
    if (x.rank() < 3) {
      reject("expected an input of shape (batch, steps, ...), got {}",
             to_string(public_shape(x.shape())));
    }
    const Value mask = arguments.mask();
    const Results own =
        takes_any_rank(*inner_) ? call_inner(context, x, mask) : unroll(context, x, mask);
    if (!mask_rules().recurrence_passes_on) return {own.values};
    if (!asks_its_layer(mask_rules())) return {own.values, {mask}};
    return {own.values, {own.masks[0] ? own.masks[0] : mask_of_steps(mask)}};
  }

  // The graph never merges the steps into the batch, so each has its own call, as in Keras 3.
  Results unroll(ForwardContext& context, Value x, Value mask) const {
    if (mask && mask.rank() < 3) mask = {};  // Such a mask says nothing inside a step.
    const int64_t steps = x.shape()[1];
    if (steps == kUnknown) return on_merged_steps(context, x, mask);
    if (steps > kMostCalls / inner_->call_count()) {
      reject("it makes {} layer calls for each of {} steps, and a model may have {}",
             inner_->call_count(), steps, kMostCalls);
    }
    Values outputs;
    Values masks;
    bool keeps_given = true;
    for (int64_t step = 0; step < steps; ++step) {
      const Value given = mask ? step_of(mask, step) : Value();
      const Results one = call_inner(context, step_of(x, step), given);
      outputs.push_back(expand_dims(one.values[0], 1));
      if (one.masks[0]) masks.push_back(expand_dims(one.masks[0], 1));
      keeps_given = keeps_given && one.masks[0] == given;
    }
    if (!keeps_given) mask = masks.empty() ? Value() : concat(masks, 1);
    return {{concat(outputs, 1)}, {mask}};
  }

  // No graph with an unknown number of steps is compiled, so here they may be merged.
  Results on_merged_steps(ForwardContext& context, Value x, Value mask) const {
    const Value rows = merge_axes(x, 0, 2);
    const Value given = mask ? merge_axes(mask, 0, 2) : Value();
    const Results all = call_inner(context, rows, given);
    Value y = split_axis(all.values[0], x, 0, 2);
    if (counts_rows(all.values[0], rows)) y = stand_in(graph::Intent::Unstated, {y}, y.shape());
    if (all.masks[0] != given) mask = all.masks[0] ? split_axis(all.masks[0], x, 0, 2) : Value();
    return {{y}, {mask}};
  }

  Results call_inner(ForwardContext& context, Value x, Value mask) const {
    Results results = inner_->invoke(context, {.inputs = {x}, .masks = {mask}});
    if (results.values.size() > 1) {
      reject("its layer must have one output, not {}", results.values.size());
    }
    return results;
  }

  LayerPtr inner_;
};

}  // namespace

LayerPtr read_time_distributed(OptionReader& reader) {
  return std::make_shared<TimeDistributedLayer>(reader);
}

LayerPtr time_distributed_from_keras(const Config& spec, LayerPtr inner, Problems& problems) {
  const Spec parsed = Spec::parse(spec);
  const Config* name = parsed.options.find("name");
  OptionReader reader(parsed, describe_layer(parsed.name, name != nullptr ? name->as_string() : ""),
                      problems);
  auto layer = std::make_shared<TimeDistributedLayer>(
      reader, TimeDistributedOptions{Layer(std::move(inner))});
  layer->set_options(reader.finish());
  return layer;
}

}  // namespace nn

Layer TimeDistributed(const TimeDistributedOptions& options) {
  return nn::make_layer<nn::TimeDistributedLayer>("TimeDistributed", options);
}

}  // namespace tahr
