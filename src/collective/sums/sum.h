#pragma once

#include <memory>

#include "collective/group.h"
#include "collective/reducer.h"
#include "collective/shares.h"

namespace tahr::collective {

inline constexpr int64_t kLeastSliceFloats = 4096;  ///< A shorter message is no cheaper.

struct SumOptions {
  int64_t replicas = 1;        ///< In all. Each process has its share_of() them.
  bool native = false;         ///< Uses MPI's all-reduce, which chooses the order.
  bool compress = false;       ///< Compressible buckets are rounded to float16.
  bool shares_memory = false;  ///< Try to read the other processes' parts where they lie.
};

/// Sums over the replicas of all the group's processes. Unless it is native, the bits do not depend
/// on how many processes there are.
std::unique_ptr<Reducer> make_sum(Group& group, const SumOptions& options);

}  // namespace tahr::collective
