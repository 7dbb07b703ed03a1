#include "backend/cpu/conv/winograd/transforms.h"

#include <cmath>
#include <numbers>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/conv/winograd/transforms.cc"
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
    r[0] = minus(d[0] + d[4], 2.5F, d[2]);
    r[5] = minus(d[1] + d[5], 2.5F, d[3]);
    const Vec near_even = minus(d[4], 2, d[2]);
    const Vec near_odd = minus(d[3], 2, d[1]);
    const Vec far_even = minus(d[4], 0.5F, d[2]);
    const Vec far_odd = minus(d[3], 0.5F, d[1]);
    r[1] = plus(near_even, kNear, near_odd);
    r[2] = minus(near_even, kNear, near_odd);
    r[3] = plus(far_even, kFar, far_odd);
    r[4] = minus(far_even, kFar, far_odd);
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

// The points that a piece has, of the 6 by 6. Those of the middle four lines are always there.
template <bool kAll>
struct Points {
  explicit Points(const Piece& piece)
      : top(piece.y.first_point() == 0),
        bottom(piece.y.end_point() == kWinogradSide),
        left(piece.x.first_point() == 0),
        right(piece.x.end_point() == kWinogradSide) {}

  HWY_INLINE bool has_row(int i) const { return kAll || (i == 0 ? top : i != 5 || bottom); }
  HWY_INLINE bool has_column(int j) const { return kAll || (j == 0 ? left : j != 5 || right); }

  bool top, bottom, left, right;
};

template <typename Function>
HWY_INLINE void with_points(const Piece& piece, const Function& function) {
  piece.points() == kWinogradPoints ? function(Points<true>(piece))
                                    : function(Points<false>(piece));
}

// Reads, or writes, a square's rows in planes that are `step` apart. A point that is missing has
// a plane all the same, unless they are packed.
template <bool kPacked, typename Points>
HWY_INLINE auto row_reader(const Points& points, const float*& from, int64_t step) {
  return [&from, points, step](int i, Vec* values) HWY_ATTR {
    TAHR_UNROLL
    for (int j = 0; j < kWinogradSide; ++j) {
      const bool is_there = points.has_row(i) && points.has_column(j);
      values[j] = is_there ? load(from) : zero();
      if (is_there || !kPacked) from += step;
    }
  };
}

template <bool kPacked, typename Points>
HWY_INLINE auto row_writer(const Points& points, float*& to, int64_t step) {
  return [&to, points, step](int i, const Vec* values) HWY_ATTR {
    TAHR_UNROLL
    for (int j = 0; j < kWinogradSide; ++j) {
      const bool is_there = points.has_row(i) && points.has_column(j);
      if (is_there) store(values[j], to);
      if (is_there || !kPacked) to += step;
    }
  };
}

// A tile's square of pixels, for one vector of channels. Those of column j are at
// rows[i] + at + j * pitch.
template <int kSide, typename Float>
struct Square {
  Float* rows[kSide];
  int64_t pitch;
  int64_t at;
  unsigned columns;

  HWY_INLINE bool has(int column) const { return (columns >> column & 1) != 0; }
};

