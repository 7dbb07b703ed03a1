#include <tahr/nn/layer.h>

#include <algorithm>

#include "core/fail.h"
#include "nn/layer_impl.h"
#include "nn/options/registry.h"

namespace tahr {

Shape Symbol::shape() const { return nn::public_shape(call_->outputs[output_].shape); }

Layer::Layer(const Config& spec) {
  nn::Problems problems;
  impl_ = nn::read_layer(spec, problems);
  problems.raise();
}

Symbol Layer::operator()(const Symbol& input) const { return apply({input})[0]; }

Symbol Layer::operator()(const std::vector<Symbol>& inputs) const { return apply(inputs)[0]; }

std::vector<Symbol> Layer::apply(const std::vector<Symbol>& inputs) const {
  return nn::make_call({.layer = impl_, .inputs = inputs});
}

std::vector<Symbol> Layer::apply(const std::vector<Symbol>& inputs,
                                 const CallOptions& options) const {
  nn::Call call{.layer = impl_, .inputs = inputs, .inference = !options.training};
  const auto give = [&](const char* keyword, const Symbol& tensor) {
    call.keywords.emplace_back(keyword);
    call.inputs.push_back(tensor);
  };
  if (options.attention_mask) give("attention_mask", *options.attention_mask);
  for (const Symbol& state : options.initial_state) give("initial_state", state);
  if (options.mask) give("mask", *options.mask);
  if (options.use_causal_mask) call.flags["use_causal_mask"] = true;
  if (options.return_attention_scores) call.flags["return_attention_scores"] = true;
  return nn::make_call(std::move(call));
}

std::vector<Symbol> nn::make_call(Call wanted) {
  const auto call = std::make_shared<Call>(std::move(wanted));
  LayerImpl& layer = *call->layer;
  graph::Graph graph;
  ForwardContext context(graph, ForwardContext::Kind::Shapes);
  Values values;
  for (const Symbol& input : call->inputs) {
    values.push_back(graph.input(input.call()->outputs[input.output()]));
    call->depth = std::max(call->depth, input.call()->depth + layer.call_count());
  }
  if (call->depth > kMostCalls) reject("a model may have {} layer calls", kMostCalls);
  try {
    for (const graph::Value output : layer.invoke(context, arguments_of(*call, {values})).values) {
      call->outputs.push_back(output.type());
    }
  } catch (const InputError& error) {
    reject("{}: {}", describe_layer(layer.class_name(), layer.name()), error.what());
  }
  std::vector<Symbol> outputs;
  outputs.reserve(call->outputs.size());
  for (int i = 0; i < std::ssize(call->outputs); ++i) outputs.emplace_back(call, i);
  return outputs;
}

}  // namespace tahr
