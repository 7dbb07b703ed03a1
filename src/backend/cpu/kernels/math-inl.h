// Elementary functions of vectors, within a few units in the last place, and right for NaN and
// infinity, which Highway's own leave undefined.

#if defined(TAHR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAHR_MATH_INL_H
#undef TAHR_MATH_INL_H
#else
#define TAHR_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "backend/cpu/kernels/simd-inl.h"
#include "core/random.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Coefficients run from the constant term up.
template <typename... Higher>
HWY_INLINE Vec polynomial(Vec x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

HWY_INLINE Vec exp(Vec x) {
  constexpr float kLn2High = 0.693359375F;  // Few bits, so that its products are exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  x = clamp(x, -104, 89);
  const auto n = hn::NearestInt(x * splat(std::numbers::log2e_v<float>));
  const Vec whole = hn::ConvertTo(Floats(), n);
  const Vec r = hn::NegMulAdd(whole, splat(kLn2Low), hn::NegMulAdd(whole, splat(kLn2High), x));
  const Vec series =
      polynomial(r, 1.F, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  // 2^n in two factors, which overflow and underflow where the result does.
  const auto half = hn::BitCast(Bits(), hn::ShiftRight<1>(n));
  const auto bias = hn::Set(Bits(), 127);
  return series * hn::BitCast(Floats(), hn::ShiftLeft<23>(half + bias)) *
         hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Bits(), n) - half + bias));
}

/// A quicker exp() for x up to 0, as in a softmax. What would be denormal is zero.
HWY_INLINE Vec exp_of_negative(Vec x) {
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec t = at_least(x * splat(std::numbers::log2e_v<float>), splat(-127));
  const Vec rounded = t + rounder;
  const Vec series = polynomial(t - (rounded - rounder), 1.F, 0.693146978F, 0.240222421F,
                                0.0555073375F, 0.00967151286F, 0.00132647271F);
  return series * hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Bits(), rounded)));
}

/// random_uniform of core/random.h, after the keys of its stream are derived. `counters` are the
/// indices plus the first key.
HWY_INLINE Vec uniform(hn::Vec<Bits> counters, uint32_t second_key) {
  auto x = hn::Xor(counters, hn::ShiftRight<16>(counters)) * hn::Set(Bits(), kBitsMultiplier1);
  x = hn::Xor(x, hn::Set(Bits(), second_key));
  x = hn::Xor(x, hn::ShiftRight<15>(x)) * hn::Set(Bits(), kBitsMultiplier2);
  x = hn::Xor(x, hn::ShiftRight<16>(x));
  return hn::ConvertTo(Floats(), hn::BitCast(Ints(), hn::ShiftRight<8>(x))) * splat(0x1p-24F);
}

HWY_INLINE Vec log(Vec x) {
  const Mask ordinary = hn::And(hn::Gt(x, zero()), hn::Lt(x, splat(kInfinity)));
  // The square root is NaN or infinite exactly where the logarithm is, but for zero.
  const Vec special = hn::IfThenElse(hn::Eq(x, zero()), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(ordinary, hn::Log(Floats(), hn::IfThenElse(ordinary, x, splat(1))),
                        special);
}

HWY_INLINE Vec log1p(Vec x) {
  const Vec rounded = x + splat(1);
  const Vec lost = (x - (rounded - splat(1))) / rounded;
  return log(rounded) + hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(1)), lost);
}

/// A minimax rational function on [-8, 8], past which tanh is within 3e-7 of 1. It takes several
/// vectors in step, because one alone is a long chain of dependent operations.
template <int kCount>
HWY_INLINE void tanh_each(Vec* x) {
  constexpr float kAbove[] = {1.43330325e-8F, 2.12993909e-5F, 3.53707885e-3F, 0.134158596F, 1};
  constexpr float kBelow[] = {8.17189175e-7F, 3.35377292e-4F, 2.6034493e-2F, 0.467491865F, 1};
  Vec squares[kCount];
  Vec sums[kCount];
  const auto evaluate = [&](const float* coefficients) HWY_ATTR {
    TAHR_UNROLL
    for (int i = 0; i < 5 * kCount; ++i) {
      const Vec term = splat(coefficients[i / kCount]);
      Vec& sum = sums[i % kCount];
      sum = i < kCount ? term : hn::MulAdd(sum, squares[i % kCount], term);
    }
  };
  TAHR_UNROLL
  for (int i = 0; i < kCount; ++i) {
    x[i] = clamp(x[i], -8, 8);
    squares[i] = x[i] * x[i];
  }
  evaluate(kAbove);
  TAHR_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] = x[i] * sums[i];
  evaluate(kBelow);
  TAHR_UNROLL
  for (int i = 0; i < kCount; ++i) x[i] = x[i] / sums[i];
}

HWY_INLINE Vec tanh(Vec x) {
  tanh_each<1>(&x);
  return x;
}

HWY_INLINE Vec sigmoid(Vec x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

/// The sine or cosine. The C library takes the angles that are too large for Highway.
HWY_INLINE Vec sinusoid(Vec x, bool is_cosine) {
  constexpr float kLargestAngle = 39000;
  const Mask ordinary = hn::Le(hn::Abs(x), splat(kLargestAngle));
  const Vec small = hn::IfThenElseZero(ordinary, x);
  const Vec y = is_cosine ? hn::Cos(Floats(), small) : hn::Sin(Floats(), small);
  if (hn::AllTrue(Floats(), ordinary)) return y;
  HWY_ALIGN float each[kLanes];
  store(x, each);
  for (float& value : each) value = is_cosine ? std::cos(value) : std::sin(value);
  return hn::IfThenElse(ordinary, y, load(each));
}

HWY_INLINE Vec atan(Vec x) {
  return hn::IfThenElse(hn::Eq(x, x), hn::Atan(Floats(), clamp(x, -1e18F, 1e18F)), x);
}

/// Taylor's series near zero, and formula 7.1.26 of Abramowitz and Stegun beyond.
HWY_INLINE Vec erf(Vec x) {
  const Vec s = x * x;
  const Vec near = x * splat(2 * std::numbers::inv_sqrtpi_v<float>) *
                   polynomial(s, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320);
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1));
  const Vec tail =
      t * polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  const Vec far = hn::CopySign(hn::NegMulAdd(tail, exp(hn::Neg(s)), splat(1)), x);
  return hn::IfThenElse(hn::Lt(s, splat(0.25F)), near, far);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
