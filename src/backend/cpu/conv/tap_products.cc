#include "backend/cpu/conv/tap_products.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kTaskColumns = 128;
constexpr int64_t kTaskPixels = 256;
constexpr int64_t kBlock = 256;  // Each side of a product for the filter's gradient.
constexpr int64_t kBlockRow = kBlock + kMostLanes;  // An odd number of cache lines.

// The outputs for which a tap reads inside the input.
struct ValidOutputs {
  ValidOutputs(const SlidingAxis& axis, int64_t tap)
      : shift(tap * axis.dilation - axis.before),
        begin(shift < 0 ? ceil_div(-shift, axis.stride) : 0),
        end(std::clamp<int64_t>(ceil_div(std::max<int64_t>(axis.input - shift, 0), axis.stride), 0,
                                axis.output)) {}

  int64_t shift, begin, end;
};

double pairs_along(const SlidingAxis& axis) {
  int64_t count = 0;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const ValidOutputs valid(axis, tap);
    count += std::max<int64_t>(0, valid.end - valid.begin);
  }
  return static_cast<double>(count);
}

}  // namespace

double TapProducts::cycles_for(const ConvJob& job) {
  const Sliding& conv = job.conv;
  const auto images = static_cast<double>(job.images);
  const double pairs = images * pairs_along(conv.y) * pairs_along(conv.x);
  if (job.groups > 1 || pairs > 1 << 22 ||
      images * static_cast<double>(std::max(conv.input_size(), conv.output_size())) > 1 << 30) {
    return std::numeric_limits<double>::infinity();
  }
  const auto depth = static_cast<double>(conv.channels + 16);
  const auto vectors = static_cast<double>(ceil_div(conv.filters, current_isa().lanes));
  return 0.6 * pairs * depth * vectors + static_cast<double>(conv.filter_size());
}

TapProducts::TapProducts(const ConvJob& job)
    : job_(job), task_images_(even_share(job.images, ceil_div(kTaskPixels, job.conv.pixels()))) {
  const auto& [y, x, channels, filters] = job.conv;
  for (int64_t tap = 0; tap < job.conv.taps(); ++tap) {
    const ValidOutputs rows(y, tap / x.taps);
    const ValidOutputs columns(x, tap % x.taps);
    Tap& pairs = taps_.emplace_back();
    for (int64_t image = 0; image < job.images; ++image) {
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const int64_t row = (image * y.input + i * y.stride + rows.shift) * x.input;
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          pairs.inputs.push_back((row + j * x.stride + columns.shift) * channels);
          pairs.outputs.push_back(((image * y.output + i) * x.output + j) * filters);
        }
      }
    }
  }
}

int64_t TapProducts::columns() const {
  return job_.input_gradient ? job_.conv.channels : job_.conv.filters;
}

int64_t TapProducts::tasks() const {
  if (job_.filter_gradient) {
    return job_.conv.taps() * ceil_div(job_.conv.channels, kBlock) * ceil_div(columns(), kBlock);
  }
  return ceil_div(job_.images, task_images_) * ceil_div(columns(), kTaskColumns);
}

int64_t TapProducts::scratch() { return std::max(kGemmScratch, 2 * kBlock * kBlockRow); }

void TapProducts::run(int64_t task, const ConvWork& work) const {
  if (job_.filter_gradient) return correlate(task, work);
  spread(task, work);
}

// Computes some columns of y, or of dx, for some images.
void TapProducts::spread(int64_t task, const ConvWork& work) const {
  const Sliding& conv = job_.conv;
  const bool forward = job_.is_forward();
  const int64_t groups = ceil_div(job_.images, task_images_);
  const int64_t first = task % groups * task_images_;
  const int64_t images = std::min(task_images_, work.images - first);
  if (images <= 0) return;
  const int64_t j = task / groups * kTaskColumns;
  const int64_t width = std::min(kTaskColumns, columns() - j);
  const int64_t size = forward ? conv.output_size() : conv.input_size();
  float* to = (forward ? work.y : work.dx) + j;
  const auto for_each_pixel = [&](const auto& visit) {
    for (int64_t at = first * size; at < (first + images) * size; at += columns()) visit(to + at);
  };
  for_each_pixel([&](float* pixel) {
    if (work.bias != nullptr) {
      std::copy_n(work.bias + j, width, pixel);
    } else {
      std::fill_n(pixel, width, 0.F);
    }
  });
  for (int64_t tap = 0; tap < conv.taps(); ++tap) {
    const auto& [inputs, outputs] = taps_[tap];
    const int64_t each = std::ssize(inputs) / job_.images;
    if (each == 0) continue;
    const MatrixView weights = {work.packed + tap * conv.channels * conv.filters, conv.filters};
    gemm({.m = each * images,
          .n = width,
          .k = forward ? conv.channels : conv.filters,
          .a = {forward ? work.x : work.dy},
          .a_rows = (forward ? inputs : outputs).data() + each * first,
          .c = to,
          .c_rows = (forward ? outputs : inputs).data() + each * first,
          .accumulate = true},
         (forward ? weights : weights.transposed()).from(0, j), work.scratch);
  }
  if (work.relu) for_each_pixel([&](float* pixel) { rectify(pixel, width); });
}

// Computes a block of one tap's gradient.
void TapProducts::correlate(int64_t task, const ConvWork& work) const {
  const auto& [y, x, channels, filters] = job_.conv;
  const int64_t across = ceil_div(filters, kBlock);
  const int64_t down = ceil_div(channels, kBlock);
  const int64_t tap = task / across / down;
  const int64_t i = task / across % down * kBlock;
  const int64_t j = task % across * kBlock;
  const auto& [inputs, outputs] = taps_[tap];
  const int64_t pairs = std::ssize(inputs) / job_.images * work.images;
  const int64_t depth = even_share(pairs, kBlock / 2);
  float* left = work.scratch;
  float* right = left + kBlock * kBlockRow;
  Product product = {.m = std::min(kBlock, channels - i),
                     .n = std::min(kBlock, filters - j),
                     .a = MatrixView{left, kBlockRow}.transposed(),
                     .c = work.sums + (tap * channels + i) * filters + j,
                     .c_row = filters};
  product.b = plain_panels(product.n, kBlockRow, right);
  for (int64_t p = 0; p == 0 || p < pairs; p += depth) {
    product.k = std::min(depth, pairs - p);
    product.accumulate = p > 0;
    for (int64_t k = 0; k < product.k; ++k) {
      std::copy_n(work.x + inputs[p + k] + i, product.m, left + k * kBlockRow);
      std::copy_n(work.dy + outputs[p + k] + j, product.n, right + k * kBlockRow);
    }
    multiply(product);
  }
}

}  // namespace tahr::backend::cpu
