#include "backend/cpu/kernels/reduce.h"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/reduce.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

struct Adding {
  static constexpr float kNeutral = 0;
  HWY_INLINE Vec operator()(Vec total, Vec x) const { return total + x; }
};

struct Maximizing {
  static constexpr float kNeutral = -kInfinity;
  HWY_INLINE Vec operator()(Vec total, Vec x) const { return maximum(total, x); }
};

struct AddingSquares {
  static constexpr float kNeutral = 0;
  HWY_INLINE Vec operator()(Vec total, Vec x) const {
    return hn::MulAdd(x - centre, x - centre, total);
  }
  Vec centre;
};

// Folds `count` vectors, `stride` apart, in four chains that `merge` joins.
template <typename Fold, typename Merge = Fold>
HWY_INLINE Vec fold(const float* x, int64_t count, int64_t stride, const Fold& take = {},
                    const Merge& merge = {}) {
  Vec totals[4];
  TAHR_UNROLL
  for (Vec& total : totals) total = splat(Fold::kNeutral);
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    TAHR_UNROLL
    for (int t = 0; t < 4; ++t) totals[t] = take(totals[t], load(x + (i + t) * stride));
  }
  for (; i < count; ++i) totals[0] = take(totals[0], load(x + i * stride));
  return merge(merge(totals[0], totals[1]), merge(totals[2], totals[3]));
}

template <typename Fold>
HWY_INLINE Vec fold_row(const float* x, int64_t length) {
  const int64_t whole = length / kLanes;
  const Vec edge =
      hn::IfThenElse(first(length % kLanes), load(x + whole * kLanes), splat(Fold::kNeutral));
  return Fold()(fold<Fold>(x, whole, kLanes), edge);
}

HWY_INLINE float max_of_row(const float* x, int64_t length) {
  const Vec maxima = fold_row<Maximizing>(x, length);
  if (!hn::AllFalse(Floats(), hn::IsNaN(maxima))) return sum_of(maxima);
  return hn::GetLane(hn::MaxOfLanes(Floats(), maxima));
}

// Chan's formula: the moments of two groups, from each one's mean and squared deviations.
HWY_INLINE void merge_moments(float count, float other_count, Vec other_mean, Vec other_squares,
                              Vec& mean, Vec& squares) {
  const float share = other_count / (count + other_count);
  const Vec gap = other_mean - mean;
  mean = hn::MulAdd(gap, splat(share), mean);
  squares = hn::MulAdd(gap * splat(count * share), gap, squares + other_squares);
}

// Up to this many classes, each row gets a lane, as the few classes of a pixel would leave most
// lanes idle.
constexpr int64_t kFewClasses = 8;

void softmax_of_few(const float* x, int64_t rows, int64_t length, bool logarithm, float* y) {
  float columns[kFewClasses][kLanes] = {};
  for (int64_t row = 0; row < rows; row += kLanes, x += kLanes * length, y += kLanes * length) {
    const int64_t count = std::min(kLanes, rows - row);
    Vec top = splat(-kInfinity);
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t i = 0; i < count; ++i) columns[j][i] = x[i * length + j];
    }
    for (int64_t j = 0; j < length; ++j) top = maximum(top, load(columns[j]));
    Vec total = zero();
    for (int64_t j = 0; j < length; ++j) {
      const Vec power = exp(load(columns[j]) - top);
      total = total + power;
      store(logarithm ? load(columns[j]) - top : power, columns[j]);
    }
    const Vec adjust = logarithm ? log(total) : splat(1) / total;
    for (int64_t j = 0; j < length; ++j) {
      store(logarithm ? load(columns[j]) - adjust : load(columns[j]) * adjust, columns[j]);
      for (int64_t i = 0; i < count; ++i) y[i * length + j] = columns[j][i];
    }
  }
}

}  // namespace

void reduce(Reduction reduction, const float* x, int64_t outer, int64_t length, int64_t inner,
            float* y) {
  const bool adds = reduction == Reduction::Sum;
  if (adds && inner == 1 && length <= kFewClasses) {
    for (int64_t o = 0; o < outer; ++o, x += length) y[o] = std::accumulate(x, x + length, 0.F);
    return;
  }
  for (int64_t o = 0; o < outer; ++o, x += length * inner, y += inner) {
    if (inner == 1) {
      *y = adds ? sum_of(fold_row<Adding>(x, length)) : max_of_row(x, length);
      continue;
    }
    for (int64_t i = 0; i < inner; i += kLanes) {
      store(adds ? fold<Adding>(x + i, length, inner) : fold<Maximizing>(x + i, length, inner),
            y + i, inner - i);
    }
  }
}

