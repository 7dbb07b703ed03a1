#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tahr::backend::cpu {

/// What planning needs to know of the instruction set that the kernels dispatch to.
struct Isa {
  std::string_view name;  ///< "avx512", "avx2", "sse4", "neon" or "portable".
  int64_t lanes;          ///< Floats in a vector.
  int64_t panel_vectors;  ///< Vectors across the widest panel of a matrix product.
};

/// The most lanes of any instruction set.
inline constexpr int64_t kMostLanes = 16;

Isa current_isa();

/// The names of the instruction sets that this machine can run, best first.
std::vector<std::string> supported_isas();

/// Dispatches to `name` from now on. Programs compiled before must not run again.
void use_isa(std::string_view name);

/// Buffers are addressed as floats, whatever they hold.
inline int32_t* as_ints(float* buffer) { return reinterpret_cast<int32_t*>(buffer); }
inline const int32_t* as_ints(const float* buffer) {
  return reinterpret_cast<const int32_t*>(buffer);
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// The size of the parts when `total` is cut evenly into as few as possible of at most `most`.
constexpr int64_t even_share(int64_t total, int64_t most) {
  return total <= 0 ? most : ceil_div(total, ceil_div(total, most));
}

}  // namespace tahr::backend::cpu
