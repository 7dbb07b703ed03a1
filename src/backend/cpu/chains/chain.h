#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tahr::backend::cpu {

/// Fused elementwise ops, as a program for a machine with one accumulator. The accumulator is a
/// block of vectors in registers, so an instruction's dispatch is shared by the whole block and a
/// value that is used once never touches memory.
struct Chain {
  /// `x` is the accumulator; `a` and `b` are slots.
  enum class Code : uint8_t {
    Load,        // x = a
    Store,       // a = x
    Accumulate,  // a += x
    Random,      // x = the draws of stream b, with the keys in a
    Neg,
    Abs,
    Sign,
    Sqrt,
    Relu,
    Square,
    Exp,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Sin,
    Cos,
    Atan,
    Add,  // x = x + a, and likewise below
    Sub,
    Mul,
    Div,
    Pow,
    Maximum,
    Minimum,
    Greater,
    GreaterEqual,
    Equal,
    SubFrom,  // x = a - x, and likewise below
    DivInto,
    PowOf,
    Less,
    LessEqual,
    MulAdd,  // x = x * a + b
    KeepIf,  // x = a ? x : b
    Choose,  // x = x ? a : b
  };

  struct Instruction {
    Code code;
    int32_t a = 0;
    uint32_t b = 0;
  };

  enum class Kind : uint8_t {
    Input,      // One element for each element of the chain.
    Produced,   // As Input, but only from ChainRun::begin on, and given in ChainRun::produced.
    Periodic,   // `period` elements, repeated.
    Stretched,  // Each element `period` times.
    Constant,   //
    Keys,       // Two for each row of `period` elements.
    Steps,      // For each row of `period` elements, how many such rows precede it in the draws.
    Temporary,  //
    Output,     // One element for each element of the chain.
    Sum,        // sum_size(period) partial sums; element i belongs to i % period.
  };

  struct Slot {
    Kind kind;
    int buffer = 0;
    int64_t period = 1;
    float constant = 0;
  };

  std::vector<Instruction> instructions;
  std::vector<Slot> slots;
  bool is_far = false;  ///< The inputs are not in cache, so prefetching pays.
  /// The outputs are not in cache either, unless they overwrite the inputs.
  bool writes_far = false;

  /// The most elements that the accumulator holds on any instruction set.
  static constexpr int64_t kMostBlock = 128;

  static constexpr int64_t sum_size(int64_t period) { return (period + kMostBlock + 15) / 16 * 16; }
  int64_t scratch_size() const { return (2 * kMostBlock + 16) * (slots.size() + 2); }
};

struct ChainRun {
  float* const* buffers = nullptr;
  int64_t begin = 0;  ///< With a Keys slot, `begin` and `end` are whole rows.
  int64_t end = 0;
  int64_t part = 0;  ///< Which set of each Sum's partial sums to add to.
  const float* produced = nullptr;
  float* scratch = nullptr;
  /// The number of runs of that length, `stride` apart. In `produced` they are contiguous.
  int64_t runs = 1;
  int64_t stride = 0;
};

void run_chain(const Chain& chain, const ChainRun& run);

/// Zeroes one set of each Sum's partial sums.
inline void clear_sums(const Chain& chain, float* const* buffers, int64_t part) {
  for (const Chain::Slot& slot : chain.slots) {
    if (slot.kind != Chain::Kind::Sum) continue;
    const int64_t size = Chain::sum_size(slot.period);
    std::fill_n(buffers[slot.buffer] + part * size, size, 0.F);
  }
}

}  // namespace tahr::backend::cpu
