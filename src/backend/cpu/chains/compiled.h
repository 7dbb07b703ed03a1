#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/chains/chain.h"

namespace tahr::backend::cpu {

class Prefetcher;

/// A chain whose program is one of those in programs.h, and so runs as a plain loop. It takes the
/// elements as rows whose width is a multiple of every period, a few rows at a time, and these
/// share each load of a channel's operands and each addition to its sums.
class CompiledChain {
 public:
  static std::optional<CompiledChain> of(const Chain& chain);

  /// A run starts and ends at multiples of this.
  int64_t unit() const;
  int64_t scratch_size() const;

  /// If `ahead` is given, the run advances it.
  void run(const ChainRun& run, Prefetcher* ahead) const;

  struct Layout {
    size_t program = 0;
    int64_t width = 0;
    // One slot for each time that the program names one.
    std::vector<Chain::Slot> streams;
    std::vector<Chain::Slot> channels;
    std::vector<int> prefetched;  // Buffers.
  };

 private:
  explicit CompiledChain(Layout layout) : layout_(std::move(layout)) {}

  Layout layout_;
};

}  // namespace tahr::backend::cpu
