#include "formats/serving/tensorflow/tensorflow_protos.h"

#include <algorithm>

namespace tahr::formats::serving {
namespace {

// The fields of AttrValue, which its ListValue shares; of TensorProto; and of NodeDef.
enum { kList = 1, kS, kI, kF, kB, kType, kShape, kTensor, kFunc = 10 };
enum { kDtype = 1, kTensorShape, kTensorContent = 4, kStringValue = 8 };
enum { kName = 1, kOp, kInput, kAttr = 5 };

Message tensor_proto(Element element, const Shape& shape) {
  return Message().integer(kDtype, element.tensorflow).message(kTensorShape, shape_proto(shape));
}

}  // namespace

NodeAttributes& NodeAttributes::put(std::string_view name, const Message& value) {
  fields_.entry(kAttr, name, value);
  return *this;
}

NodeAttributes& NodeAttributes::type(std::string_view name, Element value) {
  return put(name, Message().integer(kType, value.tensorflow));
}

NodeAttributes& NodeAttributes::types(std::string_view name, const std::vector<Element>& values) {
  Message list;
  for (const Element value : values) list.integer(kType, value.tensorflow);
  return put(name, Message().message(kList, list));
}

NodeAttributes& NodeAttributes::integer(std::string_view name, int64_t value) {
  return put(name, Message().integer(kI, value));
}

NodeAttributes& NodeAttributes::integers(std::string_view name,
                                         const std::vector<int64_t>& values) {
  Message list;
  for (const int64_t value : values) list.integer(kI, value);
  return put(name, Message().message(kList, list));
}

NodeAttributes& NodeAttributes::real(std::string_view name, float value) {
  return put(name, Message().real(kF, value));
}

NodeAttributes& NodeAttributes::flag(std::string_view name, bool value) {
  return put(name, Message().integer(kB, value ? 1 : 0));
}

NodeAttributes& NodeAttributes::text(std::string_view name, std::string_view value) {
  return put(name, Message().text(kS, value));
}

NodeAttributes& NodeAttributes::shape(std::string_view name, const Shape& value) {
  return put(name, Message().message(kShape, shape_proto(value)));
}

NodeAttributes& NodeAttributes::function(std::string_view name, std::string_view function_name) {
  return put(name, Message().message(kFunc, Message().text(kName, function_name)));
}

NodeAttributes& NodeAttributes::numbers(Element element, const Tensor& value) {
  Message tensor = tensor_proto(element, value.shape());
  tensor.text(kTensorContent, bytes_of(value));
  return type("dtype", element).put("value", Message().message(kTensor, tensor));
}

NodeAttributes& NodeAttributes::strings(const Shape& shape,
                                        const std::vector<std::string>& values) {
  Message tensor = tensor_proto(kString, shape);
  for (const std::string& value : values) tensor.text(kStringValue, value);
  return type("dtype", kString).put("value", Message().message(kTensor, tensor));
}

Message shape_proto(const Shape& shape) {
  enum { kSize = 1, kDim };
  Message dims;
  for (const int64_t length : shape) {
    dims.message(kDim, Message().integer(kSize, std::max(length, kUnknown)));
  }
  return dims;
}

Message node_def(const Operation& operation) {
  Message node;
  node.text(kName, operation.name).text(kOp, operation.op);
  for (const std::string& input : operation.inputs) node.text(kInput, input);
  return node.merge(operation.attributes);
}

}  // namespace tahr::formats::serving
