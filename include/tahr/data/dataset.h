#pragma once

#include <tahr/core/tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tahr {
namespace data {
class Source;
}

/// Rows of one or more inputs x, with or without targets y. Copies and slices share the values,
/// which stay as they were stored and are cast batch by batch.
class Dataset {
 public:
  Dataset() = default;

  /// The first axis of each tensor counts the rows. The tensors are shared, not copied.
  Dataset(Tensor x, Tensor y = {});
  Dataset(std::vector<Tensor> x, std::vector<Tensor> y, std::string name = "the data");

  explicit Dataset(std::shared_ptr<const data::Source> source);

  /// False for a default-constructed data set, which stands for a part that is missing.
  explicit operator bool() const { return source_ != nullptr; }

  int64_t size() const { return size_; }

  /// The file or data set that the rows come from, for messages.
  const std::string& name() const;

  /// The classes' names, indexed by label. Empty unless the source names its classes.
  const std::vector<std::string>& class_names() const;

  /// The row's file, or another name that identifies the row. Empty if rows have only numbers.
  std::string row_name(int64_t row) const;

  /// The number that predictions give a row: `row`, unless its file lists a series newest first.
  int64_t row_number(int64_t row) const;

  /// The shapes of one row.
  std::vector<Shape> input_shapes() const;
  std::vector<Shape> target_shapes() const;

  /// A copy of all rows of one input or target.
  Tensor x(size_t index = 0) const;
  Tensor y(size_t index = 0) const;

  Dataset slice(int64_t begin, int64_t end) const;

  /// These rows, in this order. A row may come more than once.
  Dataset select(std::vector<int64_t> rows) const;

  /// Keras's `validation_split`: the first floor(size * (1 - fraction)) rows, and the rest. If
  /// is_stratified(), the rest is that share of each class. Throws InputError if either would be
  /// empty.
  std::pair<Dataset, Dataset> split(double fraction) const;

  /// The same rows, which split() divides class by class. Class folders start out so,
  /// and so do files that are sorted by class.
  Dataset stratified(bool by_class = true) const;
  bool is_stratified() const { return stratified_; }

  /// Every input value becomes value * scale + offset.
  Dataset scaled(double scale, double offset = 0) const;

  /// Keras's `sample_weight`: one weight for each row, in place of any that the rows had.
  Dataset weighted(Tensor weights) const;

  /// A copy of the rows' weights; an empty tensor if they have none.
  Tensor sample_weight() const;

  /// Row i of this data set is row source_row(i) of source().
  const data::Source& source() const;
  int64_t source_row(int64_t row) const {
    return selection_ ? (*selection_)[first_ + row] : first_ + row;
  }

  /// For transforms: the source to wrap, and the same rows of the source that wraps it.
  const std::shared_ptr<const data::Source>& shared_source() const;
  Dataset with_source(std::shared_ptr<const data::Source> source) const;

 private:
  std::shared_ptr<const data::Source> source_;
  int64_t first_ = 0;
  int64_t size_ = 0;
  std::shared_ptr<const std::vector<int64_t>> selection_;  // Null for all rows in order.
  bool stratified_ = false;
};

}  // namespace tahr
