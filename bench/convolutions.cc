// Times each way to do a convolution, on one core. The cost models in src/backend/cpu/conv are
// fitted to this: "model" is their estimate of an image's cycles, to set beside the time.

#include <benchmark/benchmark.h>
#include <fmt/core.h>
#include <tahr/core/tensor.h>

#include <algorithm>

#include "backend/cpu/conv/conv.h"
#include "core/random.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kImages = 12;

Tensor noise(int64_t size, double alive = 1) {
  Tensor tensor(DType::Float32, {size});
  RandomStream random(size);
  for (float& value : tensor.values<float>()) {
    value = random.uniform() < alive ? static_cast<float>(random.uniform() - 0.5) : 0;
  }
  return tensor;
}

float* floats(Tensor& tensor) { return tensor.values<float>().data(); }

void time_kernel(benchmark::State& state, const ConvJob& job, const ConvKernelPtr& kernel) {
  const Sliding& conv = job.conv;
  const ConvKernel::Needs& needs = kernel->needs();
  Tensor x = noise(kImages * conv.input_size());
  Tensor dx = x.clone();
  Tensor y = noise(kImages * conv.output_size());
  Tensor filter = noise(conv.filter_size());
  Tensor packed(DType::Float32, {needs.packed});
  Tensor sums(DType::Float32, {needs.sums});
  Tensor scratch(DType::Float32, {needs.scratch});
  for (int64_t task = 0; needs.packed > 0 && task < needs.pack_tasks; ++task) {
    kernel->pack(floats(filter), task, floats(packed), floats(scratch));
  }
  const int64_t images = needs.best_images;
  while (state.KeepRunningBatch(images)) {
    kernel->run({.images = images,
                 .x = floats(x),
                 .packed = floats(packed),
                 .y = floats(y),
                 .dy = floats(y),
                 .dx = floats(dx),
                 .sums = floats(sums),
                 .scratch = floats(scratch)});
  }
  state.counters["model"] = needs.cycles;
  state.counters["direct_flops"] = {2.0 * static_cast<double>(conv.filter_size() * conv.pixels()),
                                    benchmark::Counter::kIsIterationInvariantRate};
}

void add_cases(int64_t side, int64_t channels, int64_t filters, int64_t taps, int64_t stride) {
  const int64_t output = (side + stride - 1) / stride;
  const int64_t before = std::max<int64_t>(0, (output - 1) * stride + taps - side) / 2;
  const SlidingAxis axis = {side, output, taps, stride, 1, before};
  for (const std::string_view pass : {"forward", "input", "filter"}) {
    const ConvJob job = {
        {axis, axis, channels, filters}, pass == "input", pass == "filter", kImages};
    for (const ConvKernelPtr& kernel :
         {make_onednn_conv(job), make_direct_conv(job), make_winograd_conv(job)}) {
      if (!kernel) continue;
      const std::string name = fmt::format("{}x{}x{}_to_{}/{}x{}_by_{}/{}/{}", side, side, channels,
                                           filters, taps, taps, stride, pass, kernel->needs().name);
      benchmark::RegisterBenchmark(name.c_str(), time_kernel, job, kernel)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace
}  // namespace tahr::backend::cpu

int main(int argc, char** argv) {
  using tahr::backend::cpu::add_cases;
  add_cases(28, 1, 32, 3, 1);
  add_cases(64, 3, 20, 7, 2);
  add_cases(32, 16, 16, 3, 1);
  add_cases(24, 32, 64, 3, 1);
  add_cases(32, 16, 32, 3, 2);
  add_cases(32, 20, 40, 5, 2);
  add_cases(28, 64, 64, 5, 1);
  add_cases(8, 64, 64, 3, 1);
  add_cases(56, 64, 256, 1, 1);
  add_cases(28, 128, 128, 3, 2);
  add_cases(14, 256, 256, 3, 1);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
