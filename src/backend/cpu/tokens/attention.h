#pragma once

#include <cstdint>
#include <span>

#include "graph/attributes.h"

// Attention a block of queries and keys at a time, so that no more scores exist than fit in L1.

namespace tahr::backend::cpu {

struct AttentionShape {
  graph::Attending attending;
  int64_t heads = 0;
  int64_t groups = 0;  ///< The heads of keys and values.
  int64_t depth = 0;   ///< The length of a query or key.
  int64_t width = 0;   ///< The length of a value.
  int64_t query_steps = 0;
  int64_t key_steps = 0;

  int64_t scratch() const;
};

/// An array [heads, query_steps, key_steps], with a stride of 0 where it is broadcast.
struct PairArray {
  const float* data = nullptr;
  int64_t head = 0;
  int64_t query = 0;
  int64_t key = 0;

  const float* at(int64_t h, int64_t step) const { return data + h * head + step * query; }
};

/// The listed tokens of one row of a batch. Arrays start at the first of them.
struct AttentionRow {
  int64_t row = 0;
  std::span<const int32_t> query_places;  ///< See TokenList.
  std::span<const int32_t> key_places;
  const float* query = nullptr;
  const float* key = nullptr;
  const float* value = nullptr;
  PairArray bias;
  PairArray mask;
  PairArray
      spans;  ///< In place of the keys: the first that the mask shows, the end, and the count.
  const int32_t* random_keys = nullptr;
  float* scratch = nullptr;
};

/// Computes attention for one head. A query's two statistics are its largest score and the inverse
/// of its total.
void attend(const AttentionShape& shape, const AttentionRow& row, int64_t head, float* mixture,
            float* statistics);

struct AttentionSlopes {
  const float* mixture = nullptr;
  const float* statistics = nullptr;
  const float* given = nullptr;
  // Any of these may be null.
  float* query = nullptr;
  float* key = nullptr;
  float* value = nullptr;
  float* bias = nullptr;  ///< The row's [heads, query_steps, key_steps].
};

/// Computes the gradients for one head of keys, and the heads of queries that it serves.
void attend_backward(const AttentionShape& shape, const AttentionRow& row, int64_t group,
                     const AttentionSlopes& slopes);

}  // namespace tahr::backend::cpu