void sum_parts(const float* x, int64_t parts, int64_t stride, int64_t count, float* y) {
  constexpr int64_t kRun = 2048;  // The floats of y that stay in L1 while the parts stream by.
  for (int64_t i = 0; i < count; i += kRun) {
    const int64_t length = std::min(kRun, count - i);
    copy(x + i, length, y + i);
    for (int64_t part = 1; part < parts; ++part) add_to(x + part * stride + i, length, y + i);
  }
}

void accumulate(const float* x, int64_t count, float* y) { add_to(x, count, y); }

void rectify(float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes)
    store(at_least(load(x + i), zero()), x + i, count - i);
}

void softmax(const float* x, int64_t rows, int64_t length, bool logarithm, float* y) {
  if (length <= kFewClasses) return softmax_of_few(x, rows, length, logarithm, y);
  for (int64_t row = 0; row < rows; ++row, x += length, y += length) {
    const Vec top = splat(max_of_row(x, length));
    Vec totals = zero();
    for (int64_t i = 0; i < length; i += kLanes) {
      const Vec power = exp(load(x + i) - top);
      totals = totals + hn::IfThenElseZero(first(length - i), power);
      if (!logarithm) store(power, y + i, length - i);
    }
    const Vec total = splat(sum_of(totals));
    const Vec adjust = logarithm ? log(total) : splat(1) / total;
    for (int64_t i = 0; i < length; i += kLanes) {
      store(logarithm ? load(x + i) - top - adjust : load(y + i) * adjust, y + i, length - i);
    }
  }
}

void add_to_moments(const float* x, int64_t count, int64_t channels, float* moments) {
  float* means = moments + moments_offset(0, channels);
  float* deviations = moments + moments_offset(1, channels);
  // Groups that fit in L1 are read twice there, and once from farther away.
  const int64_t group = std::max<int64_t>(8, 4096 / channels);
  for (int64_t done = 0; done < count; done += group, x += group * channels) {
    const int64_t size = std::min(group, count - done);
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Vec centre = fold<Adding>(x + c, size, channels) / splat(size);
      const Vec spread = fold(x + c, size, channels, AddingSquares{centre}, Adding());
      Vec mean = load(means + c);
      Vec squares = load(deviations + c);
      merge_moments(moments[0], size, centre, spread, mean, squares);
      store(mean, means + c);
      store(squares, deviations + c);
    }
    moments[0] += size;
  }
}

void finish_moments(const float* moments, int64_t parts, int64_t channels, float* mean,
                    float* variance) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    float count = 0;
    Vec centre = zero();
    Vec squares = zero();
    for (int64_t p = 0; p < parts; ++p) {
      const float* part = moments + p * moments_offset(2, channels);
      if (part[0] == 0) continue;
      merge_moments(count, part[0], load(part + moments_offset(0, channels) + c),
                    load(part + moments_offset(1, channels) + c), centre, squares);
      count += part[0];
    }
    store(centre, mean + c, channels - c);
    store(squares / splat(count), variance + c, channels - c);
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(reduce);
HWY_EXPORT(sum_parts);
HWY_EXPORT(accumulate);
HWY_EXPORT(rectify);
HWY_EXPORT(softmax);
HWY_EXPORT(add_to_moments);
HWY_EXPORT(finish_moments);

void reduce(Reduction reduction, const float* x, int64_t outer, int64_t length, int64_t inner,
            float* y) {
  HWY_DYNAMIC_DISPATCH(reduce)(reduction, x, outer, length, inner, y);
}

void sum_parts(const float* x, int64_t parts, int64_t stride, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(sum_parts)(x, parts, stride, count, y);
}

void accumulate(const float* x, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(accumulate)(x, count, y);
}

void rectify(float* x, int64_t count) { HWY_DYNAMIC_DISPATCH(rectify)(x, count); }

void softmax(const float* x, int64_t rows, int64_t length, bool logarithm, float* y) {
  HWY_DYNAMIC_DISPATCH(softmax)(x, rows, length, logarithm, y);
}

void add_to_moments(const float* x, int64_t count, int64_t channels, float* moments) {
  HWY_DYNAMIC_DISPATCH(add_to_moments)(x, count, channels, moments);
}

void finish_moments(const float* moments, int64_t parts, int64_t channels, float* mean,
                    float* variance) {
  HWY_DYNAMIC_DISPATCH(finish_moments)(moments, parts, channels, mean, variance);
}

}  // namespace tahr::backend::cpu
#endif
