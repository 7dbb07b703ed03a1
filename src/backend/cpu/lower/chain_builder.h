#pragma once

#include "backend/cpu/chains/chain.h"
#include "backend/cpu/lower/fusion.h"

namespace tahr::backend::cpu {

struct BuiltChain {
  Chain chain;
  std::vector<BufferId> inputs;   ///< The producer's inputs come first.
  std::vector<BufferId> outputs;  ///< The stored values' buffers, then the group's sums.
  std::vector<KernelCall::Overwrite> overwrites;
};

/// Writes a group's program. `sums` has a buffer for each of the group's sums.
BuiltChain build_chain(Lowering& lowering, const Group& group, const std::vector<BufferId>& sums);

}  // namespace tahr::backend::cpu
