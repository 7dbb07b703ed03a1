#pragma once

#include <cstdint>
#include <vector>

namespace tahr::test {

struct RawArray {
  void* data;
  std::vector<int64_t> shape;
};

/// What XLA's calls of cuDNN's attention are meant to compute, forward or, with four results, back.
/// Like those kernels, the gradient knows the shares only through float32 normalizers.
void simulate_attention(const std::vector<RawArray>& operands, const std::vector<RawArray>& results,
                        float scale);

}  // namespace tahr::test
