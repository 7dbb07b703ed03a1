#include <algorithm>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {
namespace {

ConvJob one_group(ConvJob job) {
  job.conv.channels /= job.groups;
  job.conv.filters /= job.groups;
  job.groups = 1;
  return job;
}

// One group's columns of an array whose rows hold all groups, side by side.
struct Columns {
  int64_t width;
  int64_t groups;

  void take(const float* all, int64_t group, int64_t rows, float* own) const {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(all + (row * groups + group) * width, width, own + row * width);
    }
  }

  void put(const float* own, int64_t group, int64_t rows, float* all) const {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(own + row * width, width, all + (row * groups + group) * width);
    }
  }
};

// Copies out each group's channels for a kernel that knows nothing of groups.
class GroupedConv : public ConvKernel {
 public:
  explicit GroupedConv(const ConvJob& job)
      : job_(one_group(job)),
        kernel_(choose_dense_conv(job_)),
        channels_{job_.conv.channels, job.groups},
        filters_{job_.conv.filters, job.groups},
        packed_(round_up(kernel_->needs().packed, kMostLanes)),
        sums_(round_up(kernel_->needs().sums, kMostLanes)),
        filter_(round_up(job_.conv.filter_size(), kMostLanes)),
        inputs_(round_up(kernel_->needs().best_images * job_.conv.input_size(), kMostLanes)),
        outputs_(round_up(kernel_->needs().best_images * job_.conv.output_size(), kMostLanes)) {
    needs_ = kernel_->needs();
    needs_.name += ", by groups";
    needs_.cycles *= static_cast<double>(job.groups);
    needs_.scratch += std::max(filter_, 2 * inputs_ + outputs_);
    needs_.packed = packed_ * job.groups;
    needs_.pack_tasks = job.groups;
    needs_.band_rows = 0;
    needs_.sums = sums_ * job.groups;
  }

  void pack(const float* filter, int64_t group, float* packed, float* scratch) const override {
    filters_.take(filter, group, job_.conv.taps() * channels_.width, scratch);
    for (int64_t task = 0; task < kernel_->needs().pack_tasks; ++task) {
      kernel_->pack(scratch, task, packed + group * packed_, scratch + filter_);
    }
  }

  void run(const ConvWork& work) const override {
    for (int64_t image = 0; image < work.images; image += needs_.best_images) {
      const int64_t count = std::min(needs_.best_images, work.images - image);
      for (int64_t group = 0; group < channels_.groups; ++group)
        run_group(work, group, image, count);
    }
  }

  void finish(const float* sums, float* gradient, float* scratch) const override {
    for (int64_t group = 0; group < filters_.groups; ++group) {
      kernel_->finish(sums + group * sums_, scratch, scratch + filter_);
      filters_.put(scratch, group, job_.conv.taps() * channels_.width, gradient);
    }
  }

 private:
  void run_group(const ConvWork& work, int64_t group, int64_t image, int64_t count) const {
    const int64_t in = image * job_.conv.input_size() * channels_.groups;
    const int64_t out = image * job_.conv.output_size() * filters_.groups;
    const int64_t in_pixels = count * job_.conv.y.input * job_.conv.x.input;
    const int64_t out_pixels = count * job_.conv.pixels();
    float* x = work.scratch;
    float* dx = x + inputs_;
    float* y = dx + inputs_;
    if (work.x != nullptr) channels_.take(work.x + in, group, in_pixels, x);
    if (work.dy != nullptr) filters_.take(work.dy + out, group, out_pixels, y);
    kernel_->run({.images = count,
                  .x = x,
                  .packed = work.packed != nullptr ? work.packed + group * packed_ : nullptr,
                  .bias = work.bias != nullptr ? work.bias + group * filters_.width : nullptr,
                  .relu = work.relu,
                  .y = y,
                  .dy = y,
                  .dx = dx,
                  .sums = work.sums != nullptr ? work.sums + group * sums_ : nullptr,
                  .scratch = y + outputs_});
    if (work.y != nullptr) filters_.put(y, group, out_pixels, work.y + out);
    if (work.dx != nullptr) channels_.put(dx, group, in_pixels, work.dx + in);
  }

  ConvJob job_;  // One group's job. The sizes below are one group's too.
  ConvKernelPtr kernel_;
  Columns channels_;
  Columns filters_;
  int64_t packed_;
  int64_t sums_;
  int64_t filter_;
  int64_t inputs_;
  int64_t outputs_;
};

}  // namespace

ConvKernelPtr make_grouped_conv(const ConvJob& job) { return std::make_shared<GroupedConv>(job); }

}  // namespace tahr::backend::cpu
