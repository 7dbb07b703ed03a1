#include "formats/serving/served_model.h"

#include <fmt/core.h>

#include <array>

#include "formats/serving/translate.h"
#include "graph/ops.h"
#include "graph/rewrites/rewrite.h"
#include "graph/stand_ins.h"
#include "nn/model/model_impl.h"
#include "nn/preprocessing.h"

namespace tahr::formats::serving {
namespace {

using graph::Value;

Element element_named(const std::string& dtype) {
  constexpr auto kElements = std::to_array<std::pair<std::string_view, Element>>({
      {"float64", {11, 2}},
      {"bool", kBool},
      {"int8", {3, 6}},
      {"int16", {5, 5}},
      {"int32", kInt32},
      {"int64", kInt64},
      {"uint8", {2, 4}},
      {"uint16", {4, 17}},
      {"uint32", {12, 22}},
  });
  for (const auto& [name, element] : kElements) {
    if (name == dtype) return element;
  }
  return kFloat32;
}

void check_ops(const std::vector<Value>& outputs, nn::Problems& problems) {
  const std::map<Value, int> uses = count_uses(outputs);
  for (const auto& [value, count] : uses) {
    const std::string layer = "layer " + to_string(Config(value.node().origin.layer));
    if (is_stand_in(value, graph::Intent::Unstated)) {
      problems.add(layer,
                   "it cannot be exported with so many axes of unknown length; give the model's "
                   "input a fixed shape");
    } else if (!has_translation(value.op())) {
      problems.add(layer, fmt::format("its {} op cannot be exported", to_string(value.op())));
    }
  }
}

}  // namespace

ServedModel::ServedModel(const Model& model) {
  const std::shared_ptr<nn::Network> from_raw_numbers =
      nn::with_arithmetic_layers(*model.impl().network, model.preprocessing());
  nn::Network& network = *from_raw_numbers;
  const nn::Network::Wiring& wiring = network.wiring();
  nn::UniqueNames input_names;
  nn::Values x;
  for (size_t i = 0; i < wiring.inputs.size(); ++i) {
    const nn::Call& source = *wiring.inputs[i].call();
    const std::string& name =
        wiring.input_keys.empty() ? network.member(wiring.inputs[i]).name : wiring.input_keys[i];
    const Config* dtype = source.layer->options().find("dtype");
    x.push_back(graph.input(source.outputs[0]));
    inputs.push_back({input_names.next(name), element_named(dtype->as_string()), x.back()});
  }

  nn::Problems problems;
  model.impl().drawn_weights();
  nn::ForwardContext pass(graph, nn::ForwardContext::Kind::Inference);
  nn::Values y = network.call(pass, x);
  for (Value& output : y) output = cast(output, DType::Float32);
  check_ops(y, problems);
  problems.raise();

  // The other rewrites suit Tahr's kernels, and would hide the patterns that runtimes look for.
  y = rewrite(y, 1, {"merge-transposes", "sink-transposes", "fold-padding", "fold-normalization"});
  nn::UniqueNames output_names;
  for (const std::string& name : network.output_names()) {
    outputs.push_back({output_names.next(name), kFloat32, y[outputs.size()]});
  }
}

}  // namespace tahr::formats::serving
