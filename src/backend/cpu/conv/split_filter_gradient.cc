#include <algorithm>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/kernels/isa.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kBlockChannels = 64;

int64_t block_of(int64_t channels, int64_t most) {
  if (channels <= most) return channels;
  return round_up(ceil_div(channels, ceil_div(channels, most)), kMostLanes);
}

// Channels `begin` to `begin + width` of each pixel, with zeros for those past the last.
void copy_channels(const float* from, int64_t pixels, int64_t channels, int64_t begin,
                   int64_t width, float* to) {
  const int64_t real = std::min(width, channels - begin);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, from += channels, to += width) {
    std::fill(std::copy_n(from + begin, real, to), to + width, 0.F);
  }
}

// Carves scratch into arrays that start on cache lines.
float* take(float*& scratch, int64_t size) {
  scratch += round_up(size, kMostLanes);
  return scratch - round_up(size, kMostLanes);
}

}  // namespace

SplitFilterGradient::SplitFilterGradient(const ConvJob& job) : whole_(job.conv), block_(job.conv) {
  const int64_t most = kBlockChannels * (whole_.channels * whole_.filters >= 256 * 512 ? 2 : 1);
  block_.channels = block_of(whole_.channels, kBlockChannels);
  block_.filters = block_of(whole_.filters, most);
  kernel_ = choose_dense_conv({.conv = block_, .filter_gradient = true, .images = job.images});
}

int64_t SplitFilterGradient::tasks() const {
  return ceil_div(whole_.channels, block_.channels) * ceil_div(whole_.filters, block_.filters);
}

int64_t SplitFilterGradient::scratch() const {
  const ConvKernel::Needs& needs = kernel_->needs();
  return needs.best_images * (block_.input_size() + block_.output_size()) + needs.sums +
         block_.filter_size() + needs.scratch + 4 * kMostLanes;
}

double SplitFilterGradient::cycles() const {
  const double copying = static_cast<double>(block_.input_size() + block_.output_size()) / 3;
  return (kernel_->needs().cycles + copying) * static_cast<double>(tasks());
}

void SplitFilterGradient::run(int64_t task, const ConvWork& work, float* gradient) const {
  const ConvKernel::Needs& needs = kernel_->needs();
  const int64_t across = ceil_div(whole_.filters, block_.filters);
  const int64_t channel = task / across * block_.channels;
  const int64_t filter = task % across * block_.filters;
  float* scratch = work.scratch;
  float* x = take(scratch, needs.best_images * block_.input_size());
  float* dy = take(scratch, needs.best_images * block_.output_size());
  float* sums = take(scratch, needs.sums);
  float* part = take(scratch, block_.filter_size());

  std::fill_n(sums, needs.sums, 0.F);
  for (int64_t image = 0; image < work.images; image += needs.best_images) {
    const int64_t images = std::min(needs.best_images, work.images - image);
    copy_channels(work.x + image * whole_.input_size(), images * whole_.y.input * whole_.x.input,
                  whole_.channels, channel, block_.channels, x);
    copy_channels(work.dy + image * whole_.output_size(), images * whole_.pixels(), whole_.filters,
                  filter, block_.filters, dy);
    kernel_->run({.images = images, .x = x, .dy = dy, .sums = sums, .scratch = scratch});
  }
  kernel_->finish(sums, part, scratch);

  for (int64_t tap = 0; tap < whole_.taps(); ++tap) {
    for (int64_t c = 0; c < std::min(block_.channels, whole_.channels - channel); ++c) {
      std::copy_n(part + (tap * block_.channels + c) * block_.filters,
                  std::min(block_.filters, whole_.filters - filter),
                  gradient + (tap * whole_.channels + channel + c) * whole_.filters + filter);
    }
  }
}

}  // namespace tahr::backend::cpu
