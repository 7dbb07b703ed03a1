#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {

/// One lane's row-sparse gradient of a table: a count, each table row's place among the sums (0 for
/// none, else from 1), then the sums of the rows met so far. Only count and places start as zero.
struct RowSums {
  int64_t table_rows = 0;
  int64_t width = 0;

  int64_t cleared() const { return round_up(1 + table_rows, kMostLanes); }
  int64_t size(int64_t capacity) const {
    return cleared() + round_up(capacity * width, kMostLanes);
  }

  static int64_t place_at(int64_t row) { return 1 + row; }
  int64_t clamp(int32_t index) const { return std::clamp<int64_t>(index, 0, table_rows - 1); }

  /// The sum of a table row, made zero if it is new.
  float* at(float* lane, int32_t index) const {
    int32_t* header = as_ints(lane);
    int32_t& place = header[place_at(clamp(index))];
    if (place == 0) {
      place = ++header[0];
      std::fill_n(lane + cleared() + (place - 1) * width, width, 0.F);
    }
    return lane + cleared() + (place - 1) * width;
  }

  /// Null if the lane has not met the row.
  const float* find(const float* lane, int64_t row) const {
    const int32_t place = as_ints(lane)[place_at(row)];
    return place == 0 ? nullptr : lane + cleared() + (place - 1) * width;
  }
};

}  // namespace tahr::backend::cpu
