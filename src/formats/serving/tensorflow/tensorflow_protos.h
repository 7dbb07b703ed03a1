#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/serving/listing.h"
#include "formats/serving/spellings.h"

// The parts of TensorFlow's GraphDef.

namespace tahr::formats::serving {

inline constexpr Element kString = {.tensorflow = 7};
inline constexpr Element kVariant = {.tensorflow = 21};

/// A NodeDef's attributes.
class NodeAttributes {
 public:
  NodeAttributes& type(std::string_view name, Element value);
  NodeAttributes& types(std::string_view name, const std::vector<Element>& values);
  NodeAttributes& integer(std::string_view name, int64_t value);
  NodeAttributes& integers(std::string_view name, const std::vector<int64_t>& values);
  NodeAttributes& real(std::string_view name, float value);
  NodeAttributes& flag(std::string_view name, bool value);
  NodeAttributes& text(std::string_view name, std::string_view value);
  NodeAttributes& shape(std::string_view name, const Shape& value);
  NodeAttributes& function(std::string_view name, std::string_view function_name);

  /// The attributes of a Const.
  NodeAttributes& numbers(Element element, const Tensor& value);
  NodeAttributes& strings(const Shape& shape, const std::vector<std::string>& values);

  operator Message() const { return fields_; }

 private:
  NodeAttributes& put(std::string_view name, const Message& value);

  Message fields_;
};

/// A TensorShapeProto. Any negative length is unknown.
Message shape_proto(const Shape& shape);

Message node_def(const Operation& operation);

}  // namespace tahr::formats::serving
