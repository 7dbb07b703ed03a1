#include "data/sources/sources.h"

#include <algorithm>
#include <cmath>

#include "core/dtype_dispatch.h"
#include "core/fail.h"

namespace tahr::data {
namespace {

Field field_of(std::string name, const RowStore& store) {
  return {std::move(name), Shape(store.shape().begin() + 1, store.shape().end()), store.dtype()};
}

class StoreSource final : public Source {
 public:
  StoreSource(Schema schema, std::vector<RowStorePtr> stores)
      : Source(std::move(schema)), stores_(std::move(stores)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> /*keys*/,
              Tensor& out) const override {
    check_gather(schema(), field, rows, out);
    if (!rows.empty()) stores_[field]->gather(rows, out);
  }

  std::string row_name(int64_t row) const override { return stores_[0]->row_name(row); }

 private:
  std::vector<RowStorePtr> stores_;
};

class SequenceStore final : public RowStore {
 public:
  SequenceStore(Sequences sequences, const Padding& padding)
      : RowStore(DType::Int32, {std::ssize(sequences), padding.width()}),
        sequences_(std::move(sequences)),
        padding_(padding) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    with_type(out.dtype(), [&]<typename To>(To) {
      for (size_t i = 0; i < rows.size(); ++i) {
        padding_.fill(sequences_[rows[i]], static_cast<To*>(out.data()) + i * padding_.width());
      }
    });
  }

 private:
  Sequences sequences_;
  Padding padding_;
};

class ScaledSource final : public Transform {
 public:
  ScaledSource(Schema schema, std::shared_ptr<const Source> inner, double scale, double offset)
      : Transform(std::move(schema), std::move(inner)), scale_(scale), offset_(offset) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    inner().gather(field, rows, keys, out);
    if (field >= schema().input_count) return;
    const size_t count = rows.size() * element_count(schema().fields[field].shape);
    if (out.dtype() == DType::Float64) {
      apply(out.values<double>().first(count));
    } else {
      apply(out.values<float>().first(count));
    }
  }

 private:
  // In double, so that a scale of 1/255 gives what dividing by 255 does.
  template <typename T>
  void apply(std::span<T> values) const {
    const double scale = scale_;
    const double offset = offset_;
    for (T& value : values) value = static_cast<T>(value * scale + offset);
  }

  double scale_;
  double offset_;
};

class RedescribedSource final : public Transform {
 public:
  RedescribedSource(Schema schema, std::shared_ptr<const Source> inner)
      : Transform(std::move(schema), std::move(inner)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    inner().gather(field, rows, keys, out);
  }
};

// This source's rows are the data set's, so a row that was selected twice can have two weights.
class WeightedSource final : public Source {
 public:
  WeightedSource(Schema schema, Dataset dataset, RowStorePtr weights)
      : Source(std::move(schema)), dataset_(std::move(dataset)), weights_(std::move(weights)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    check_gather(schema(), field, rows, out);
    if (rows.empty()) return;
    if (field == schema().weight_field()) return weights_->gather(rows, out);
    std::vector<int64_t> inner_rows(rows.begin(), rows.end());
    for (int64_t& row : inner_rows) row = dataset_.source_row(row);
    dataset_.source().gather(field, inner_rows, keys, out);
  }

  std::string row_name(int64_t row) const override { return dataset_.row_name(row); }

  std::string place(size_t field, int64_t row, int64_t element) const override {
    if (field == schema().weight_field()) return {};
    return dataset_.source().place(field, dataset_.source_row(row), element);
  }

 private:
  Dataset dataset_;
  RowStorePtr weights_;
};

}  // namespace

SourceNames default_names(std::string name, size_t inputs, size_t targets) {
  SourceNames names{.name = std::move(name)};
  const auto add_names = [&](const std::string& letter, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      names.field_names.push_back(count == 1 ? letter : letter + std::to_string(i));
    }
  };
  add_names("x", inputs);
  add_names("y", targets);
  return names;
}

void check_gather(const Schema& schema, size_t field, std::span<const int64_t> rows,
                  const Tensor& out) {
  if (out.size() < std::ssize(rows) * element_count(schema.fields.at(field).shape)) {
    fail("{}: {} rows do not fit a tensor of shape {}", schema.name, rows.size(),
         to_string(out.shape()));
  }
  for (const int64_t row : rows) {
    if (row < 0 || row >= schema.rows) fail("{}: there is no row {}", schema.name, row);
  }
}

