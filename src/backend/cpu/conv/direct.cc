#include <algorithm>
#include <ranges>
#include <vector>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/thin_product.h"
#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kPassPixels = 192;  // Enough rows of a product to pay for streaming the filter.

constexpr int64_t kPassFloats = 1 << 20;  // A pass takes no more images than fill this many floats.

using Offsets = std::vector<int32_t>;

// Images inside a border of zeros.
struct Frame {
  int64_t height, width, channels;
  int64_t top, left;
  int64_t framed_height, framed_width;

  int64_t pitch() const { return framed_width * channels; }
  int64_t size() const { return framed_height * pitch(); }
  bool has_border() const { return framed_height != height || framed_width != width; }

  // The images with their border: in place if there is none, or else copied into `copy`. Of a
  // single image, only the framed rows from `begin` to `end` need be there.
  const float* of(const float* images, int64_t count, int64_t begin, int64_t end,
                  float* copy) const {
    if (!has_border()) return images;
    const int64_t line = width * channels;
    float* start = copy - begin * pitch();
    float* done = copy;
    for (int64_t image = 0; image < count; ++image) {
      for (int64_t row = std::max(begin, top); row < std::min(end, top + height); ++row) {
        float* to = start + image * size() + row * pitch() + left * channels;
        std::fill(done, to, 0.F);
        done = std::copy_n(images + (image * height + row - top) * line, line, to);
      }
    }
    std::fill(done, start + (count - 1) * size() + end * pitch(), 0.F);
    return start;
  }
};

// The inputs along one axis that the same taps reach: `first`, and each a stride further.
struct AxisPhase {
  AxisPhase(const SlidingAxis& axis, int64_t first) {
    for (int64_t input = first; input < axis.input; input += axis.stride) inputs.push_back(input);
    const int64_t remainder = (first + axis.before) % axis.stride;
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      if (tap * axis.dilation % axis.stride == remainder) taps.push_back(tap);
    }
  }

  std::vector<int64_t> inputs;
  std::vector<int64_t> taps;
};

// The input gradient of a strided convolution is a plain convolution of dy for each phase.
struct InputPhase {
  Offsets sources;  // Each pixel's offset in the padded dy.
  Offsets targets;  // Each pixel's offset in dx.
  Offsets reach;    // From a source, for each tap and filter.
  std::vector<int64_t> taps;
  int64_t first_row = 0;
  int64_t row_pixels = 0;
  int64_t packed_at = 0;
  std::optional<ThinProduct> thin;
};

double product_cycles(int64_t m, int64_t n, int64_t k) {
  constexpr double kSetUp = 8;  // In steps of depth: starting and storing a block of sums.
  const int64_t vectors = ceil_div(n, current_isa().lanes);
  return static_cast<double>(m * vectors) * (static_cast<double>(k) + kSetUp) *
         (vectors == 1 ? 0.7 : 0.54);
}

// The thin form of a product, where that is the faster.
std::optional<ThinProduct> thin_form(const Offsets& patch, int64_t columns) {
  if (columns >= current_isa().lanes || !enabled("thin-product")) return {};
  ThinProduct thin(patch, columns);
  if (thin.cycles() >= product_cycles(1, columns, std::ssize(patch))) return {};
  return thin;
}

// Some whole images, or a band of one.
struct Pass {
  int64_t image;
  int64_t count;
  RowBand rows;
};

// Where windows tile a row exactly, the pixels of each are one pixel of more channels. Every array
// keeps its layout, and the input gradient gets fewer and wider products.
Sliding with_wide_pixels(Sliding conv) {
  const SlidingAxis x = conv.x;
  const bool tiles = x.taps == x.stride && x.reach() == x.taps && x.before == 0;
  if (!tiles || x.output * x.stride != x.input || !enabled("wide-pixels")) return conv;
  conv.x = {x.output, x.output};
  conv.channels *= x.taps;
  return conv;
}

