#pragma once

#include <algorithm>
#include <new>
#include <span>

#include "backend/cpu/recurrent/recurrent.h"

namespace tahr::backend::cpu {

/// A tile's rows in the order that they start work, so that at any turn the rows at work are the
/// first few. A row starts late if it shares the prefix, or has a mask: then the steps that count
/// are its last turns, wherever they lie among the others.
class Roster {
 public:
  struct Entry {
    int32_t start;  ///< The row's first turn.
    int32_t row;
  };

  /// Takes two floats of `memory` for each row, and with a mask one more for each step.
  Roster(const RecurrentLayout& layout, const RecurrentInput& input, int64_t rows, float* memory)
      : layout_(layout), input_(input), entries_(new(memory) Entry[rows], rows) {
    if (input.mask != nullptr) visits_ = new (memory + 2 * rows) int32_t[rows * layout.steps];
    for (int32_t row = 0; row < rows; ++row) {
      int64_t start = input.mask != nullptr ? list_visits(row) : 0;
      if (input.prefix != nullptr) start = count_padding(layout, input.tokens + row * layout.steps);
      entries_[row] = {static_cast<int32_t>(start), row};
    }
    std::ranges::sort(entries_, {}, [](Entry entry) { return std::pair(entry.start, entry.row); });
  }

  const Entry& operator[](int64_t place) const { return entries_[place]; }
  int64_t turns() const { return input_.prefix_turns > 0 ? input_.prefix_turns : layout_.steps; }

  /// The index of a row's step in arrays of [rows, steps].
  int64_t step_of(int64_t place, int64_t turn) const {
    const int64_t first = entries_[place].row * layout_.steps;
    return first + (visits_ != nullptr ? visits_[first + turn] : layout_.step_at(turn));
  }

  /// As step_of(), for the step at `position` in the order of visiting, masked steps included.
  int64_t step_in_order(int64_t place, int64_t position) const {
    return entries_[place].row * layout_.steps + layout_.step_at(position);
  }

  /// A row's dropout factors for one gate; null if there are none.
  const float* dropout(int64_t place, int gate) const {
    if (input_.dropout == nullptr) return nullptr;
    return input_.dropout + entries_[place].row * layout_.projected() + gate * layout_.units;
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
  // Returns the row's first turn.
  int64_t list_visits(int64_t row) {
    const float* mask = input_.mask + row * layout_.steps;
    int32_t* visits = visits_ + row * layout_.steps;
    int64_t turn = layout_.steps;
    for (int64_t position = layout_.steps - 1; position >= 0; --position) {
      const int64_t step = layout_.step_at(position);
      if (mask[step] != 0) visits[--turn] = static_cast<int32_t>(step);
    }
    return turn;
  }

  const RecurrentLayout& layout_;
  const RecurrentInput& input_;
  std::span<Entry> entries_;
  int32_t* visits_ = nullptr;  // [rows, turns]: the step of each turn.
};

}  // namespace tahr::backend::cpu
