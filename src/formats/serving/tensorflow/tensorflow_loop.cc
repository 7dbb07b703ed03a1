// TensorFlow's While, with the functions that it calls.

#include <algorithm>

#include "formats/serving/tensorflow/tensorflow_target.h"

namespace tahr::formats::serving {
namespace {

/// Inside a function, an output goes by the name that its op gives it.
std::string_view output_name(std::string_view op) {
  const auto is_among = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, op) > 0;
  };
  if (is_among({"AddV2", "Sub", "Mul", "Minimum", "NotEqual"})) return "z";
  if (is_among({"Sigmoid", "Tanh"})) return "y";
  if (is_among({"Relu", "Elu", "Selu", "Softplus", "Softsign"})) return "activations";
  if (op == "MatMul") return "product";
  return op == "TensorListSetItem" ? "output_handle" : "output";
}

}  // namespace

std::string TensorFlowTarget::define(const std::string& stem, Refs arguments,
                                     const std::function<Refs(const Refs&)>& body) {
  enum { kSignature = 1, kNodeDef = 3, kRet, kName = 1, kInputArg, kOutputArg, kType = 3 };
  constexpr int kFunction = 1;
  std::string name = claim(stem);
  Message signature;
  signature.text(kName, name);
  const auto declare = [&](int field, Element element) {
    std::string own = claim(field == kInputArg ? "argument" : "result");
    signature.message(field, Message().text(kName, own).integer(kType, element.tensorflow));
    return own;
  };
  for (Ref& argument : arguments) argument.name = declare(kInputArg, argument.element);
  Refs results;
  const Listing listing = apart([&] { results = body(arguments); });
  const auto inside = [&](const std::string& output) {
    const Operation* producer = listing.producer_of(output);
    return producer == nullptr ? output
                               : output + ":" + std::string(output_name(producer->op)) + ":0";
  };

  Message function;
  for (const Operation* needed : listing.needed_for(names_of(results))) {
    Operation operation = *needed;
    std::ranges::transform(operation.inputs, operation.inputs.begin(), inside);
    function.message(kNodeDef, node_def(operation));
  }
  for (const Ref& result : results) {
    function.message(
        kRet, Message().text(1, declare(kOutputArg, result.element)).text(2, inside(result.name)));
  }
  library_.message(kFunction, function.message(kSignature, signature));
  return name;
}

Refs TensorFlowTarget::loop(const Loop& loop) {
  const Ref steps = gather(length(loop.sequences[0], 0).ref, index(0), 0);
  const Ref state_shape =
      add("Shape", {loop.states[0]}, kInt32, NodeAttributes().type("T", kFloat32));
  const NodeAttributes of_floats = NodeAttributes().type("element_dtype", kFloat32);

  // The values that the loop carries: the step and where it ends, the states, the sequences, the
  // weights, the record.
  Refs carried = {loop.reverse ? steps - 1 : index(0), loop.reverse ? index(-1) : steps};
  for (const Refs* group : {&loop.states, &loop.sequences, &loop.weights}) {
    carried.insert(carried.end(), group->begin(), group->end());
  }
  if (loop.records) {
    carried.push_back(add("TensorListReserve", {state_shape, steps}, kVariant,
                          NodeAttributes(of_floats).type("shape_type", kInt32)));
  }
  const std::string condition = define("steps_remain", carried, [&](const Refs& all) {
    return Refs{add("NotEqual", {all[0], all[1]}, kBool, NodeAttributes().type("T", kInt32))};
  });
  const std::string body = define("take_step", carried, [&](Refs all) {
    const auto states = all.begin() + 2;
    const auto sequences = states + std::ssize(loop.states);
    const auto weights = sequences + std::ssize(loop.sequences);
    Refs inputs(sequences, weights);
    for (Ref& input : inputs) input = gather(input, all[0], 0);
    const Refs next =
        loop.step({states, sequences}, inputs, {weights, weights + std::ssize(loop.weights)});
    std::ranges::copy(next, states);
    if (loop.records) {
      all.back() = add("TensorListSetItem", {all.back(), all[0], next[0]}, kVariant, of_floats);
    }
    all[0] = all[0] + (loop.reverse ? -1 : 1);
    return all;
  });

  std::vector<Element> types(carried.size());
  std::ranges::transform(carried, types.begin(), &Ref::element);
  const Message attributes = NodeAttributes()
                                 .types("T", types)
                                 .function("cond", condition)
                                 .function("body", body)
                                 .flag("_lower_using_switch_merge", true);
  const Operation& done =
      add({"StatelessWhile", names_of(carried), attributes, static_cast<int>(carried.size())});
  Refs outputs(1);
  if (loop.records) {
    const Ref record = {this, done.output(done.outputs - 1), kVariant};
    outputs[0] = add("TensorListStack", {record, state_shape}, kFloat32, of_floats);
  }
  for (int i = 0; i < std::ssize(loop.states); ++i) {
    outputs.push_back({this, done.output(2 + i), kFloat32});
  }
  return outputs;
}

}  // namespace tahr::formats::serving