void check_array_shapes(const SourceNames& names, const std::vector<Shape>& shapes) {
  const auto& [name, fields, classes] = names;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Shape& shape = shapes[i];
    if (shape.empty()) reject("{}: '{}' is a single value, not rows", name, fields[i]);
    if (std::find(shape.begin() + 1, shape.end(), 0) != shape.end()) {
      reject("{}: '{}' has the shape {}, so its rows are empty", name, fields[i], to_string(shape));
    }
    if (shape[0] != shapes[0][0]) {
      reject("{}: '{}' has {} rows, but '{}' has {}", name, fields[0], shapes[0][0], fields[i],
             shape[0]);
    }
  }
}

std::shared_ptr<const Source> store_source(SourceNames names, std::vector<RowStorePtr> stores,
                                           size_t input_count) {
  if (input_count == 0) reject("{}: there is no input", names.name);
  std::vector<Shape> shapes;
  shapes.reserve(stores.size());
  for (const RowStorePtr& store : stores) shapes.push_back(store->shape());
  check_array_shapes(names, shapes);
  Schema schema{.name = std::move(names.name),
                .rows = shapes[0][0],
                .input_count = input_count,
                .class_names = std::move(names.class_names)};
  for (size_t i = 0; i < stores.size(); ++i) {
    schema.fields.push_back(field_of(names.field_names[i], *stores[i]));
  }
  return std::make_shared<StoreSource>(std::move(schema), std::move(stores));
}

std::shared_ptr<const Source> array_source(SourceNames names, std::vector<Tensor> arrays,
                                           size_t input_count) {
  std::vector<RowStorePtr> stores;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i]) reject("{}: '{}' holds nothing", names.name, names.field_names[i]);
    stores.push_back(tensor_store(std::move(arrays[i])));
  }
  return store_source(std::move(names), std::move(stores), input_count);
}

std::shared_ptr<const Source> sequence_source(SourceNames names, Sequences sequences,
                                              const Padding& padding, Tensor labels) {
  std::vector<RowStorePtr> stores = {
      std::make_shared<SequenceStore>(std::move(sequences), padding)};
  if (labels) stores.push_back(tensor_store(std::move(labels)));
  return store_source(std::move(names), std::move(stores), 1);
}

std::shared_ptr<const Source> scaled_source(std::shared_ptr<const Source> inner, double scale,
                                            double offset) {
  Schema schema = inner->schema();
  for (Field& field : std::span(schema.fields).first(schema.input_count)) {
    const auto largest = static_cast<float>(255 * std::abs(scale) + std::abs(offset));
    field.finite = field.dtype == DType::UInt8 && std::isfinite(largest);
    field.dtype = DType::Float32;
    field.scaled = true;
  }
  return std::make_shared<ScaledSource>(std::move(schema), std::move(inner), scale, offset);
}

std::shared_ptr<const Source> weighted_source(Dataset dataset, Tensor weights) {
  Schema schema = dataset.source().schema();
  schema.rows = dataset.size();
  const SourceNames names{schema.name, {schema.fields[0].name, "sample_weight"}};
  if (!weights) reject("{}: 'sample_weight' holds nothing", schema.name);
  check_array_shapes(names, {{schema.rows}, weights.shape()});
  if (weights.shape().size() > 1 && std::ranges::any_of(schema.targets(), &Field::moves)) {
    reject(
        "{}: augmentation moves its targets, and weights for their pixels, such as class_weight's, "
        "would stay behind; store them in the data as 'sample_weight'",
        schema.name);
  }
  schema.fields.resize(schema.weight_field());
  RowStorePtr store = tensor_store(std::move(weights));
  schema.fields.push_back(field_of("sample_weight", *store));
  schema.weighted = true;
  return std::make_shared<WeightedSource>(std::move(schema), std::move(dataset), std::move(store));
}

Dataset with_schema(const Dataset& rows, Schema schema) {
  return rows.with_source(
      std::make_shared<RedescribedSource>(std::move(schema), rows.shared_source()));
}

}  // namespace tahr::data
