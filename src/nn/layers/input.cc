#include "nn/layers/input.h"

#include <algorithm>

#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class InputLayer : public LayerImpl {
 public:
  explicit InputLayer(const std::string& name) : LayerImpl("InputLayer", {.name = name}) {}

 private:
  Values forward(ForwardContext& /*context*/, const Values& inputs) override { return inputs; }
};

/// `shape_key` names the option that holds the shape; only "batch_shape" has the batch axis.
Symbol read_input(const Spec& spec, std::string_view shape_key, std::string name) {
  Problems problems;
  OptionReader reader(spec, "input", problems);
  Shape shape;
  std::string dtype = "float32";
  reader.require(shape_key);
  reader.integers(shape_key, shape);
  reader.choice("dtype", dtype,
                {"float32", "float64", "float16", "bfloat16", "bool", "int8", "int16", "int32",
                 "int64", "uint8", "uint16", "uint32"});
  reader.text("name", name);
  check_name(reader, name);
  if (shape_key == "batch_shape" && !shape.empty()) shape.erase(shape.begin());
  const auto is_length = [](int64_t n) { return n == kUnknown || (n > 0 && n <= kLargestCount); };
  if (!std::ranges::all_of(shape, is_length)) {
    reader.refuse(shape_key, fmt::format("lengths must be null, or from 1 to {}", kLargestCount));
  }
  shape.insert(shape.begin(), kBatch);
  reader.finish();
  problems.raise();
  check_size(shape);

  auto layer = std::make_shared<InputLayer>(name);
  layer->set_options(Config::Map{{"batch_shape", shape_config(shape)}, {"dtype", dtype}});
  const graph::Type type{dtype.find("float") != std::string::npos ? DType::Float32 : DType::Int32,
                         shape};
  return {std::make_shared<Call>(Call{.layer = layer, .outputs = {type}}), 0};
}

}  // namespace

Symbol input_from_keras(const Config& spec) {
  return read_input(Spec::parse(spec), "batch_shape", {});
}

Symbol input_from_recipe(const Config& input, const std::string& default_name) {
  const Config options = input.is_map() ? input : Config::Map{{"shape", input}};
  return read_input({.options = options, .origin = input.origin()}, "shape", default_name);
}

}  // namespace nn

Symbol Input(const Shape& shape, DType dtype, const std::string& name) {
  const Config options = Config::Map{{"shape", Config::List(shape.begin(), shape.end())},
                                     {"dtype", std::string(to_string(dtype))}};
  return nn::input_from_recipe(options, name);
}

}  // namespace tahr
