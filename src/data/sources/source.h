#pragma once

#include <tahr/core/tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace tahr {
class Config;
}

namespace tahr::data {

/// One input or target of a source, or its rows' weights.
struct Field {
  std::string name;  ///< As the file calls it: "x_train".
  Shape shape;       ///< The shape of one row.
  DType dtype;       ///< As stored, or Float32 once scaled.
  bool scaled = false;
  bool finite = false;  ///< Known to be finite as floats, so that no check need read it all.
  bool moves = false;   ///< In training, its pixels are moved at random.
};

/// A column that tells the rows apart, and is no input.
struct Identifier {
  std::string name;
  std::vector<std::string> cells;  ///< By row.
};

struct Schema {
  std::string name;
  int64_t rows = 0;
  std::vector<Field> fields;  ///< The inputs, then the targets, then the weight if `weighted`.
  size_t input_count = 0;
  std::vector<std::string> class_names;
  bool weighted = false;
  bool is_from_files = false;  ///< False for a program's own arrays.
  /// The preprocessing that load_dataset() applied, if any.
  std::shared_ptr<const Config> preprocessing;
  std::shared_ptr<const std::vector<Identifier>> identifiers;  ///< Only for a table to predict.
  bool target_is_input = false;

  std::span<const Field> inputs() const { return std::span(fields).first(input_count); }
  std::span<const Field> targets() const {
    return std::span(fields).first(weight_field()).subspan(input_count);
  }

  /// The index of the weight's field, or where it would be.
  size_t weight_field() const { return fields.size() - (weighted ? 1 : 0); }
};

/// Where a Dataset's rows come from.
class Source {
 public:
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  const Schema& schema() const { return schema_; }

  /// Fills the start of `out` with these rows of one field, cast to its type. Only the number of
  /// elements of `out` matters, not its shape. Safe from many threads at once.
  /// In training, `keys` has each row's random key. Otherwise it is empty, and random transforms
  /// do nothing.
  virtual void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
                      Tensor& out) const = 0;

  /// The row's file, or another name that identifies the row. Empty if rows have only numbers.
  virtual std::string row_name(int64_t /*row*/) const { return {}; }

  /// The row's place among the file's rows of data, from 0.
  virtual int64_t row_number(int64_t row) const { return row; }

  /// Where a value stands in its file, for messages: "row 7, column 'age'". Empty if the numbers
  /// of its row and element say that.
  virtual std::string place(size_t /*field*/, int64_t /*row*/, int64_t /*element*/) const {
    return {};
  }

 protected:
  explicit Source(Schema schema) : schema_(std::move(schema)) {}

 private:
  Schema schema_;
};

/// A source with the rows of another, changed in some way.
class Transform : public Source {
 public:
  std::string row_name(int64_t row) const override { return inner_->row_name(row); }
  int64_t row_number(int64_t row) const override { return inner_->row_number(row); }
  std::string place(size_t field, int64_t row, int64_t element) const override {
    return inner_->place(field, row, element);
  }

 protected:
  Transform(Schema schema, std::shared_ptr<const Source> inner)
      : Source(std::move(schema)), inner_(std::move(inner)) {}

  const Source& inner() const { return *inner_; }

 private:
  std::shared_ptr<const Source> inner_;
};

}  // namespace tahr::data
