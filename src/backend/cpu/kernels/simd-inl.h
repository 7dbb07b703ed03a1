// The vector type and helpers of every kernel. Compiled once for each instruction set.
//
// A kernel may read up to kReadableSlack bytes past any operand, and ignores what it finds there.
// It never writes past one.

#if defined(TAHR_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAHR_SIMD_INL_H
#undef TAHR_SIMD_INL_H
#else
#define TAHR_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backend/cpu/kernels/isa.h"

// An array of vectors stays in registers only if every loop over it is unrolled whole.
#undef TAHR_UNROLL
#define TAHR_UNROLL _Pragma("GCC unroll 36")

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Bits = hn::RebindToUnsigned<Floats>;
using Vec = hn::Vec<Floats>;
using Mask = hn::Mask<Floats>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;
inline constexpr int kPanelVectors = kRegisters / 8;
static_assert(kLanes <= kMostLanes);

HWY_INLINE Vec zero() { return hn::Zero(Floats()); }
HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vec v, float* to) { hn::StoreU(v, Floats(), to); }
HWY_INLINE float sum_of(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

/// The first `count` lanes; all of them if `count` is more.
HWY_INLINE Mask first(int64_t count) {
  return hn::FirstN(Floats(), static_cast<size_t>(count < kLanes ? count : kLanes));
}

/// Stands in for a count of floats where it is known, when compiling, to fill a vector.
using WholeVector = std::integral_constant<int64_t, kLanes>;

/// Zero in the lanes from `count` on.
HWY_INLINE Vec load(const float* from, int64_t count) {
  return count >= kLanes ? load(from) : hn::IfThenElseZero(first(count), load(from));
}

/// Leaves the floats from `count` on untouched: another thread may own them.
HWY_INLINE void store(Vec v, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store(v, to);
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(v, first(count), Floats(), to);
#elif HWY_TARGET == HWY_AVX2  // Its masked store takes some twenty cycles on AMD's processors.
  const hn::Half<Floats> four;
  auto rest = hn::LowerHalf(four, v);
  if (count >= 4) {
    hn::StoreU(rest, four, to);
    rest = hn::UpperHalf(four, v);
    to += 4;
  }
  if ((count & 2) != 0) {
    hn::StoreU(hn::LowerHalf(rest), hn::Half<decltype(four)>(), to);
    rest = hn::ShiftRightLanes<2>(four, rest);
    to += 2;
  }
  if ((count & 1) != 0)
    hn::StoreU(hn::LowerHalf(hn::LowerHalf(rest)), hn::FixedTag<float, 1>(), to);
#else
  float lanes[kLanes];
  store(v, lanes);
  int64_t done = 0;
  TAHR_UNROLL
  for (int64_t piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to + done, lanes + done, piece * sizeof(float));
    done += piece;
  }
#endif
}

HWY_INLINE void copy(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(from + i), to + i);
  if (i < count) store(load(from + i), to + i, count - i);
}

HWY_INLINE void add_to(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(from + i) + load(to + i), to + i);
  if (i < count) store(load(from + i) + load(to + i), to + i, count - i);
}

/// Asks for the cache line of base[offset], which need not exist.
HWY_INLINE void prefetch(const float* base, int64_t offset = 0) {
  __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<intptr_t>(base) + offset * 4));
}

/// Bit i is lane i.
HWY_INLINE unsigned bits_of(Mask mask) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(Floats(), mask, bytes);
  return kLanes > 8 ? bytes[0] | unsigned{bytes[1]} << 8 : bytes[0];
}

HWY_INLINE Mask is_nonzero(Vec v) { return hn::Not(hn::Eq(v, zero())); }  // True for NaN.

// These keep a NaN in `x`. x86's instructions do so by themselves; Arm's drop it.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::Max(low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::Min(high, x); }
#else
HWY_INLINE Vec at_least(Vec x, Vec low) { return hn::IfThenElse(hn::Lt(x, low), low, x); }
HWY_INLINE Vec at_most(Vec x, Vec high) { return hn::IfThenElse(hn::Gt(x, high), high, x); }
#endif

HWY_INLINE Vec clamp(Vec x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

// These keep a NaN in either operand.
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
