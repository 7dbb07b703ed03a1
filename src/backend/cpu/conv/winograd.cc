#include <algorithm>
#include <utility>
#include <vector>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/winograd_transforms.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/product.h"

namespace tahr::backend::cpu {
namespace {

// Rough cycles of each transform, for one vector of channels of one tile.
constexpr double kInputCycles = 130;
constexpr double kOutputCycles = 110;
constexpr double kOutputGradientCycles = 80;
constexpr double kInputGradientCycles = 170;

constexpr int64_t kRunFloats = 48 << 10;  // A run's points should stay in L2.

bool is_plain_three(const SlidingAxis& axis) {
  return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
}

// One product for each of the 36 points: [tiles, channels] by [channels, filters].
class WinogradConv : public ConvKernel {
 public:
  explicit WinogradConv(const ConvJob& job)
      : job_(job),
        conv_(job.conv),
        image_tiles_(ceil_div(conv_.y.output, 4) * ceil_div(conv_.x.output, 4)),
        in_{point_stride(conv_.channels), tile_stride(conv_.channels)},
        out_{point_stride(conv_.filters), tile_stride(conv_.filters)},
        depth_(job.is_forward() ? conv_.channels : conv_.filters),
        columns_(job.is_forward() ? conv_.filters : conv_.channels),
        packed_stride_(packed_size(depth_, columns_) + kMostLanes),
        sums_stride_(round_up(conv_.channels * conv_.filters, kMostLanes) + kMostLanes),
        zeros_(6 * std::max(in_.point, out_.point)) {
    // A filter that outgrows L2 streams by once for each run, which must be long to pay for it.
    const bool is_large = kWinogradPoints * conv_.channels * conv_.filters > 2 * kRunFloats;
    const int64_t least = job.filter_gradient ? (is_large ? 72 : 36) : (is_large ? 36 : 18);
    run_tiles_ = std::max(least, kRunFloats / (in_.tile + out_.tile) / 6 * 6);
    needs_ = {
        .name = "Winograd",
        .min_images = ceil_div(least / 2, image_tiles_),
        .best_images = std::min(job.images, ceil_div(least, image_tiles_)),
        .scratch = run_tiles_ * (in_.tile + out_.tile) + std::ssize(zeros_),
    };
    if (job.is_forward() || job.input_gradient) {
      needs_.packed = kWinogradPoints * packed_stride_;
      needs_.pack_tasks = ceil_div(columns_, panel_width(columns_));
      needs_.scratch = std::max(needs_.scratch, 9 * depth_ * panel_width(columns_));
    }
    if (job.filter_gradient) needs_.sums = kWinogradPoints * sums_stride_;
    estimate_cycles();
  }

  void pack(const float* filter, int64_t task, float* packed, float* scratch) const override {
    const int64_t width = panel_width(columns_);
    const int64_t j = task * width;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const MatrixView weights = {filter + tap * conv_.channels * conv_.filters, conv_.filters};
      cpu::pack((job_.is_forward() ? weights : weights.transposed()).from(0, j), depth_,
                std::min(width, columns_ - j), width, scratch + tap * depth_ * width);
    }
    transform_filter(scratch, depth_ * width, packed + j * depth_, packed_stride_);
  }

  void run(const ConvWork& work) const override {
    float* inputs = work.scratch;
    float* outputs = inputs + run_tiles_ * in_.tile;
    const int64_t tiles = work.images * image_tiles_;
    const int64_t share =
        std::min(run_tiles_, round_up(ceil_div(tiles, ceil_div(tiles, run_tiles_)), 6));
    if (work.ahead != nullptr) {
      const int64_t passes = job_.filter_gradient && job_.input_gradient ? 2 : 1;
      work.ahead->spread_over(passes * tiles * kWinogradPoints * conv_.channels * conv_.filters);
    }
    float* cleared = work.dx;
    for (int64_t first = 0; first < tiles; first += share) {
      const TileRun run = {conv_, first, std::min(share, tiles - first), zeros_.data(),
                           outputs + run_tiles_ * out_.tile};
      if (job_.is_forward()) {
        transform_input(run, work.x, inputs);
        apply_filter(run.count, inputs, in_, work, outputs, out_);
        transform_output(run, outputs, work.bias, work.relu, work.y);
        continue;
      }
      transform_output_gradient(run, work.dy, outputs);
      if (job_.filter_gradient) {
        transform_input(run, work.x, inputs);
        add_to_sums(run.count, inputs, outputs, work);
      }
      if (job_.input_gradient) {
        apply_filter(run.count, outputs, out_, work, inputs, in_);
        // Zeroed just before it is added to, so that it is in cache then.
        float* reached = work.dx + inputs_before(first + run.count);
        std::fill(std::exchange(cleared, reached), reached, 0.F);
        transform_input_gradient(run, inputs, work.dx);
      }
    }
  }

