// A SavedModel of the kind that has a graph and a saver. Both of TensorFlow's loaders and
// TensorFlow Serving take it.

#include <algorithm>
#include <array>

#include "formats/serving.h"
#include "formats/serving/preprocessing.h"
#include "formats/serving/tensorflow/tensor_bundle.h"
#include "formats/serving/tensorflow/tensorflow_target.h"
#include "formats/serving/translate.h"

namespace tahr::formats {
namespace serving {
namespace {

// The fields of SavedModel, MetaGraphDef and GraphDef.
enum { kSchemaVersion = 1, kMetaGraphs };
enum { kMetaInfo = 1, kGraphDef, kSaverDef, kCollections, kSignatures };
enum { kNode = 1, kLibrary, kVersions = 4 };

constexpr int kGraphVersion = 1205;  // TensorFlow 2.10's.

/// The keys of a signature's inputs become the parameters of a Python function.
std::string as_parameter(const std::string& name) {
  constexpr std::string_view kKeywords =
      " False None True and as assert async await break class continue def del elif else except "
      "finally for from global if import in is lambda nonlocal not or pass raise return try while "
      "with yield ";
  return kKeywords.find(" " + name + " ") == std::string_view::npos ? name : name + "_";
}

Message tensor_info(const Ref& tensor, const Port& port) {
  enum { kName = 1, kDtype, kTensorShape };
  return Message()
      .text(kName, tensor.name + ":0")
      .integer(kDtype, port.element.tensorflow)
      .message(kTensorShape, shape_proto(port.value.shape()));
}

Message signature_of(const ServedModel& model, const Refs& inputs, const Refs& outputs) {
  enum { kInputs = 1, kOutputs, kMethodName };
  Message signature;
  nn::UniqueNames keys;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    signature.entry(kInputs, keys.next(as_parameter(port.name)), tensor_info(inputs[i], port));
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    signature.entry(kOutputs, model.outputs[i].name, tensor_info(outputs[i], model.outputs[i]));
  }
  return signature.text(kMethodName, "tensorflow/serving/predict");
}

/// Adds the nodes that restore and save the weights to `graph`. Returns the fields of a
/// MetaGraphDef that tell of them.
Message add_saver(const std::map<std::string, Tensor>& weights, Target& target, Message& graph) {
  const auto add = [&](const std::string& op, const std::vector<std::string>& inputs,
                       const Message& attributes) {
    const Operation operation = {op, inputs, attributes, 1, {}, {}, target.claim("save/" + op)};
    graph.message(kNode, node_def(operation));
    return operation.name;
  };
  const auto texts = [&](const Shape& shape, const std::vector<std::string>& values) {
    return add("Const", {}, NodeAttributes().strings(shape, values));
  };
  std::vector<std::string> names;
  names.reserve(weights.size());
  for (const auto& [name, tensor] : weights) names.push_back(name);
  const Shape count = {std::ssize(names)};
  const std::string path = add("PlaceholderWithDefault", {texts({}, {"model"})},
                               NodeAttributes().type("dtype", kString).shape("shape", {}));
  std::vector<std::string> arguments = {path, texts(count, names),
                                        texts(count, std::vector<std::string>(names.size()))};
  const Message all_floats = NodeAttributes().types("dtypes", std::vector(names.size(), kFloat32));
  const Message one_float = NodeAttributes().type("dtype", kFloat32);
  const std::string restored = add("RestoreV2", arguments, all_floats);

  enum { kVariableName = 1, kInitializerName, kSnapshotName, kIsResource = 5 };
  Message variables;
  std::vector<std::string> assignments;
  for (const std::string& name : names) {
    const std::string value = restored + ":" + std::to_string(assignments.size());
    const std::string assignment = add("AssignVariableOp", {name, value}, one_float);
    assignments.push_back("^" + assignment);
    arguments.push_back(add("ReadVariableOp", {name}, one_float));
    variables.message(1, Message()
                             .text(kVariableName, name + ":0")
                             .text(kInitializerName, assignment)
                             .text(kSnapshotName, arguments.back() + ":0")
                             .integer(kIsResource, 1));
  }
  const std::string saved = add("Identity", {path, "^" + add("SaveV2", arguments, all_floats)},
                                NodeAttributes().type("T", kString));

  enum { kPathTensor = 1, kSaveTensor, kRestoreOp, kFormat = 7, kBundle = 2, kBytesList = 2 };
  Message saver;
  saver.text(kPathTensor, path + ":0").text(kSaveTensor, saved + ":0");
  saver.text(kRestoreOp, add("NoOp", assignments, {})).integer(kFormat, kBundle);
  return Message()
      .message(kSaverDef, saver)
      .entry(kCollections, "variables", Message().message(kBytesList, variables));
}

}  // namespace
}  // namespace serving

using namespace serving;

std::vector<ExportedFile> saved_model_files(const Model& model, WeightsPlace place) {
  constexpr int64_t kMostWeightsInGraph = 375'000'000;  // 1.5 GB, of a graph's limit of 2 GB.
  const ServedModel served(model);
  TensorFlowTarget target(/*has_variables=*/place == WeightsPlace::Variables ||
                          model.count_params() > kMostWeightsInGraph);
  Refs inputs;
  for (const Port& input : served.inputs) {
    inputs.push_back(target.placeholder(input.name, input.element, input.value.shape()));
  }
  Refs outputs = translate(served, inputs, target);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = target.named(outputs[i], served.outputs[i].name);
  }
  Refs ends = inputs;
  ends.insert(ends.end(), outputs.begin(), outputs.end());

  Message graph;
  std::map<std::string, Tensor> weights;
  for (const Operation* operation : target.listing().needed_for(names_of(ends))) {
    graph.message(kNode, node_def(*operation));
    if (operation->value) weights[operation->name] = operation->value;
  }
  enum { kTags = 4, kStrippedDefaultAttributes = 7, kProducer = 1 };
  Message meta;
  meta.message(kMetaInfo, Message().text(kTags, "serve").integer(kStrippedDefaultAttributes, 1));
  std::vector<ExportedFile> files;
  if (!weights.empty()) {
    meta.merge(add_saver(weights, target, graph));
    files = tensor_bundle(weights, "variables/variables");
  }
  graph.message(kLibrary, target.library());
  graph.message(kVersions, Message().integer(kProducer, kGraphVersion));
  meta.message(kGraphDef, graph);
  meta.entry(kSignatures, "serving_default", signature_of(served, inputs, outputs));

  for (ExportedFile& file : side_files(model.preprocessing(), "assets.extra/")) {
    files.push_back(std::move(file));
  }
  files.push_back({"saved_model.pb",
                   Message().integer(kSchemaVersion, 1).message(kMetaGraphs, meta).release()});
  return files;
}

}  // namespace tahr::formats
