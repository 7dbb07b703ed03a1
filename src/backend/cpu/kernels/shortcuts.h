#pragma once

#include <atomic>

namespace tahr::backend::cpu {

/// Records that a kernel took a path which it chooses by the data. A plan cannot show such paths,
/// so tests read this to know that they reached one.
class Shortcut {
 public:
  /// Writes only the first time, so that threads do not contend for the cache line.
  void take() {
    if (!is_taken_.load(std::memory_order_relaxed))
      is_taken_.store(true, std::memory_order_relaxed);
  }

  /// Whether the path was taken since the last call.
  bool was_taken() { return is_taken_.exchange(false); }

 private:
  std::atomic<bool> is_taken_ = false;
};

inline Shortcut sparse_conv_tile;
inline Shortcut dense_conv_tile;  ///< A tile that the sparse kernel handed to a dense one.
inline Shortcut reused_trunk;
inline Shortcut vanished_recurrent_gradient;

}  // namespace tahr::backend::cpu