  void finish(const float* sums, float* gradient, float* /*scratch*/) const override {
    transform_filter_gradient(sums, sums_stride_, conv_.channels * conv_.filters, gradient);
  }

 private:
  struct Strides {
    int64_t point;
    int64_t tile;
  };

  // The number of elements of x, up to the last one that the first `tiles` tiles read.
  int64_t inputs_before(int64_t tiles) const {
    const int64_t bands = ceil_div(tiles % image_tiles_, ceil_div(conv_.x.output, 4));
    const int64_t rows = bands == 0 ? 0 : std::min(conv_.y.input, 4 * bands + 2);
    return tiles / image_tiles_ * conv_.input_size() + rows * conv_.x.input * conv_.channels;
  }

  void estimate_cycles() {
    const auto lanes = static_cast<double>(current_isa().lanes);
    const double in = static_cast<double>(in_.point) / lanes;
    const double out = static_cast<double>(out_.point) / lanes;
    const auto products = [](double vectors, int64_t depth) {
      return kWinogradPoints * vectors * static_cast<double>(depth + 10) *
             (vectors == 1 ? 0.75 : 0.58);
    };
    double tile = out * kOutputGradientCycles;
    if (job_.is_forward()) tile = in * kInputCycles + products(out, depth_) + out * kOutputCycles;
    if (job_.filter_gradient) tile += in * kInputCycles + products(out, conv_.channels);
    if (job_.input_gradient) tile += in * kInputGradientCycles + products(in, depth_);
    needs_.cycles = tile * static_cast<double>(image_tiles_);
    needs_.batch_cycles = static_cast<double>(2 * needs_.packed + 4 * needs_.sums) / 2;
  }

  void apply_filter(int64_t tiles, const float* from, Strides from_strides, const ConvWork& work,
                    float* to, Strides to_strides) const {
    // Whole vectors are stored: the filter's padding makes the extra lanes zero.
    multiply({.m = tiles,
              .n = to_strides.point,
              .k = depth_,
              .a = {from, from_strides.tile},
              .b = packed_panels(depth_, columns_, work.packed),
              .c = to,
              .c_row = to_strides.tile,
              .prefetcher = work.ahead,
              .series = {kWinogradPoints, from_strides.point, packed_stride_, to_strides.point}});
  }

  void add_to_sums(int64_t tiles, const float* inputs, const float* outputs,
                   const ConvWork& work) const {
    multiply({.m = conv_.channels,
              .n = conv_.filters,
              .k = tiles,
              .a = MatrixView{inputs, in_.tile}.transposed(),
              .b = plain_panels(conv_.filters, out_.tile, outputs),
              .c = work.sums,
              .c_row = conv_.filters,
              .accumulate = true,
              .prefetcher = work.ahead,
              .series = {kWinogradPoints, in_.point, out_.point, sums_stride_}});
  }

  ConvJob job_;
  Sliding conv_;
  int64_t image_tiles_;
  Strides in_;
  Strides out_;
  int64_t depth_;    // The packed filter's rows.
  int64_t columns_;  // Its columns. The filter is transposed for the input gradient.
  int64_t packed_stride_;
  int64_t sums_stride_;
  int64_t run_tiles_ = 0;
  std::vector<float> zeros_;
};

}  // namespace

ConvKernelPtr make_winograd_conv(const ConvJob& job) {
  if (!is_plain_three(job.conv.y) || !is_plain_three(job.conv.x)) return nullptr;
  return std::make_shared<WinogradConv>(job);
}

}  // namespace tahr::backend::cpu
