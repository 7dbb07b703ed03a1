#pragma once

#include <cstdint>
#include <span>

#include "backend/cpu/kernels/isa.h"
#include "graph/graph.h"

namespace tahr::backend::cpu {

/// The result of a ListTokens node: some tokens of a batch [rows, steps], in order. The node's
/// attribute is the most that one row can have. A packed value has a row for each listed token.
///
/// In memory it is the count of tokens and of rows, each row's first token, each token's place
/// (row * steps + step), and the token at each place, or -1.
struct TokenList {
  int64_t max_rows = 0;
  int64_t steps = 0;
  const int32_t* data = nullptr;

  static TokenList of(graph::Value list) {
    const int64_t steps = list.input(0).shape()[1];
    return {(list.type().size() - 3) / (2 * steps + 1), steps};
  }

  TokenList at(const float* buffer) const { return {max_rows, steps, as_ints(buffer)}; }
  int64_t size() const { return 3 + max_rows * (2 * steps + 1); }

  int64_t count() const { return data[0]; }
  int64_t rows() const { return data[1]; }
  int64_t first_of(int64_t row) const { return data[2 + row]; }
  const int32_t* places() const { return data + 3 + max_rows; }
  const int32_t* tokens() const { return places() + max_rows * steps; }

  std::span<const int32_t> places_of(int64_t row) const {
    return {places() + first_of(row), places() + first_of(row + 1)};
  }

  /// Lists the places where `mask` is not zero.
  void write(const float* mask, int64_t row_count, float* buffer) const {
    int32_t* header = as_ints(buffer);
    int32_t* place_of = header + 3 + max_rows;
    int32_t* token_at = place_of + max_rows * steps;
    int32_t next = 0;
    for (int64_t row = 0; row < row_count; ++row) {
      header[2 + row] = next;
      for (int64_t place = row * steps; place < (row + 1) * steps; ++place) {
        token_at[place] = mask[place] != 0 ? next : -1;
        if (mask[place] != 0) place_of[next++] = static_cast<int32_t>(place);
      }
    }
    header[0] = header[2 + row_count] = next;
    header[1] = static_cast<int32_t>(row_count);
  }
};

/// A MoveTokens node's attribute. The comments name its inputs. A token that the source lacks is
/// zero.
enum class TokenMove : int64_t {
  Pack,    // x [batch or 1, steps or 1, ...], list
  Unpack,  // packed x, its list
  Repack,  // packed x, its list, the result's list
};

}  // namespace tahr::backend::cpu
