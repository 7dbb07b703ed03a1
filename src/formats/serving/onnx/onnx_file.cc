#include "formats/serving/onnx/onnx_file.h"

#include <fmt/core.h>

#include <filesystem>

#include "formats/serving/onnx/onnx_target.h"
#include "formats/serving/preprocessing.h"
#include "formats/serving/translate.h"

namespace tahr::formats {
namespace serving {
namespace {

// The fields of onnx.proto.
enum { kIrVersion = 1, kProducerName, kGraph = 7, kOpsetImport };
constexpr int kOpsetVersion = 2;
constexpr int kExternalData = 13;
constexpr int kDataLocation = 14;
constexpr int kExternal = 1;

/// Adds the elements to `file`, where they can be mapped into memory, and their place to `entry`.
void put_outside(const Tensor& tensor, Message& entry, ExportedFile& file) {
  constexpr size_t kPage = 4096;
  file.bytes.resize((file.bytes.size() + kPage - 1) / kPage * kPage);
  const auto say = [&](std::string_view key, const std::string& value) {
    entry.message(kExternalData, Message().text(1, key).text(2, value));
  };
  say("location", std::filesystem::path(file.name).filename());
  say("offset", std::to_string(file.bytes.size()));
  say("length", std::to_string(tensor.byte_size()));
  entry.integer(kDataLocation, kExternal);
  file.bytes += bytes_of(tensor);
}

}  // namespace

Message value_info(const std::string& name, Element element, const std::optional<Shape>& shape) {
  enum {
    kName = 1,
    kType,
    kTensorType = 1,
    kElementType = 1,
    kShape,
    kDim = 1,
    kValue = 1,
    kParam
  };
  Message type;
  type.integer(kElementType, element.onnx);
  if (shape) {
    Message dims;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
      const int64_t length = (*shape)[axis];
      const std::string symbol =
          length == kUnknown ? fmt::format("{}_axis{}", name, axis) : "batch";
      dims.message(kDim,
                   length > 0 ? Message().integer(kValue, length) : Message().text(kParam, symbol));
    }
    type.message(kShape, dims);
  }
  return Message().text(kName, name).message(kType, Message().message(kTensorType, type));
}

std::vector<ExportedFile> onnx_files(const Model& model, const std::string& file_name,
                                     size_t most_bytes_inside) {
  const ServedModel served(model);
  OnnxTarget target;
  Message ports;
  Refs inputs;
  for (const Port& input : served.inputs) {
    inputs.push_back({&target, target.claim(input.name), input.element});
    ports.message(kGraphInput, value_info(inputs.back().name, input.element, input.value.shape()));
  }
  std::vector<std::string> output_names;
  for (const Port& output : served.outputs) {
    const std::string& name = output_names.emplace_back(target.claim(output.name));
    ports.message(kGraphOutput, value_info(name, output.element, output.value.shape()));
  }
  const Refs outputs = translate(served, inputs, target);
  const std::vector<const Operation*> operations = target.listing().needed_for(names_of(outputs));

  const std::string stem = std::filesystem::path(file_name).replace_extension();
  std::vector<ExportedFile> files = side_files(model.preprocessing(), stem + ".");
  size_t bytes = 0;
  for (const Operation* operation : operations) bytes += operation->value.byte_size();
  OnnxTarget::PutElements put;
  if (bytes > most_bytes_inside) {
    files.push_back({stem + ".weights.bin"});
    put = [&](const Tensor& tensor, Message& entry) { put_outside(tensor, entry, files.back()); };
  }
  Message graph = OnnxTarget::graph_of(operations, put);
  for (size_t i = 0; i < outputs.size(); ++i) {
    graph.merge(OnnxTarget::renaming(outputs[i], output_names[i]));
  }
  graph.text(kGraphName, plain_name(model.name())).merge(ports);

  Message file;
  file.integer(kIrVersion, OnnxTarget::kIrVersion).text(kProducerName, "tahr");
  file.message(kOpsetImport, Message().text(1, "").integer(kOpsetVersion, OnnxTarget::kOpset));
  files.push_back({file_name, file.message(kGraph, graph).release()});
  return files;
}

}  // namespace serving

std::vector<ExportedFile> onnx_files(const Model& model, const std::string& file_name) {
  constexpr size_t kMostBytesInside = 2'000'000'000;  // Leaves room for the graph, under 2 GiB.
  return serving::onnx_files(model, file_name, kMostBytesInside);
}

}  // namespace tahr::formats