class DirectConv : public ConvKernel {
 public:
  explicit DirectConv(const ConvJob& job)
      : job_(job),
        conv_(with_wide_pixels(job.conv)),
        pass_images_(std::min(
            {job.images, ceil_div(kPassPixels, conv_.pixels()),
             ceil_div(kPassFloats, conv_.y.padded() * conv_.x.padded() * conv_.channels)})) {
    needs_ = {.name = "direct",
              .min_images = ceil_div(12, conv_.pixels()),
              .best_images = pass_images_,
              .band_rows = ceil_div(kPassPixels / 2, conv_.x.output),
              .gathers = true};
    const int64_t patch = conv_.taps() * conv_.channels;
    if (job.is_forward() || job.filter_gradient) index_patches();
    if (thin_) {
      needs_.cycles = thin_->cycles() * static_cast<double>(conv_.pixels());
      (job.is_forward() ? needs_.packed : needs_.sums) = thin_->packed_size();
    } else if (job.is_forward()) {
      needs_.cycles = product_cycles(conv_.pixels(), conv_.filters, patch);
      needs_.packed = packed_size(patch, conv_.filters);
      needs_.pack_tasks = ceil_div(conv_.filters, pack_columns());
    } else if (job.filter_gradient) {
      needs_.cycles = product_cycles(patch, conv_.filters, conv_.pixels());
      needs_.sums = conv_.filter_size();
    }
    if (job.input_gradient) index_phases();
    if (thin_ || std::ranges::any_of(phases_, [](const auto& p) { return p.thin.has_value(); })) {
      needs_.name += ", thin";
      needs_.scratch = std::max(needs_.scratch, conv_.filter_size());
    }
    needs_.scratch += kGemmScratch;
    needs_.batch_cycles = static_cast<double>(needs_.packed + 4 * needs_.sums) / 2;
  }

  void pack(const float* filter, int64_t task, float* packed, float* scratch) const override {
    if (job_.input_gradient) return pack_phase(filter, phases_[task], packed, scratch);
    if (thin_) return thin_->pack(filter, packed);
    const int64_t patch = conv_.taps() * conv_.channels;
    const int64_t j = task * pack_columns();
    cpu::pack({filter + j, conv_.filters}, patch, std::min(pack_columns(), conv_.filters - j),
              panel_width(conv_.filters), packed + j * patch);
  }

  void run(const ConvWork& work) const override {
    const RowBand rows = work.band.value_or(RowBand{0, conv_.y.output});
    if (work.ahead != nullptr) {
      const int64_t passes = job_.filter_gradient && job_.input_gradient ? 2 : 1;
      work.ahead->spread_over(passes * work.images * (rows.end - rows.begin) * conv_.x.output *
                              conv_.filter_size());
    }
    for (int64_t image = 0; image < work.images; image += pass_images_) {
      const Pass pass = {image, std::min(pass_images_, work.images - image), rows};
      if (job_.is_forward()) forward(work, pass);
      if (job_.filter_gradient) filter_gradient(work, pass);
      if (job_.input_gradient) input_gradient(work, pass);
    }
  }

  void finish(const float* sums, float* gradient, float* /*scratch*/) const override {
    if (thin_) return thin_->unpack(sums, gradient);
    std::copy_n(sums, conv_.filter_size(), gradient);
  }

 private:
  int64_t pack_columns() const {
    return round_up(ceil_div(32768, conv_.taps() * conv_.channels), panel_width(conv_.filters));
  }

  void reserve(const Frame& frame) {
    if (frame.has_border()) needs_.scratch = std::max(needs_.scratch, pass_images_ * frame.size());
  }