// Calls `visit(square, offset in the planes, channel, count of channels)` for each vector of each
// tile of a run. Rows beyond the image are `outside`.
template <int kSide, bool kExact, typename Float, typename Visit>
HWY_INLINE void for_each_square(const TileRun& run, Float* images, Float* outside,
                                const Visit& visit) {
  const SquareAxis& y = run.squares->y;
  const SquareAxis& x = run.squares->x;
  const int64_t channels = run.squares->channels;
  const int64_t across = std::ssize(x.inside);
  const int64_t down = std::ssize(y.inside);
  const int64_t line = x.length * channels;
  int64_t column = run.first % across;
  int64_t row = run.first / across % down;
  images += run.first / across / down * y.length * line;
  for (int64_t tile = 0; tile < run.count; column = 0) {
    Square<kSide, Float> square = {.pitch = x.stride * channels};
    TAHR_UNROLL
    for (int i = 0; i < kSide; ++i) {
      const bool inside = (y.inside[row] >> i & 1) != 0;
      square.rows[i] = inside ? images + (y.origin + (4 * row + i) * y.stride) * line : outside;
    }
    const std::span columns(&x.inside[column], std::min(across - column, run.count - tile));
    const int64_t left = (x.origin + 4 * column * x.stride) * channels;
    const auto visit_row = [&](int64_t c, auto count) HWY_ATTR {
      int64_t at = TilePlanes::at(tile, c);
      square.at = left + c;
      for (const uint8_t inside : columns) {
        square.columns = inside;
        visit(square, at, c, count);
        square.at += 4 * square.pitch;
        at += TilePlanes::kBlockColumns;
      }
    };
    int64_t c = 0;
    for (; c + (kExact ? kLanes : 1) <= channels; c += kLanes) visit_row(c, WholeVector());
    if (kExact && c < channels) visit_row(c, channels - c);
    tile += std::ssize(columns);
    if (++row < down) continue;
    row = 0;
    images += y.length * line;
  }
}

template <typename Transform>
HWY_INLINE void to_points(const TileRun& run, const float* images, float* points) {
  constexpr int kSide = Transform::kIn;
  with_points(run.squares->piece, [&](auto used) HWY_ATTR {
    const auto visit = [=](const auto& square, int64_t at, int64_t /*c*/, auto /*count*/) HWY_ATTR {
      int64_t pixel = square.at;
      const auto read_column = [&](int j, Vec* values) HWY_ATTR {
        const bool inside = square.has(j);
        TAHR_UNROLL
        for (int i = 0; i < kSide; ++i) {
          values[i] = HWY_LIKELY(inside) ? load(square.rows[i] + pixel) : zero();
        }
        pixel += square.pitch;
      };
      float* to = points + at;
      transform_square<Transform>(read_column, row_writer<false>(used, to, TilePlanes::kPlane));
    };
    for_each_square<kSide, false>(run, images, run.zeros, visit);
  });
}

// `finish(v, c, pixel)` gives what to store at `pixel`, which is channel c.
template <typename Transform, typename Points, typename Finish>
HWY_INLINE void from_points(const TileRun& run, const Points& used, const float* points,
                            float* images, Finish finish) {
  constexpr int kSide = Transform::kOut;
  const auto visit = [=](const auto& square, int64_t at, int64_t c, auto count) HWY_ATTR {
    int64_t column = square.at;
    const auto write_column = [&](int j, const Vec* values) HWY_ATTR {
      if (HWY_LIKELY(square.has(j))) {
        // Rows often lie a multiple of 4 kB apart, where a load would wait for the store before.
        Vec results[kSide];
        TAHR_UNROLL
        for (int i = 0; i < kSide; ++i) results[i] = finish(values[i], c, square.rows[i] + column);
        TAHR_UNROLL
        for (int i = 0; i < kSide; ++i) store(results[i], square.rows[i] + column, count);
      }
      column += square.pitch;
    };
    const float* from = points + at;
    transform_square<Transform>(row_reader<false>(used, from, TilePlanes::kPlane), write_column);
  };
  for_each_square<kSide, true>(run, images, run.spare, visit);
}

}  // namespace

HWY_FLATTEN void transform_input(const TileRun& run, const float* x, float* points) {
  to_points<InputTransform>(run, x, points);
}

HWY_FLATTEN void transform_output_gradient(const TileRun& run, const float* dy, float* points) {
  to_points<OutputGradientTransform>(run, dy, points);
}

