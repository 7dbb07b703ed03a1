#pragma once

#include <tahr/core/tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace tahr::data {

/// One input or target of a source.
struct Field {
  std::string name;  ///< As the file calls it: "x_train".
  Shape shape;       ///< Of one row.
  DType dtype;       ///< As stored, or Float32 once scaled.
  bool scaled = false;
};

struct Schema {
  std::string name;
  int64_t rows = 0;
  std::vector<Field> fields;  ///< The inputs, then the targets.
  size_t input_count = 0;
  std::vector<std::string> class_names;

  std::span<const Field> inputs() const { return std::span(fields).first(input_count); }
  std::span<const Field> targets() const { return std::span(fields).subspan(input_count); }
};

/// Where a Dataset's rows come from. A transform is a source that wraps another.
class Source {
 public:
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  const Schema& schema() const { return schema_; }

  /// Fills the start of `out` with these rows of one field, cast to its type. Only the number of
  /// elements of `out` matters, not its shape. Allocates nothing, and is safe from any thread.
  virtual void gather(size_t field, std::span<const int64_t> rows, Tensor& out) const = 0;

 protected:
  explicit Source(Schema schema) : schema_(std::move(schema)) {}

 private:
  Schema schema_;
};

}  // namespace tahr::data