  void index_patches() {
    const auto& [y, x, channels, filters] = conv_;
    x_frame_ = {y.input, x.input, channels, y.before, x.before, y.padded(), x.padded()};
    reserve(x_frame_);
    for (int64_t pixel = 0; pixel < pass_images_ * conv_.pixels(); ++pixel) {
      origins_.push_back(pixel / conv_.pixels() * x_frame_.size() +
                         pixel / x.output % y.output * y.stride * x_frame_.pitch() +
                         pixel % x.output * x.stride * channels);
    }
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      const int64_t at =
          tap / x.taps * y.dilation * x_frame_.pitch() + tap % x.taps * x.dilation * channels;
      for (int64_t c = 0; c < channels; ++c) patch_.push_back(at + c);
    }
    thin_ = thin_form(patch_, filters);
  }

  void index_phases() {
    const auto& [y, x, channels, filters] = conv_;
    const auto lead = [](const SlidingAxis& a) {
      return ceil_div(a.reach() - 1 - a.before, a.stride);
    };
    const auto length = [&](const SlidingAxis& a) {
      return lead(a) + std::max(a.output, (a.input - 1 + a.before) / a.stride + 1);
    };
    dy_frame_ = {y.output, x.output, filters, lead(y), lead(x), length(y), length(x)};
    reserve(dy_frame_);
    for (int64_t i = 0; i < std::min(y.stride, y.input); ++i) {
      for (int64_t j = 0; j < std::min(x.stride, x.input); ++j) add_phase({y, i}, {x, j});
    }
    needs_.pack_tasks = std::ssize(phases_);
  }

  void add_phase(const AxisPhase& rows, const AxisPhase& columns) {
    const auto& [y, x, channels, filters] = conv_;
    InputPhase& phase = phases_.emplace_back();
    for (int64_t image = 0; image < pass_images_; ++image) {
      for (const int64_t i : rows.inputs) {
        for (const int64_t j : columns.inputs) {
          phase.sources.push_back(image * dy_frame_.size() +
                                  ((i + y.before) / y.stride + dy_frame_.top) * dy_frame_.pitch() +
                                  ((j + x.before) / x.stride + dy_frame_.left) * filters);
          phase.targets.push_back(image * conv_.input_size() + (i * x.input + j) * channels);
        }
      }
    }
    for (const int64_t i : rows.taps) {
      for (const int64_t j : columns.taps | std::views::reverse) {  // In the order of dy.
        phase.taps.push_back(i * x.taps + j);
        const int64_t back =
            i * y.dilation / y.stride * dy_frame_.pitch() + j * x.dilation / x.stride * filters;
        for (int64_t f = 0; f < filters; ++f) phase.reach.push_back(f - back);
      }
    }
    phase.first_row = rows.inputs[0];
    phase.row_pixels = std::ssize(columns.inputs);
    phase.packed_at = needs_.packed;
    phase.thin = thin_form(phase.reach, channels);
    const int64_t depth = std::ssize(phase.reach);
    needs_.packed += phase.thin ? phase.thin->packed_size() : packed_size(depth, channels);
    needs_.cycles += (phase.thin ? phase.thin->cycles() : product_cycles(1, channels, depth)) *
                     static_cast<double>(std::ssize(rows.inputs) * phase.row_pixels);
  }

  void pack_phase(const float* filter, const InputPhase& phase, float* packed,
                  float* scratch) const {
    const auto& [y, x, channels, filters] = conv_;
    if (phase.thin) {
      for (int64_t i = 0; i < std::ssize(phase.taps); ++i) {
        transpose(filter + phase.taps[i] * channels * filters, filters, channels, filters,
                  scratch + i * filters * channels, channels);
      }
      return phase.thin->pack(scratch, packed + phase.packed_at);
    }
    const int64_t width = panel_width(channels);
    float* to = packed + phase.packed_at;
    for (int64_t c = 0; c < channels; c += width) {
      for (const int64_t tap : phase.taps) {
        const MatrixView weights = {filter + (tap * channels + c) * filters, filters};
        cpu::pack(weights.transposed(), filters, std::min(width, channels - c), width, to);
        to += filters * width;
      }
    }
  }

  // Takes `product`'s rows a few hundred at a time, so that A and C stay in cache.
  static void multiply_in_cache(const Product& product, const std::optional<ThinProduct>& thin) {
    constexpr int64_t kRows = 2 * kPassPixels;
    for (int64_t i = 0; i < product.m; i += kRows) {
      thin ? thin->multiply(product.rows(i, kRows)) : multiply(product.rows(i, kRows));
    }
  }

  const float* framed_input(const ConvWork& work, const Pass& pass) const {
    const SlidingAxis& y = conv_.y;
    return x_frame_.of(work.x + pass.image * conv_.input_size(), pass.count,
                       pass.rows.begin * y.stride, (pass.rows.end - 1) * y.stride + y.reach(),
                       work.scratch + kGemmScratch);
  }

  int64_t pixels_in(const Pass& pass) const {
    return pass.count * (pass.rows.end - pass.rows.begin) * conv_.x.output;
  }

  void forward(const ConvWork& work, const Pass& pass) const {
    const int64_t first = pass.rows.begin * conv_.x.output;
    multiply_in_cache({.m = pixels_in(pass),
                       .n = conv_.filters,
                       .k = std::ssize(patch_),
                       .a = {framed_input(work, pass)},
                       .a_rows = origins_.data() + first,
                       .a_columns = patch_.data(),
                       .b = packed_panels(std::ssize(patch_), conv_.filters, work.packed),
                       .c = work.y + pass.image * conv_.output_size() + first * conv_.filters,
                       .c_row = conv_.filters,
                       .bias = work.bias,
                       .relu = work.relu,
                       .prefetcher = work.ahead},
                      thin_);
  }

  void filter_gradient(const ConvWork& work, const Pass& pass) const {
    const int64_t first = pass.rows.begin * conv_.x.output;
    const int64_t pixels = pixels_in(pass);
    const int64_t filters = conv_.filters;
    const float* x = framed_input(work, pass);
    const float* dy = work.dy + pass.image * conv_.output_size() + first * filters;
    const int32_t* origins = origins_.data() + first;
    if (thin_) return thin_->add_gradient(x, origins, dy, pixels, work.sums);
    Product product = {.m = std::ssize(patch_),
                       .n = filters,
                       .k = pixels,
                       .a = {x},
                       .a_rows = patch_.data(),
                       .a_columns = origins,
                       .c = work.sums,
                       .c_row = filters,
                       .accumulate = true,
                       .prefetcher = work.ahead};
    if (filters > 64 && product.m > 32) return gemm(product, {dy, filters}, work.scratch);
    const int64_t depth = even_share(pixels, std::max<int64_t>(96, 4096 / filters));
    for (int64_t p = 0; p < pixels; p += depth) {
      product.k = std::min(depth, pixels - p);
      product.a_columns = origins + p;
      product.b = plain_panels(filters, filters, dy + p * filters);
      multiply(product);
    }
  }

  void input_gradient(const ConvWork& work, const Pass& pass) const {
    const SlidingAxis& y = conv_.y;
    const auto [begin, end] = pass.rows;
    const float* dy =
        dy_frame_.of(work.dy + pass.image * conv_.output_size(), pass.count,
                     std::max<int64_t>(0, dy_frame_.top + begin - (y.reach() - 1) / y.stride),
                     end < y.output ? dy_frame_.top + end : dy_frame_.framed_height,
                     work.scratch + kGemmScratch);
    for (const InputPhase& phase : phases_) {
      const auto pixels_before = [&](int64_t row) {
        return ceil_div(y.inputs_passed(row) - phase.first_row, y.stride) * phase.row_pixels;
      };
      const int64_t first = pixels_before(begin);
      const int64_t depth = std::ssize(phase.reach);
      multiply_in_cache({.m = (pixels_before(end) - first) * pass.count,
                         .n = conv_.channels,
                         .k = depth,
                         .a = {dy},
                         .a_rows = phase.sources.data() + first,
                         .a_columns = phase.reach.data(),
                         .b = packed_panels(depth, conv_.channels, work.packed + phase.packed_at),
                         .c = work.dx + pass.image * conv_.input_size(),
                         .c_rows = phase.targets.data() + first,
                         .prefetcher = work.ahead},
                        phase.thin);
    }
  }

  ConvJob job_;
  Sliding conv_;
  int64_t pass_images_;
  Frame x_frame_{};
  Frame dy_frame_{};
  Offsets origins_;  // Where each output pixel's patch starts in the padded input.
  Offsets patch_;    // From an origin, for each tap and channel.
  std::optional<ThinProduct> thin_;
  std::vector<InputPhase> phases_;
};

}  // namespace

ConvKernelPtr make_direct_conv(const ConvJob& job) { return std::make_shared<DirectConv>(job); }

}  // namespace tahr::backend::cpu
