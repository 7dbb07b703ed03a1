#pragma once

#include <fmt/core.h>
#include <tahr/data/dataset.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "data/sources/source.h"

namespace tahr::data {

/// Calls `visit(first_row, values)` for runs of the first `count` rows of a field, until it returns
/// false. Returns whether it never did.
template <typename T, typename Visit>
bool visit_chunks(const Dataset& dataset, size_t field, int64_t count, const Visit& visit) {
  constexpr int64_t kChunkValues = 4096;
  const int64_t width = element_count(dataset.source().schema().fields[field].shape);
  const int64_t chunk_rows = std::max<int64_t>(1, kChunkValues / width);
  Tensor chunk(dtype_of<T>(), {chunk_rows, width});
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < count; first += chunk_rows) {
    rows.resize(std::min(chunk_rows, count - first));
    for (int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = dataset.source_row(first + i);
    dataset.source().gather(field, rows, {}, chunk);
    if (!visit(first, chunk.values<T>().first(rows.size() * width))) return false;
  }
  return true;
}

/// As visit_chunks(), a row at a time. Doubles show what a cast to the model's type would hide.
template <typename Visit>
void visit_rows(const Dataset& dataset, size_t field, int64_t count, const Visit& visit) {
  const int64_t width = element_count(dataset.source().schema().fields[field].shape);
  visit_chunks<double>(dataset, field, count, [&](int64_t first, std::span<const double> values) {
    for (int64_t i = 0; i * width < std::ssize(values); ++i) {
      if (!visit(first + i, values.subspan(i * width, width))) return false;
    }
    return true;
  });
}

/// A row of a field, for a message: by its file's name, or else by its number.
inline std::string describe_row(const Dataset& dataset, int64_t row, const Field& field) {
  const std::string name = dataset.row_name(row);
  if (!name.empty()) return fmt::format("'{}' of {}", field.name, name);
  return fmt::format("row {} of '{}'", dataset.source_row(row), field.name);
}

}  // namespace tahr::data
