#include "collective/sums/sparse_rows.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "core/denormals.h"

namespace tahr::collective {

SparseRows SparseRows::unpack(const float* packed, int64_t width) {
  const auto* header = reinterpret_cast<const int32_t*>(packed);
  return {{header + 1, static_cast<size_t>(header[0])}, packed + packed_size(header[0], 0), width};
}

SparseRows SparseRows::within(IndexRange range) const {
  const auto first = std::ranges::lower_bound(rows, range.begin);
  const auto last = std::lower_bound(first, rows.end(), range.end);
  return {{first, last}, values + (first - rows.begin()) * width, width};
}

void SparseRows::pack(float* packed) const {
  const PackedRows to(packed, count());
  std::ranges::copy(rows, to.rows);
  std::copy_n(values, count() * width, to.values);
}

void SparseRows::expand(IndexRange range, float* dense) const {
  std::fill_n(dense, range.size() * width, 0.F);
  const SparseRows part = within(range);
  for (int64_t i = 0; i < part.count(); ++i) {
    std::copy_n(part.values + i * width, width, dense + (part.rows[i] - range.begin) * width);
  }
}

PackedRows::PackedRows(float* packed, int64_t count)
    : rows(reinterpret_cast<int32_t*>(packed) + 1),
      values(packed + SparseRows::packed_size(count, 0)) {
  rows[-1] = static_cast<int32_t>(count);
}

bool is_zero(std::span<const float> row) {
  // Most rows that are not zero show it at once.
  uint32_t any = std::bit_cast<uint32_t>(row[0]);
  if (any << 1 != 0) return false;
  for (const float value : row) any |= std::bit_cast<uint32_t>(value);
  return any << 1 == 0;
}

void pack_non_zero(std::span<const SparseRows> parts, float* packed) {
  const FlushDenormals flush;
  int64_t count = 0;
  for (const SparseRows& part : parts) {
    for (int64_t i = 0; i < part.count(); ++i) count += is_zero(part.row(i)) ? 0 : 1;
  }
  PackedRows next(packed, count);
  for (const SparseRows& part : parts) {
    for (int64_t i = 0; i < part.count(); ++i) {
      if (is_zero(part.row(i))) continue;
      *next.rows++ = part.rows[i];
      for (const float value : part.row(i)) *next.values++ = value + 0.F;
    }
  }
}

void add(const SparseRows& a, const SparseRows& b, float* packed) {
  const FlushDenormals flush;
  int32_t* rows = PackedRows(packed, 0).rows;
  const int64_t count = std::ranges::set_union(a.rows, b.rows, rows).out - rows;
  float* sum = PackedRows(packed, count).values;
  const int64_t width = a.width;
  int64_t i = 0;
  int64_t j = 0;
  for (const int32_t row : std::span(rows, count)) {
    const float* x = i < a.count() && a.rows[i] == row ? a.values + i++ * width : nullptr;
    const float* y = j < b.count() && b.rows[j] == row ? b.values + j++ * width : nullptr;
    sum = x != nullptr && y != nullptr ? std::transform(x, x + width, y, sum, std::plus())
                                       : std::copy_n(x != nullptr ? x : y, width, sum);
  }
}

}  // namespace tahr::collective
