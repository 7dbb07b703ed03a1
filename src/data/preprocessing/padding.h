#pragma once

#include <tahr/data/text.h>

#include <algorithm>
#include <span>
#include <vector>

#include "core/dtype_dispatch.h"

namespace tahr::data {

using Sequences = std::vector<std::vector<int32_t>>;

/// Cuts and pads sequences to one width.
class Padding {
 public:
  /// Rejects wrong options.
  explicit Padding(const PadOptions& options);

  /// Unless the options fixed the width, makes it enough for all of these.
  void widen_for(const Sequences& sequences);

  int64_t width() const { return width_; }

  /// Writes width() values.
  template <typename T>
  void fill(std::span<const int32_t> sequence, T* row) const {
    const int64_t kept = std::min<int64_t>(std::ssize(sequence), width_);
    std::fill_n(pad_front_ ? row : row + kept, width_ - kept, convert<T>(value_));
    std::ranges::transform(cut_front_ ? sequence.last(kept) : sequence.first(kept),
                           pad_front_ ? row + (width_ - kept) : row,
                           [](int32_t token) { return convert<T>(token); });
  }

 private:
  int64_t width_;
  bool fixed_;
  bool pad_front_;
  bool cut_front_;
  int32_t value_;
};

}  // namespace tahr::data
