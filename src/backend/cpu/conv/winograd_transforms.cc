#include "backend/cpu/conv/winograd_transforms.h"

#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr float kFar = std::numbers::sqrt2_v<float>;
constexpr float kNear = kFar / 2;

HWY_INLINE Vec plus(Vec x, float factor, Vec y) { return hn::MulAdd(splat(factor), y, x); }
HWY_INLINE Vec minus(Vec x, float factor, Vec y) { return hn::NegMulAdd(splat(factor), y, x); }

// Each of these applies one matrix to a column.

struct InputTransform {
  static constexpr int kIn = 6, kOut = 6;
  static HWY_INLINE void apply(const Vec* d, Vec* r) {
    const Vec near_even = minus(d[4], 2, d[2]);
    const Vec near_odd = minus(d[3], 2, d[1]);
    const Vec far_even = minus(d[4], 0.5F, d[2]);
    const Vec far_odd = minus(d[3], 0.5F, d[1]);
    r[0] = minus(d[0] + d[4], 2.5F, d[2]);
    r[1] = plus(near_even, kNear, near_odd);
    r[2] = minus(near_even, kNear, near_odd);
    r[3] = plus(far_even, kFar, far_odd);
    r[4] = minus(far_even, kFar, far_odd);
    r[5] = minus(d[1] + d[5], 2.5F, d[3]);
  }
};

struct InputGradientTransform {
  static constexpr int kIn = 6, kOut = 6;
  static HWY_INLINE void apply(const Vec* r, Vec* d) {
    const Vec near_sum = r[1] + r[2];
    const Vec near_gap = r[1] - r[2];
    const Vec far_sum = r[3] + r[4];
    const Vec far_gap = r[3] - r[4];
    d[0] = r[0];
    d[1] = minus(minus(r[5], kFar, near_gap), kNear, far_gap);
    d[2] = minus(minus(splat(-2.5F) * r[0], 2, near_sum), 0.5F, far_sum);
    d[3] = plus(plus(splat(-2.5F) * r[5], kNear, near_gap), kFar, far_gap);
    d[4] = r[0] + near_sum + far_sum;
    d[5] = r[5];
  }
};

struct OutputTransform {
  static constexpr int kIn = 6, kOut = 4;
  static HWY_INLINE void apply(const Vec* m, Vec* y) {
    const Vec near_sum = m[1] + m[2];
    const Vec near_gap = (m[1] - m[2]) * splat(kNear);
    const Vec far_sum = m[3] + m[4];
    const Vec far_gap = (m[3] - m[4]) * splat(kFar);
    y[0] = m[0] + near_sum + far_sum;
    y[1] = near_gap + far_gap;
    y[2] = plus(far_sum + far_sum, 0.5F, near_sum);
    y[3] = plus(plus(m[5], 0.5F, near_gap), 2, far_gap);
  }
};

struct OutputGradientTransform {
  static constexpr int kIn = 4, kOut = 6;
  static HWY_INLINE void apply(const Vec* y, Vec* m) {
    const Vec near_even = plus(y[0], 0.5F, y[2]);
    const Vec near_odd = plus(y[1], 0.5F, y[3]);
    const Vec far_even = plus(y[0], 2, y[2]);
    const Vec far_odd = plus(y[1], 2, y[3]);
    m[0] = y[0];
    m[1] = plus(near_even, kNear, near_odd);
    m[2] = minus(near_even, kNear, near_odd);
    m[3] = plus(far_even, kFar, far_odd);
    m[4] = minus(far_even, kFar, far_odd);
    m[5] = y[3];
  }
};

// For a point p, the inverse of the product of its distances to the other finite points.
constexpr float kNearWeight = -2.F / 3;
constexpr float kFarWeight = 1.F / 6;

struct FilterTransform {
  static constexpr int kIn = 3, kOut = 6;
  static HWY_INLINE void apply(const Vec* g, Vec* u) {
    const Vec near_even = plus(g[0], 0.5F, g[2]) * splat(kNearWeight);
    const Vec far_even = plus(g[0], 2, g[2]) * splat(kFarWeight);
    u[0] = g[0];
    u[1] = plus(near_even, kNear * kNearWeight, g[1]);
    u[2] = minus(near_even, kNear * kNearWeight, g[1]);
    u[3] = plus(far_even, kFar * kFarWeight, g[1]);
    u[4] = minus(far_even, kFar * kFarWeight, g[1]);
    u[5] = g[2];
  }
};