HWY_FLATTEN void transform_output(const TileRun& run, const float* points, const float* bias,
                                  bool relu, float* y) {
  if (bias == nullptr && !relu && run.squares->piece.points() == kWinogradPoints) {
    return from_points<OutputTransform>(run, Points<true>({}), points, y,
                                        [](Vec v, int64_t, const float*) HWY_ATTR { return v; });
  }
  const float* shift = bias != nullptr ? bias : run.zeros;
  const float least = relu ? 0 : -INFINITY;
  from_points<OutputTransform>(run, Points<false>(run.squares->piece), points, y,
                               [=](Vec v, int64_t c, const float* /*pixel*/) HWY_ATTR {
                                 return at_least(v + load(shift + c), splat(least));
                               });
}

HWY_FLATTEN void transform_input_gradient(const TileRun& run, const float* points, float* dx) {
  with_points(run.squares->piece, [&](auto used) HWY_ATTR {
    from_points<InputGradientTransform>(run, used, points, dx,
                                        [](Vec v, int64_t /*c*/, const float* pixel)
                                            HWY_ATTR { return v + load(pixel); });
  });
}

HWY_FLATTEN void transform_filter(const FilterPanel<const float>& given, float* points,
                                  int64_t plane) {
  const FilterPanel<const float> panel = given;  // A copy that the stores cannot alias.
  const Points<false> used(panel.piece);
  for (int64_t row = 0; row < panel.rows; ++row) {
    for (int64_t c = 0; c < panel.columns; c += kLanes) {
      const auto read_column = [&](int j, Vec* values) HWY_ATTR {
        TAHR_UNROLL
        for (int i = 0; i < 3; ++i) {
          const float* tap = panel.taps[3 * i + j];
          values[i] = tap != nullptr ? load(tap + row * panel.stride + c) : zero();
        }
      };
      float* to = points + row * round_up(panel.columns, kLanes) + c;
      transform_square<FilterTransform>(read_column, row_writer<true>(used, to, plane));
    }
  }
}

HWY_FLATTEN void transform_filter_gradient(const float* points, int64_t plane,
                                           const FilterPanel<float>& given) {
  const FilterPanel<float> panel = given;
  const Points<false> used(panel.piece);
  for (int64_t row = 0; row < panel.rows; ++row) {
    for (int64_t c = 0; c < panel.columns; c += kLanes) {
      const auto write_column = [&](int j, const Vec* values) HWY_ATTR {
        TAHR_UNROLL
        for (int i = 0; i < 3; ++i) {
          float* tap = panel.taps[3 * i + j];
          if (tap != nullptr) store(values[i], tap + row * panel.stride + c, panel.columns - c);
        }
      };
      const float* from = points + row * round_up(panel.columns, kLanes) + c;
      transform_square<FilterGradientTransform>(row_reader<true>(used, from, plane), write_column);
    }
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

namespace {

void find_lines_inside(SquareAxis& axis, int64_t outputs, int first_line, int end_line) {
  axis.inside.resize(ceil_div(outputs, 4));
  for (int64_t tile = 0; tile < std::ssize(axis.inside); ++tile) {
    for (int i = first_line; i < end_line; ++i) {
      const int64_t at = axis.origin + (4 * tile + i) * axis.stride;
      if (at >= 0 && at < axis.length) axis.inside[tile] |= 1U << i;
    }
  }
}

}  // namespace

SquareAxis::SquareAxis(const SlidingAxis& axis) : length(axis.output) {
  find_lines_inside(*this, axis.output, 0, 4);
}

SquareAxis::SquareAxis(const SlidingAxis& axis, const AxisPiece& piece)
    : length(axis.input),
      origin(piece.first_tap - axis.before - piece.first_point() * axis.stride),
      stride(axis.stride) {
  find_lines_inside(*this, axis.output, piece.first_point(), piece.end_point());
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

void transform_filter(const FilterPanel<const float>& panel, float* points, int64_t plane) {
  HWY_DYNAMIC_DISPATCH(transform_filter)(panel, points, plane);
}

void transform_filter_gradient(const float* points, int64_t plane,
                               const FilterPanel<float>& panel) {
  HWY_DYNAMIC_DISPATCH(transform_filter_gradient)(points, plane, panel);
}

}  // namespace tahr::backend::cpu
#endif
