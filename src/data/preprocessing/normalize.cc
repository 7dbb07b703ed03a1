#include "data/preprocessing/normalize.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "data/layout.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

class NormalizedSource final : public Transform {
 public:
  NormalizedSource(Schema schema, std::shared_ptr<const Source> inner, const DataOptions& options)
      : Transform(std::move(schema), std::move(inner)),
        mean_(options.mean),
        stddev_(options.stddev) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    inner().gather(field, rows, keys, out);
    if (field != 0) return;
    const size_t count = rows.size() * element_count(schema().fields[0].shape);
    if (out.dtype() == DType::Float64) {
      apply(out.values<double>().first(count));
    } else {
      apply(out.values<float>().first(count));
    }
  }

 private:
  template <typename T>
  void apply(std::span<T> values) const {
    for (size_t first = 0; first < values.size(); first += mean_.size()) {
      for (size_t i = 0; i < mean_.size(); ++i) {
        values[first + i] = static_cast<T>((values[first + i] - mean_[i]) / stddev_[i]);
      }
    }
  }

  std::vector<double> mean_;
  std::vector<double> stddev_;
};

Shape only_input(const Dataset& rows) {
  const std::vector<Shape> shapes = rows.input_shapes();
  if (shapes.size() != 1) {
    reject("{}: 'normalize' takes one input, and the data has {}", rows.name(), shapes.size());
  }
  return shapes[0];
}

}  // namespace

void measure_features(const Dataset& rows, DataOptions& options) {
  const Shape shape = only_input(rows);
  if (rows.size() == 0) reject("{}: has no rows", rows.name());
  const size_t width = shape.empty() ? 1 : shape.back();
  const int64_t chunk_rows = std::max<int64_t>(1, 65536 / element_count(shape));
  // Welford's method, which stays accurate for large values that are close together.
  std::vector<double> mean(width);
  std::vector<double> squares(width);
  double count = 0;
  for (int64_t row = 0; row < rows.size(); row += chunk_rows) {
    const Tensor chunk =
        rows.slice(row, std::min(row + chunk_rows, rows.size())).x().cast(DType::Float32);
    for (auto values = chunk.values<float>(); !values.empty(); values = values.subspan(width)) {
      const double share = 1 / ++count;
      for (size_t i = 0; i < width; ++i) {
        const double distance = values[i] - mean[i];
        mean[i] += distance * share;
        squares[i] += distance * (values[i] - mean[i]);
      }
    }
  }
  if (!std::ranges::all_of(squares, [](double sum) { return std::isfinite(sum); })) {
    check_rows(rows, {.inputs = {{.shape = shape}}});
  }
  for (double& sum : squares) sum = sum > 0 ? std::sqrt(sum / count) : 1;
  options.mean = std::move(mean);
  options.stddev = std::move(squares);
}

Dataset normalized(const Dataset& rows, const DataOptions& options) {
  const Shape shape = only_input(rows);
  if (options.mean.empty()) {
    reject("{}: cannot be normalised, as the model was saved without a mean and stddev",
           rows.name());
  }
  if (options.stddev.size() != options.mean.size() ||
      !std::ranges::all_of(options.stddev, [](double value) { return value > 0; })) {
    reject("{}: each feature needs a mean and a stddev above 0", rows.name());
  }
  if (element_count(shape) % std::ssize(options.mean) != 0) {
    reject("{}: has rows of shape {}, but the normalisation is of {} features", rows.name(),
           to_string(shape), options.mean.size());
  }
  Schema schema = rows.source().schema();
  Field& input = schema.fields[0];
  input.finite = input.dtype == DType::UInt8;
  input.dtype = DType::Float32;
  input.scaled = true;
  return rows.with_source(
      std::make_shared<NormalizedSource>(std::move(schema), rows.shared_source(), options));
}

}  // namespace tahr::data