struct FilterGradientTransform {
  static constexpr int kIn = 6, kOut = 3;
  static HWY_INLINE void apply(const Vec* u, Vec* g) {
    const Vec near_sum = (u[1] + u[2]) * splat(kNearWeight);
    const Vec far_sum = (u[3] + u[4]) * splat(kFarWeight);
    g[0] = u[0] + near_sum + far_sum;
    g[1] = plus((u[1] - u[2]) * splat(kNear * kNearWeight), kFar * kFarWeight, u[3] - u[4]);
    g[2] = plus(plus(u[5], 0.5F, near_sum), 2, far_sum);
  }
};

// Applies a transform to each line that `read(line, values)` gives, then across the results, to
// give the lines for `write(line, values)`.
template <typename Transform, typename Read, typename Write>
HWY_INLINE void transform_square(const Read& read, const Write& write) {
  Vec half[Transform::kOut][Transform::kIn];
  Vec in[Transform::kIn];
  Vec out[Transform::kOut];
  TAHR_UNROLL
  for (int j = 0; j < Transform::kIn; ++j) {
    read(j, in);
    Transform::apply(in, out);
    TAHR_UNROLL
    for (int i = 0; i < Transform::kOut; ++i) half[i][j] = out[i];
  }
  TAHR_UNROLL
  for (int i = 0; i < Transform::kOut; ++i) {
    Transform::apply(half[i], out);
    write(i, out);
  }
}

// Reads, or writes, a square's rows from arrays that are `step` apart.
template <int kSide>
HWY_INLINE auto row_reader(const float*& from, int64_t step) {
  return [&from, step](int /*row*/, Vec* values) HWY_ATTR {
    TAHR_UNROLL
    for (int j = 0; j < kSide; ++j, from += step) values[j] = load(from);
  };
}

template <int kSide>
HWY_INLINE auto row_writer(float*& to, int64_t step) {
  return [&to, step](int /*row*/, const Vec* values) HWY_ATTR {
    TAHR_UNROLL
    for (int j = 0; j < kSide; ++j, to += step) store(values[j], to);
  };
}

// A tile's square of pixels. Those of column j start at rows[i] + j * channels.
template <int kSide, typename Float>
struct Square {
  Float* rows[kSide];
  int64_t first_column;  // The columns inside the image.
  int64_t end_column;

  HWY_INLINE bool has(int column) const { return column >= first_column && column < end_column; }
};

// Calls `visit(tile, square)` for each tile of a run. Rows beyond the image are `outside`.
template <int kSide, typename Float, typename Visit>
HWY_INLINE void for_each_square(const TileRun& run, Float* images, Float* outside,
                                const Visit& visit) {
  constexpr bool kIsInput = kSide == 6;
  const Sliding conv = run.conv;
  const int64_t height = kIsInput ? conv.y.input : conv.y.output;
  const int64_t width = kIsInput ? conv.x.input : conv.x.output;
  const int64_t channels = kIsInput ? conv.channels : conv.filters;
  const int64_t across = ceil_div(conv.x.output, 4);
  const int64_t down = ceil_div(conv.y.output, 4);
  int64_t column = run.first % across;
  int64_t row = run.first / across % down;
  images += run.first / across / down * height * width * channels;
  for (int64_t tile = 0, count = run.count; tile < count; ++tile) {
    const int64_t top = 4 * row - (kIsInput ? conv.y.before : 0);
    const int64_t left = 4 * column - (kIsInput ? conv.x.before : 0);
    Square<kSide, Float> square = {.first_column = -left, .end_column = width - left};
    TAHR_UNROLL
    for (int i = 0; i < kSide; ++i) {
      const bool inside = top + i >= 0 && top + i < height;
      square.rows[i] = inside ? images + ((top + i) * width + left) * channels : outside;
    }
    visit(tile, square);
    if (++column < across) continue;
    column = 0;
    if (++row < down) continue;
    row = 0;
    images += height * width * channels;
  }
}

template <typename Transform>
HWY_INLINE void to_points(const TileRun& run, const float* images, int64_t channels,
                          float* points) {
  constexpr int kSide = Transform::kIn;
  const int64_t step = point_stride(channels);
  const int64_t stride = tile_stride(channels);
  for_each_square<kSide>(run, images, run.zeros, [=](int64_t tile, auto square) HWY_ATTR {
    for (int64_t c = 0; c < channels; c += kLanes) {
      const auto read_column = [&](int j, Vec* values) HWY_ATTR {
        const bool inside = square.has(j);
        TAHR_UNROLL
        for (int i = 0; i < kSide; ++i) {
          values[i] = HWY_LIKELY(inside) ? load(square.rows[i] + (j * channels + c)) : zero();
        }
      };
      float* to = points + tile * stride + c;
      transform_square<Transform>(read_column, row_writer<6>(to, step));
    }
  });
}

