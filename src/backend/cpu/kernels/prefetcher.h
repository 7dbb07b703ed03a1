#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace tahr::backend::cpu {

/// Brings what the next piece of work will read into L2, a few lines at a time from inside the
/// present one, so that memory and arithmetic are busy together.
class Prefetcher {
 public:
  Prefetcher() = default;
  /// `outer`, which may be null, advances with this prefetcher.
  explicit Prefetcher(Prefetcher* outer) : outer_(outer) {}

  /// Asks for `runs` runs of `length` floats, `stride` apart. They need not exist.
  void add(const float* data, int64_t runs, int64_t length, int64_t stride) {
    if (count_ == regions_.size()) return;
    const int64_t lines = (length + kLineFloats - 1) / kLineFloats;
    regions_[count_++] = {std::bit_cast<intptr_t>(data), runs, lines, stride * 4};
    lines_ += runs * lines;
  }

  /// Spreads the prefetches over `work` multiply-adds.
  void spread_over(int64_t work) { rate_ = (lines_ << kFraction) / (work + 1) + 1; }

  /// Reports `work` multiply-adds done, and issues the prefetches that are due.
  void advance(int64_t work) {
    for (Prefetcher* each = this; each != nullptr; each = each->outer_) each->ask_for(work);
  }

 private:
  void ask_for(int64_t work) {
    owed_ += work * rate_;
    int64_t lines = owed_ >> kFraction;
    owed_ -= lines << kFraction;
    while (lines > 0 && current_ < count_) {
      Region& region = regions_[current_];
      const int64_t end = line_ + lines < region.lines ? line_ + lines : region.lines;
      for (int64_t line = line_; line < end; ++line) {
        __builtin_prefetch(std::bit_cast<const void*>(region.start + line * 64), 0, 2);
      }
      lines -= end - line_;
      line_ = end < region.lines ? end : 0;
      if (line_ > 0) return;
      region.start += region.stride;
      if (--region.runs <= 0) ++current_;
    }
  }

  static constexpr int64_t kLineFloats = 16;
  static constexpr int kFraction = 24;

  struct Region {
    intptr_t start;
    int64_t runs;
    int64_t lines;
    int64_t stride;
  };

  Prefetcher* outer_ = nullptr;
  std::array<Region, 5> regions_;
  size_t count_ = 0;
  size_t current_ = 0;
  int64_t line_ = 0;
  int64_t lines_ = 0;
  int64_t rate_ = 0;
  int64_t owed_ = 0;
};

}  // namespace tahr::backend::cpu
