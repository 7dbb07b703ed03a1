#pragma once

#include <algorithm>
#include <new>
#include <span>

#include "backend/cpu/recurrent/recurrent.h"

namespace tahr::backend::cpu {

/// A tile's rows in the order that they leave the shared prefix, so that at any turn the rows at
/// work are the first few.
class Roster {
 public:
  struct Entry {
    int32_t start;  ///< Its first turn.
    int32_t row;
  };

  /// Takes two floats of `memory` for each row.
  Roster(const RecurrentLayout& layout, const RecurrentInput& input, int64_t rows, float* memory)
      : layout_(layout), input_(input), entries_(new(memory) Entry[rows], rows) {
    for (int32_t row = 0; row < rows; ++row) {
      const int64_t start =
          input.prefix != nullptr ? count_padding(layout, input.tokens + row * layout.steps) : 0;
      entries_[row] = {static_cast<int32_t>(start), row};
    }
    std::ranges::sort(entries_, {}, [](Entry entry) { return std::pair(entry.start, entry.row); });
  }

  const Entry& operator[](int64_t place) const { return entries_[place]; }
  int64_t turns() const { return input_.prefix_turns > 0 ? input_.prefix_turns : layout_.steps; }

  /// The index of a row's step in arrays of [rows, steps].
  int64_t step_of(int64_t place, int64_t turn) const {
    return entries_[place].row * layout_.steps + layout_.step_at(turn);
  }

  /// The offset of a row's turn in the history.
  int64_t record_of(int64_t place, int64_t turn) const {
    return (entries_[place].row * layout_.steps + turn) * layout_.record;
  }

  const float* projected(int64_t place, int64_t turn) const {
    if (input_.prefix_turns > 0) return input_.values;
    const int64_t step = step_of(place, turn);
    const int64_t row = input_.tokens != nullptr ? input_.table.clamp(input_.tokens[step]) : step;
    return input_.values + row * input_.table.width;
  }

 private:
  const RecurrentLayout& layout_;
  const RecurrentInput& input_;
  std::span<Entry> entries_;
};

}  // namespace tahr::backend::cpu
