#pragma once

#include <cstdint>
#include <span>

#include "collective/shares.h"

namespace tahr::collective {

/// A view of a table that is zero but for some rows. Packed, in memory and on the wire, it is the
/// count of those rows, their numbers in rising order, and from the next cache line their values.
/// An array of zeros is thus a packed table of zeros.
struct SparseRows {
  std::span<const int32_t> rows;
  const float* values = nullptr;
  int64_t width = 0;

  static SparseRows unpack(const float* packed, int64_t width);

  /// In floats.
  static constexpr int64_t packed_size(int64_t count, int64_t width) {
    return (count + 16) / 16 * 16 + count * width;
  }

  int64_t count() const { return std::ssize(rows); }

  /// Those of the rows whose numbers are in `range`.
  SparseRows within(IndexRange range) const;

  std::span<const float> row(int64_t place) const {
    return {values + place * width, static_cast<size_t>(width)};
  }

  void pack(float* packed) const;

  /// Writes the table's rows in `range`, zeros included.
  void expand(IndexRange range, float* dense) const;
};

/// Where a packed table's parts are to be written.
struct PackedRows {
  /// Writes the count.
  PackedRows(float* packed, int64_t count);

  int32_t* rows;
  float* values;
};

bool is_zero(std::span<const float> row);

/// Packs the rows of `parts` that are not zero, with every zero positive. Equal tables thus give
/// the same bytes. Each part's rows come after those of the one before.
void pack_non_zero(std::span<const SparseRows> parts, float* packed);

/// Packs the sum of two tables.
void add(const SparseRows& a, const SparseRows& b, float* packed);

}  // namespace tahr::collective
