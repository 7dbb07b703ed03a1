#pragma once

#include <functional>
#include <vector>

#include "backend/xla/lower/recurrent_weights.h"
#include "backend/xla/ptx/values.h"

namespace tahr::backend::xla {

/// A GPU's block of threads that takes four sequences through all their steps. It has a thread for
/// each unit of each sequence, and holds the recurrent kernel in their registers. The class serves
/// as a Cell's Weights, whose arrays have a register for each gate.
///
/// Threads beyond the units or the rows repeat the last one's work, so that nothing branches.
class RecurrentBlock {
 public:
  using Array = ptx::Values;
  using Addresses = std::vector<ptx::Register>;  ///< One for each gate.

  static constexpr int64_t kRows = 4;

  /// With `goes_back`, the steps run the other way, and only feed_back() may be called.
  RecurrentBlock(ptx::Kernel& kernel, const RecurrentInputs& inputs, bool goes_back);

  static Array block(const Array& x, int first, int count);
  static Array join(const std::vector<Array>& blocks);
  Array bias() const { return bias_; }
  Array feed(const Array& h, int first, int count) const;
  Array feed_back(const Array& slopes, int first, int count) const;

  const ptx::Register& row() const { return row_; }

  /// A predicate: whether the thread has work of its own, and repeats no other thread's.
  const ptx::Register& is_original() const { return is_original_; }

  /// The thread's elements of a matrix with `gates` blocks of units in each line.
  Addresses in_line(const ptx::Register& matrix, const ptx::Register& line, int64_t gates) const;
  Array load(const Addresses& addresses) const;
  void store(const Addresses& addresses, const Array& values) const;

  /// Both functions get a step's line in arrays of [rows * steps] lines. `take_turn` also gets the
  /// values at the step's `sources`, which are fetched ahead of it.
  void for_each_step(
      const std::function<std::vector<Addresses>(const ptx::Register& line)>& sources,
      const std::function<void(const ptx::Register& line, std::vector<Array> values)>& take_turn);

  hlo::Arrays launch() const;

 private:
  int64_t threads() const;
  Array load_weights(int gate) const;
  ptx::Register line_at(int64_t turns_ahead) const;
  std::vector<ptx::Register> publish(const Array& values) const;
  std::vector<Array> partial_products(const Array& values, int first, int count) const;
  Array add_across_threads(const Array& partial) const;

  ptx::Kernel& kernel_;
  const RecurrentInputs& inputs_;
  bool goes_back_;
  ptx::Register quarter_;  // Which of its unit's four threads this is.
  ptx::Register unit_;
  ptx::Register row_;
  ptx::Register is_original_;
  ptx::Register slot_;  // Where in a list of shared floats the thread's value goes.
  ptx::Register turn_;
  std::vector<Array> weights_;  // By gate.
  Array bias_;
  Array dropout_;
};

}  // namespace tahr::backend::xla
