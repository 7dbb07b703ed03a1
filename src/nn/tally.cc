#include "nn/step.h"

namespace tahr::nn {

void Tally::add(const std::vector<Tensor>& outputs, int64_t batch_rows) {
  size_t next = 0;
  for (const Tensor& output : outputs) {
    for (const float value : output.values<float>()) {
      if (next == sums.size()) sums.push_back(0);
      sums[next++] += value;
    }
  }
  rows += batch_rows;
}

}  // namespace tahr::nn
