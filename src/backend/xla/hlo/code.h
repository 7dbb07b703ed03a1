#pragma once

#include <tahr/core/tensor.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// StableHLO as text, with just enough structure to drop what is unused and to cut it into segments.

namespace tahr::backend::xla::hlo {

enum class Element { Bool, Int32, UInt32, BFloat16, Float32, UInt8 };

struct Type {
  Element element = Element::Float32;
  Shape shape;

  bool operator==(const Type&) const = default;
};

/// "tensor<5x3xf32>"
std::string to_string(const Type& type);

class Code;

/// A value in the code. A cheap handle.
class Array {
 public:
  Array() = default;
  Array(Code* code, int id) : code_(code), id_(id) {}

  explicit operator bool() const { return code_ != nullptr; }

  Code& code() const { return *code_; }
  int id() const { return id_; }
  const Type& type() const;
  Element element() const { return type().element; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }

 private:
  Code* code_ = nullptr;
  int id_ = -1;
};

using Arrays = std::vector<Array>;

/// "%7"
std::string name_of(Array array);

/// "%7: tensor<f32>"
std::string declaration_of(Array array);

/// `op`, such as "func.return", with no result.
std::string return_line(std::string_view op, const Arrays& arrays);

/// The body of a loop or of a reduction. It may use any array made before it.
struct Region {
  std::vector<Type> parameters;
  std::function<Arrays(const Arrays&)> body;
};

/// An op that is not inside another.
struct Instruction {
  std::string text;
  Arrays operands;  ///< Includes the arrays that its regions use.
  Arrays results;
};

class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  /// An array that no instruction makes.
  Array parameter(const Type& type);

  /// Appends an op, in MLIR's generic form. Outside a region, the same op twice is made once.
  Arrays emit(std::string_view op, const Arrays& operands, const std::vector<Type>& types,
              std::string_view attributes = {}, const std::vector<Region>& regions = {});

  const std::vector<Instruction>& instructions() const { return instructions_; }
  const Type& type_of(int id) const { return types_[id]; }
  int array_count() const { return static_cast<int>(types_.size()); }

 private:
  std::string print(const Region& region);
  void note_uses(const Arrays& arrays);

  std::deque<Type> types_;
  std::vector<Instruction> instructions_;
  std::map<std::string, Arrays> made_;
  std::vector<std::string> open_regions_;
  int first_inner_ = 0;  // The first array made since the open instruction began.
  Arrays uses_;          // The arrays that the open instruction uses.
};

inline const Type& Array::type() const { return code_->type_of(id_); }

}  // namespace tahr::backend::xla::hlo
