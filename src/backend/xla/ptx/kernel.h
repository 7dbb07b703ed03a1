#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "backend/xla/hlo/code.h"

// A kernel for NVIDIA's GPUs, printed as PTX and called from StableHLO. The driver compiles it, so
// neither the build nor the user needs a CUDA compiler.

namespace tahr::backend::xla::ptx {

/// A register's name, or anything else that an instruction takes, such as "7" or "[%d3+16]".
using Register = std::string;

enum class Kind : char { Word = 'w', Pointer = 'd', Predicate = 'p' };

class Kernel {
 public:
  Kernel(std::string name, hlo::Code& code) : name_(std::move(name)), code_(code) {}

  /// Appends an instruction that has no result, or whose result is the first operand.
  template <typename... Operands>
  void append(std::string_view op, const Operands&... operands) {
    std::string list;
    ((list += fmt::format("{}{}", list.empty() ? "" : ", ", operands)), ...);
    body_ += fmt::format("{} {};\n", op, list);
  }

  /// Appends an instruction whose result is a new register.
  template <Kind kKind = Kind::Word, typename... Operands>
  Register compute(std::string_view op, const Operands&... operands) {
    Register result = new_register(kKind);
    append(op, result, operands...);
    return result;
  }

  Register new_register(Kind kind = Kind::Word);

  /// Marks a place to branch to.
  std::string label();

  /// The address of `bytes` of the block's shared memory.
  Register shared_memory(int64_t bytes);

  /// The address of an array that the kernel reads.
  Register input(hlo::Array array);

  /// The address of the next result, which is float32.
  Register output(const Shape& shape);

  /// As output(), for a result that starts as `start`.
  Register output_from(hlo::Array start);

  /// Ends the kernel, and returns its results. Arrays are in row-major order.
  hlo::Arrays launch(int64_t blocks, int64_t threads) const;

 private:
  Register parameter(std::string_view side, size_t position);
  std::string print(int64_t threads) const;

  std::string name_;
  hlo::Code& code_;
  std::string body_;
  int names_ = 0;
  hlo::Arrays inputs_;
  std::vector<hlo::Type> outputs_;
  std::vector<std::pair<size_t, size_t>> aliases_;  // An output, and the input that it overwrites.
};

}  // namespace tahr::backend::xla::ptx
