#include <algorithm>
#include <numeric>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/depthwise_kernels.h"
#include "backend/cpu/conv/regions.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/prefetcher.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPassFloats = 48 << 10;  // Small images go together, while they stay in L2.
constexpr int64_t kMostPassImages = 8;
constexpr int64_t kBandPixels = 48;

// With several filters for each channel, the kernels see a copy of x with the channels repeated.
class DepthwiseConv : public ConvKernel {
 public:
  explicit DepthwiseConv(const ConvJob& job)
      : job_(job),
        copies_(job.conv.filters / job.conv.channels),
        wide_{job.conv.y, job.conv.x, job.conv.filters, job.conv.filters},
        pass_images_(std::clamp<int64_t>(kPassFloats / (wide_.input_size() + wide_.output_size()),
                                         1, std::min(job.images, kMostPassImages))) {
    const bool reads_x = job.is_forward() || job.filter_gradient;
    if (reads_x) outputs_ = output_regions(wide_, pass_images_);
    if (job.input_gradient) inputs_ = input_regions(wide_, pass_images_);
    for (auto* regions : {&outputs_, &inputs_}) {
      for (Region& region : *regions) {
        for (int32_t& tap : region.taps) tap *= static_cast<int32_t>(wide_.filters);
      }
    }
    const int64_t vectors = wide_.pixels() * ceil_div(wide_.filters, current_isa().lanes);
    const int64_t spread = copies_ > 1 ? wide_.input_size() : 0;
    needs_ = {.name = "depthwise",
              .cycles = static_cast<double>((vectors * (wide_.taps() + 4) + spread) *
                                            (reads_x && job.input_gradient ? 2 : 1)),
              .best_images = pass_images_,
              .band_rows = copies_ > 1 ? 0 : ceil_div(kBandPixels, wide_.x.output),
              .gathers = true,
              .scratch = pass_images_ * spread,
              .packed = job.is_forward() || job.input_gradient ? filter_size() : 0,
              .sums = job.filter_gradient ? filter_size() : 0};
  }

  void pack(const float* filter, int64_t /*task*/, float* packed,
            float* /*scratch*/) const override {
    std::copy_n(filter, filter_size(), packed);
  }

  void run(const ConvWork& work) const override {
    if (work.ahead != nullptr) {
      const int64_t rows = work.band ? work.band->end - work.band->begin : wide_.y.output;
      const int64_t passes = outputs_.empty() || inputs_.empty() ? 1 : 2;
      work.ahead->spread_over(passes * work.images * rows * wide_.x.output * filter_size());
    }
    for (int64_t image = 0; image < work.images; image += pass_images_) {
      const int64_t count = std::min(pass_images_, work.images - image);
      if (!outputs_.empty()) run_outputs(work, image, count);
      if (!inputs_.empty()) run_inputs(work, image, count);
    }
  }

  void finish(const float* sums, float* gradient, float* /*scratch*/) const override {
    std::copy_n(sums, filter_size(), gradient);
  }

 private:
  int64_t filter_size() const { return wide_.taps() * wide_.filters; }

  // The region's pixels whose targets lie from element `begin` to `end`.
  TapRegion part_of(const Region& region, int64_t begin, int64_t end, Prefetcher* ahead) const {
    const auto before = [&](int64_t element) {
      return std::ranges::lower_bound(region.targets, element) - region.targets.begin();
    };
    const int64_t first = before(begin);
    return {.channels = wide_.filters,
            .pixels = before(end) - first,
            .sources = region.sources.data() + first,
            .targets = region.targets.data() + first,
            .taps = std::ssize(region.taps),
            .reach = region.reach.data(),
            .weights = region.taps.data(),
            .ahead = ahead};
  }

  void run_outputs(const ConvWork& work, int64_t image, int64_t count) const {
    const float* x = work.x + image * job_.conv.input_size();
    if (copies_ > 1) {
      const int64_t size = count * job_.conv.input_size();
      for (int64_t copy = 0; copy < copies_; ++copy) {
        for (int64_t i = 0; i < size; ++i) work.scratch[i * copies_ + copy] = x[i];
      }
      x = work.scratch;
    }
    const int64_t at = image * wide_.output_size();
    const auto [begin, end] = work.band.value_or(RowBand{0, count * wide_.y.output});
    const int64_t line = wide_.x.output * wide_.filters;
    for (const Region& region : outputs_) {
      const TapRegion part = part_of(region, begin * line, end * line, work.ahead);
      if (job_.is_forward()) {
        weigh_taps(part, x, work.packed, work.bias, work.relu, work.y + at);
      } else {
        correlate_taps(part, x, work.dy + at, work.sums);
      }
    }
  }

  void run_inputs(const ConvWork& work, int64_t image, int64_t count) const {
    float* dx = work.dx + image * job_.conv.input_size();
    const int64_t begin = work.band ? wide_.y.inputs_passed(work.band->begin) : 0;
    const int64_t end = work.band ? wide_.y.inputs_passed(work.band->end) : count * wide_.y.input;
    const int64_t line = wide_.x.input * wide_.filters;
    for (const Region& region : inputs_) {
      weigh_taps(part_of(region, begin * line, end * line, work.ahead),
                 work.dy + image * wide_.output_size(), work.packed, nullptr, false,
                 copies_ > 1 ? work.scratch : dx);
    }
    for (int64_t i = 0; copies_ > 1 && i < count * job_.conv.input_size(); ++i) {
      dx[i] = std::accumulate(work.scratch + i * copies_, work.scratch + (i + 1) * copies_, 0.F);
    }
  }

  ConvJob job_;
  int64_t copies_;
  Sliding wide_;
  int64_t pass_images_;
  std::vector<Region> outputs_;  // Their taps are offsets in the filter.
  std::vector<Region> inputs_;
};

}  // namespace

ConvKernelPtr make_depthwise_conv(const ConvJob& job) {
  return std::make_shared<DepthwiseConv>(job);
}

}  // namespace tahr::backend::cpu
