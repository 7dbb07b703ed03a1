#include "nn/model/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/model/call_order.h"
#include "nn/model/label_scaling.h"
#include "nn/ops/op_layer.h"

namespace tahr::nn {

Network::Network(Wiring wiring, const std::string& name, bool trainable)
    : LayerImpl(wiring.sequential ? "Sequential" : "Functional",
                {.name = name, .trainable = trainable}),
      wiring_(std::move(wiring)) {
  Problems problems;
  OptionReader reader({}, "model", problems);
  check_name(reader, name);
  problems.raise();
  if (wiring_.inputs.empty() || wiring_.outputs.empty()) {
    reject("a model needs an input and an output");
  }
  std::set<const Call*> sources;
  for (const Symbol& input : wiring_.inputs) {
    if (!input.call()->inputs.empty())
      reject("a model's inputs must be Inputs, not layers' outputs");
    if (!sources.insert(input.call().get()).second) reject("an Input is given to the model twice");
  }

  CallOrder order = order_calls(wiring_.inputs, wiring_.outputs);
  for (const LayerPtr& layer : order.layers) {
    member_places_[layer.get()] = members_.size();
    members_.push_back({.layer = layer, .name = layer->name()});
  }
  name_members();
  calls_ = std::move(order.calls);
  for (const Call* call : calls_) {
    Member& member = members_[member_places_.at(call->layer.get())];
    member.calls.push_back(call);
    call_count_ += call->layer->call_count();
    if (call->inputs.empty() && !sources.contains(call)) {
      reject("the outputs depend on '{}', which is not among the model's inputs", member.name);
    }
  }
  if (call_count_ > kMostCalls) reject("a model may have {} layer calls", kMostCalls);
}

void Network::name_members() {
  UniqueNames names;
  for (const Member& member : members_) {
    if (!member.name.empty() && !names.reserve(member.name)) {
      reject("two layers are named '{}'", member.name);
    }
  }
  for (Member& member : members_) {
    if (member.name.empty()) member.name = names.next(snake_case(member.layer->class_name()));
  }
}

const Network::Member& Network::member(const Symbol& symbol) const {
  return members_[member_places_.at(symbol.call()->layer.get())];
}

std::vector<std::string> Network::output_names() const {
  if (!wiring_.output_keys.empty()) return wiring_.output_keys;
  std::vector<std::string> names;
  names.reserve(wiring_.outputs.size());
  for (const Symbol& output : wiring_.outputs) {
    const std::string& name = member(output).name;
    names.push_back(name.substr(name.starts_with(kLabelScaling) ? kLabelScaling.size() : 0));
  }
  return names;
}

std::vector<Weight*> Network::trainable_weights() {
  std::vector<Weight*> all = weights();
  std::erase_if(all, [&](const Weight* weight) { return !trainable() || !weight->trainable; });
  return all;
}

std::vector<LayerImpl::Part> Network::parts() const {
  UniqueNames keys;
  std::vector<Part> parts;
  for (const Member& member : members_) {
    if (wiring_.sequential && member.calls[0]->inputs.empty()) continue;
    if (is_op(*member.layer)) continue;
    const std::string key = keys.next(snake_case(member.layer->class_name()));
    parts.push_back({"layers/" + key, member.name, member.layer});
  }
  return parts;
}

Results Network::run(ForwardContext& context, const Arguments& arguments,
                     const Observer& observe) const {
  const Values& inputs = arguments.inputs;
  if (inputs.size() != wiring_.inputs.size()) {
    reject("it takes {} inputs, got {}", wiring_.inputs.size(), inputs.size());
  }
  std::map<const Call*, Results> results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Call* source = wiring_.inputs[i].call().get();
    const graph::Type& type = source->outputs[0];
    if (!fits(inputs[i].shape(), type.shape)) {
      reject("expected an input of shape {}, got {}", to_string(public_shape(type.shape)),
             to_string(public_shape(inputs[i].shape())));
    }
    results[source] = {{cast(inputs[i], type.dtype)}, {arguments.mask(i)}};
    if (observe) observe(*source, {}, results[source]);
  }
  const auto values_of = [&](const std::vector<Symbol>& symbols) {
    Results picked;
    for (const Symbol& symbol : symbols) {
      const Results& all = results.at(symbol.call().get());
      picked.values.push_back(all.values[symbol.output()]);
      picked.masks.push_back(all.masks[symbol.output()]);
    }
    return picked;
  };
  for (const Call* call : calls_) {
    if (call->inputs.empty()) continue;
    const std::string& name = members_[member_places_.at(call->layer.get())].name;
    const std::string& outer = context.graph().origin().layer;
    const graph::Graph::Scope scope(context.graph(),
                                    {outer.empty() ? name : fmt::format("{}/{}", outer, name)});
    // The layer's address identifies its generator, since nested models may repeat a name.
    context.draw_as(fmt::to_string(fmt::ptr(call->layer.get())));
    try {
      const bool was_paused = context.pause_training(call->inference || !context.training());
      const Arguments given = arguments_of(*call, values_of(call->inputs));
      results[call] = call->layer->invoke(context, given);
      context.pause_training(was_paused);
      if (observe) observe(*call, given, results[call]);
      if (call->layer->mask_rules().attention_strips_inputs &&
          call->layer->class_name() == "MultiHeadAttention") {
        for (const Symbol& input : call->inputs)
          results[input.call().get()].masks[input.output()] = {};
      }
    } catch (const InputError& error) {
      reject("{}: {}", describe_layer(call->layer->class_name(), name), error.what());
    }
  }
  return values_of(wiring_.outputs);
}

Network::Wiring chain(const Symbol& input, const std::vector<Layer>& layers) {
  if (layers.empty()) reject("a Sequential model needs a layer");
  std::set<const LayerImpl*> distinct;
  std::vector<Symbol> last = {input};
  for (const Layer& layer : layers) {
    last = layer.apply(last);
    distinct.insert(layer.impl().get());
    if (last.size() > 1) {
      reject("{}: it has {} outputs, and a layer of a Sequential model must have one",
             describe_layer(layer.impl()->class_name(), layer.impl()->name()), last.size());
    }
  }
  // A list of layers cannot say that two of them are one, and cannot hold an op.
  const bool has_op =
      std::ranges::any_of(distinct, [](const LayerImpl* layer) { return is_op(*layer); });
  return {.inputs = {input},
          .outputs = last,
          .sequential = distinct.size() == layers.size() && !has_op};
}

bool fits(const Shape& actual, const Shape& expected) {
  return std::ranges::equal(actual, expected, [](int64_t a, int64_t b) {
    return a == b || a == kUnknown || b == kUnknown;
  });
}

}  // namespace tahr::nn
