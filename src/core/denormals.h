#pragma once

#include <cstdint>

namespace tahr {

/// Makes this thread flush denormals to zero while the object lives. Denormals cost a hundred
/// cycles each, and vanishing gradients are full of them.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t before_;
};

}  // namespace tahr