// `finish(v, c, pixel)` gives what to store at `pixel`, which is channel c.
template <typename Transform, typename Finish>
HWY_INLINE void from_points(const TileRun& run, const float* points, int64_t channels,
                            float* images, Finish finish) {
  constexpr int kSide = Transform::kOut;
  const int64_t step = point_stride(channels);
  const int64_t stride = tile_stride(channels);
  for_each_square<kSide>(run, images, run.spare, [=](int64_t tile, auto square) HWY_ATTR {
    const auto transform = [&](int64_t c, auto count) HWY_ATTR {
      const auto write_column = [&](int j, const Vec* values) HWY_ATTR {
        if (HWY_UNLIKELY(!square.has(j))) return;
        TAHR_UNROLL
        for (int i = 0; i < kSide; ++i) {
          float* pixel = square.rows[i] + (j * channels + c);
          store(finish(values[i], c, pixel), pixel, count);
        }
      };
      const float* from = points + tile * stride + c;
      transform_square<Transform>(row_reader<6>(from, step), write_column);
    };
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) transform(c, WholeVector());
    if (c < channels) transform(c, channels - c);
  });
}

}  // namespace

HWY_FLATTEN void transform_input(const TileRun& run, const float* x, float* points) {
  to_points<InputTransform>(run, x, run.conv.channels, points);
}

HWY_FLATTEN void transform_output_gradient(const TileRun& run, const float* dy, float* points) {
  to_points<OutputGradientTransform>(run, dy, run.conv.filters, points);
}

HWY_FLATTEN void transform_output(const TileRun& run, const float* points, const float* bias,
                                  bool relu, float* y) {
  const float* shift = bias != nullptr ? bias : run.zeros;
  const float least = relu ? 0 : -INFINITY;
  from_points<OutputTransform>(run, points, run.conv.filters, y,
                               [=](Vec v, int64_t c, const float* /*pixel*/) HWY_ATTR {
                                 return at_least(v + load(shift + c), splat(least));
                               });
}

HWY_FLATTEN void transform_input_gradient(const TileRun& run, const float* points, float* dx) {
  from_points<InputGradientTransform>(run, points, run.conv.channels, dx,
                                      [](Vec v, int64_t /*c*/, const float* pixel)
                                          HWY_ATTR { return v + load(pixel); });
}

HWY_FLATTEN void transform_filter(const float* taps, int64_t count, float* points, int64_t stride) {
  for (int64_t e = 0; e < count; e += kLanes) {
    const auto read_column = [&](int j, Vec* values) HWY_ATTR {
      TAHR_UNROLL
      for (int i = 0; i < 3; ++i) values[i] = load(taps + (3 * i + j) * count + e);
    };
    float* to = points + e;
    transform_square<FilterTransform>(read_column, row_writer<6>(to, stride));
  }
}

HWY_FLATTEN void transform_filter_gradient(const float* points, int64_t stride, int64_t count,
                                           float* taps) {
  for (int64_t e = 0; e < count; e += kLanes) {
    const auto write_column = [&](int j, const Vec* values) HWY_ATTR {
      TAHR_UNROLL
      for (int i = 0; i < 3; ++i) store(values[i], taps + (3 * i + j) * count + e, count - e);
    };
    const float* from = points + e;
    transform_square<FilterGradientTransform>(row_reader<6>(from, stride), write_column);
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(transform_input);
HWY_EXPORT(transform_output);
HWY_EXPORT(transform_output_gradient);
HWY_EXPORT(transform_input_gradient);
HWY_EXPORT(transform_filter);
HWY_EXPORT(transform_filter_gradient);

int64_t point_stride(int64_t channels) { return round_up(channels, current_isa().lanes); }

// The extra cache line keeps one point of successive tiles out of the same cache set.
int64_t tile_stride(int64_t channels) {
  return kWinogradPoints * point_stride(channels) + kMostLanes;
}

void transform_input(const TileRun& run, const float* x, float* points) {
  HWY_DYNAMIC_DISPATCH(transform_input)(run, x, points);
}

void transform_output(const TileRun& run, const float* points, const float* bias, bool relu,
                      float* y) {
  HWY_DYNAMIC_DISPATCH(transform_output)(run, points, bias, relu, y);
}

void transform_output_gradient(const TileRun& run, const float* dy, float* points) {
  HWY_DYNAMIC_DISPATCH(transform_output_gradient)(run, dy, points);
}

void transform_input_gradient(const TileRun& run, const float* points, float* dx) {
  HWY_DYNAMIC_DISPATCH(transform_input_gradient)(run, points, dx);
}

void transform_filter(const float* taps, int64_t count, float* points, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(transform_filter)(taps, count, points, stride);
}

void transform_filter_gradient(const float* points, int64_t stride, int64_t count, float* taps) {
  HWY_DYNAMIC_DISPATCH(transform_filter_gradient)(points, stride, count, taps);
}

}  // namespace tahr::backend::cpu
#endif
