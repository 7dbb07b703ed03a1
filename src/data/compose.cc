#include <tahr/data/compose.h>

#include <algorithm>

#include "core/fail.h"
#include "core/random.h"
#include "data/preprocessing/map_field.h"
#include "data/sources/sources.h"

namespace tahr {
namespace data {
namespace {

// Each transform draws from one of these streams and hands on the other, so no two draw alike.
constexpr uint64_t kOwnStream = 0x6f776e;        // "own"
constexpr uint64_t kInnerStream = 0x696e6e6572;  // "inner"

// Calls `fill(i, row)` for the first `count` rows of `out`, as floats whatever its type.
template <typename Fill>
void fill_as_floats(Tensor& out, int64_t count, int64_t width, const Fill& fill) {
  const bool is_direct = out.dtype() == DType::Float32;
  std::vector<float> spare(is_direct ? 0 : width);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<float> row = is_direct ? out.values<float>().subspan(i * width, width) : spare;
    std::ranges::fill(row, 0);  // A function that skips a value must not see an earlier batch.
    fill(i, row);
    if (!is_direct) cast_into(DType::Float32, row.data(), width, out, i * width);
  }
}

class MadeStore final : public RowStore {
 public:
  MadeStore(Shape shape, RowMaker maker)
      : RowStore(DType::Float32, std::move(shape)), maker_(std::move(maker)) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    fill_as_floats(out, std::ssize(rows), row_size(),
                   [&](int64_t i, std::span<float> row) { maker_.make(rows[i], row); });
  }

 private:
  RowMaker maker_;
};

class MappedSource final : public Transform {
 public:
  MappedSource(Schema schema, std::shared_ptr<const Source> inner,
               std::map<size_t, RowFunction> by_field, bool only_in_training)
      : Transform(std::move(schema), std::move(inner)),
        by_field_(std::move(by_field)),
        only_in_training_(only_in_training) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    std::vector<uint64_t> inner_keys(keys.begin(), keys.end());
    for (uint64_t& key : inner_keys) key = derive_key(key, kInnerStream);
    if (!by_field_.contains(field) || (only_in_training_ && keys.empty())) {
      return inner().gather(field, rows, inner_keys, out);
    }
    check_gather(schema(), field, rows, out);
    const RowFunction& function = by_field_.at(field);
    // Works a row at a time, which then stays in cache.
    const int64_t size = element_count(inner().schema().fields[field].shape);
    std::vector<float> values(size);
    Tensor in(DType::Float32, {size},
              std::shared_ptr<void>(std::shared_ptr<void>(), values.data()));
    fill_as_floats(out, std::ssize(rows), element_count(schema().fields[field].shape),
                   [&](int64_t i, std::span<float> row) {
                     if (keys.empty()) {
                       inner().gather(field, rows.subspan(i, 1), {}, in);
                       return function(values, row, std::nullopt);
                     }
                     inner().gather(field, rows.subspan(i, 1), {&inner_keys[i], 1}, in);
                     function(values, row, derive_key(keys[i], kOwnStream));
                   });
  }

 private:
  std::map<size_t, RowFunction> by_field_;
  bool only_in_training_;
};

void check_row_shape(std::string_view name, const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t length) { return length < 1; })) {
    reject("{}: every axis of a row needs a length of at least 1, got {}", name, to_string(shape));
  }
}

}  // namespace

Dataset map_field(const Dataset& dataset, size_t input, Field result, RowFunction function) {
  Schema schema = dataset.source().schema();
  schema.fields[input] = std::move(result);
  return dataset.with_source(std::make_shared<MappedSource>(
      std::move(schema), dataset.shared_source(),
      std::map<size_t, RowFunction>{{input, std::move(function)}}, false));
}

Dataset map_in_training(const Dataset& dataset, Schema schema,
                        std::map<size_t, RowFunction> by_field) {
  return dataset.with_source(std::make_shared<MappedSource>(
      std::move(schema), dataset.shared_source(), std::move(by_field), true));
}

}  // namespace data

Dataset generate_rows(int64_t rows, std::vector<RowMaker> x, std::vector<RowMaker> y,
                      std::string name) {
  if (rows < 1) reject("{}: needs at least 1 row, got {}", name, rows);
  data::SourceNames names = data::default_names(std::move(name), x.size(), y.size());
  std::vector<data::RowStorePtr> stores;
  for (std::vector<RowMaker>* makers : {&x, &y}) {
    for (RowMaker& maker : *makers) {
      if (!maker.make)
        reject("{}: '{}' has no function", names.name, names.field_names[stores.size()]);
      data::check_row_shape(names.name, maker.shape);
      Shape shape = maker.shape;
      shape.insert(shape.begin(), rows);
      stores.push_back(std::make_shared<data::MadeStore>(std::move(shape), std::move(maker)));
    }
  }
  return Dataset(data::store_source(std::move(names), std::move(stores), x.size()));
}

Dataset map_rows(const Dataset& data, RowFunction function, const MapOptions& options) {
  const std::span<const data::Field> inputs = data.source().schema().inputs();
  if (options.input >= inputs.size())
    reject("{}: there is no input {}", data.name(), options.input);
  if (!function) reject("{}: map_rows was given no function", data.name());
  const data::Field& field = inputs[options.input];
  data::Field result{field.name, options.shape.value_or(field.shape), DType::Float32, field.scaled};
  data::check_row_shape(data.name(), result.shape);
  return data::map_field(data, options.input, std::move(result), std::move(function));
}

}  // namespace tahr
