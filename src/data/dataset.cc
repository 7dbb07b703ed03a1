#include <tahr/data/dataset.h>

#include <cmath>

#include "core/fail.h"
#include "data/loading/class_labels.h"
#include "data/sources/sources.h"

namespace tahr {
namespace {

std::shared_ptr<const data::Source> source_of(std::vector<Tensor> x, std::vector<Tensor> y,
                                              std::string name) {
  data::SourceNames names = data::default_names(std::move(name), x.size(), y.size());
  const size_t input_count = x.size();
  for (Tensor& target : y) x.push_back(std::move(target));
  return data::array_source(std::move(names), std::move(x), input_count);
}

std::vector<Tensor> none_or_one(Tensor tensor) {
  std::vector<Tensor> tensors;
  if (tensor) tensors.push_back(std::move(tensor));
  return tensors;
}

std::vector<Shape> shapes_of(std::span<const data::Field> fields) {
  std::vector<Shape> shapes;
  for (const data::Field& field : fields) shapes.push_back(field.shape);
  return shapes;
}

Tensor copy_field(const Dataset& dataset, size_t index) {
  const data::Field& field = dataset.source().schema().fields[index];
  Shape shape = field.shape;
  shape.insert(shape.begin(), dataset.size());
  Tensor values(field.dtype, std::move(shape));
  std::vector<int64_t> rows(dataset.size());
  for (int64_t row = 0; row < dataset.size(); ++row) rows[row] = dataset.source_row(row);
  dataset.source().gather(index, rows, {}, values);
  return values;
}

}  // namespace

Dataset::Dataset(Tensor x, Tensor y)
    : Dataset(none_or_one(std::move(x)), none_or_one(std::move(y))) {}

Dataset::Dataset(std::vector<Tensor> x, std::vector<Tensor> y, std::string name)
    : Dataset(source_of(std::move(x), std::move(y), std::move(name))) {}

Dataset::Dataset(std::shared_ptr<const data::Source> source)
    : source_(std::move(source)), size_(source_ ? source_->schema().rows : 0) {}

const data::Source& Dataset::source() const { return *shared_source(); }

const std::shared_ptr<const data::Source>& Dataset::shared_source() const {
  if (!source_) reject("the data set holds nothing; is it a part that the data lacks?");
  return source_;
}

Dataset Dataset::with_source(std::shared_ptr<const data::Source> source) const {
  if (!source || source->schema().rows != this->source().schema().rows) {
    fail("{}: a transform must keep the number of rows", name());
  }
  Dataset result = *this;
  result.source_ = std::move(source);
  return result;
}

std::string Dataset::row_name(int64_t row) const {
  if (row < 0 || row >= size_) reject("{}: there is no row {}", name(), row);
  return source().row_name(source_row(row));
}

int64_t Dataset::row_number(int64_t row) const {
  const int64_t number = source().row_number(source_row(row));
  return number == source_row(row) ? row : number;
}

const std::string& Dataset::name() const { return source().schema().name; }

const std::vector<std::string>& Dataset::class_names() const {
  return source().schema().class_names;
}

std::vector<Shape> Dataset::input_shapes() const { return shapes_of(source().schema().inputs()); }

std::vector<Shape> Dataset::target_shapes() const { return shapes_of(source().schema().targets()); }

Tensor Dataset::x(size_t index) const {
  if (index >= source().schema().input_count) reject("{}: there is no input {}", name(), index);
  return copy_field(*this, index);
}

Tensor Dataset::y(size_t index) const {
  const data::Schema& schema = source().schema();
  if (index >= schema.targets().size()) reject("{}: there is no target {}", name(), index);
  return copy_field(*this, schema.input_count + index);
}

Tensor Dataset::sample_weight() const {
  const data::Schema& schema = source().schema();
  return schema.weighted ? copy_field(*this, schema.weight_field()) : Tensor();
}

Dataset Dataset::weighted(Tensor weights) const {
  return Dataset(data::weighted_source(*this, std::move(weights))).stratified(stratified_);
}

Dataset Dataset::select(std::vector<int64_t> rows) const {
  for (int64_t& row : rows) {
    if (row < 0 || row >= size_) reject("{}: row {} is not among its {} rows", name(), row, size_);
    row = source_row(row);
  }
  Dataset part = *this;
  part.first_ = 0;
  part.size_ = std::ssize(rows);
  part.selection_ = std::make_shared<const std::vector<int64_t>>(std::move(rows));
  return part;
}

Dataset Dataset::stratified(bool by_class) const {
  Dataset result = *this;
  result.stratified_ = by_class;
  return result;
}

Dataset Dataset::slice(int64_t begin, int64_t end) const {
  if (begin < 0 || begin > end || end > size_) {
    reject("{}: rows {} to {} are not among its {} rows", name(), begin, end, size_);
  }
  Dataset part = *this;
  part.first_ += begin;
  part.size_ = end - begin;
  return part;
}

std::pair<Dataset, Dataset> Dataset::split(double fraction) const {
  if (!(fraction > 0 && fraction < 1)) {
    reject("validation_split must be between 0 and 1, not {}", fraction);
  }
  const auto cut = static_cast<int64_t>(std::floor(static_cast<double>(size_) * (1 - fraction)));
  if (cut == 0 || cut == size_) {
    reject("{}: a validation_split of {} leaves none of its {} rows for {}", name(), fraction,
           size_, cut == 0 ? "training" : "validation");
  }
  if (stratified_) return data::split_by_class(*this, size_ - cut);
  return {slice(0, cut), slice(cut, size_)};
}

Dataset Dataset::scaled(double scale, double offset) const {
  if (!std::isfinite(scale) || !std::isfinite(offset)) {
    reject("scale and offset must be finite, not {} and {}", scale, offset);
  }
  Dataset result = *this;
  if (source_ && (scale != 1 || offset != 0)) {
    result.source_ = data::scaled_source(source_, scale, offset);
  }
  return result;
}

}  // namespace tahr
