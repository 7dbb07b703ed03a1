// What the instructions of a chain compute. Compiled once for each instruction set.

#if defined(TAHR_OPERATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAHR_OPERATIONS_INL_H
#undef TAHR_OPERATIONS_INL_H
#else
#define TAHR_OPERATIONS_INL_H
#endif

#include "backend/cpu/chains/chain.h"
#include "backend/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {

HWY_INLINE Vec as_number(Mask mask) { return hn::IfThenElseZero(mask, splat(1)); }

HWY_INLINE Vec sign(Vec x) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), zero()), hn::CopySign(splat(1), x), x);
}

/// The accumulator after an instruction that only computes.
template <Chain::Code kCode>
HWY_INLINE Vec operate(Vec x, Vec a, Vec b) {
  using enum Chain::Code;
  if constexpr (kCode == Load) return a;
  if constexpr (kCode == Neg) return hn::Neg(x);
  if constexpr (kCode == Abs) return hn::Abs(x);
  if constexpr (kCode == Sign) return sign(x);
  if constexpr (kCode == Sqrt) return hn::Sqrt(x);
  if constexpr (kCode == Relu) return at_least(x, zero());
  if constexpr (kCode == Square) return x * x;
  if constexpr (kCode == Sigmoid) return sigmoid(x);
  if constexpr (kCode == Add) return x + a;
  if constexpr (kCode == Sub) return x - a;
  if constexpr (kCode == Mul) return x * a;
  if constexpr (kCode == Div) return x / a;
  if constexpr (kCode == Maximum) return maximum(x, a);
  if constexpr (kCode == Minimum) return minimum(x, a);
  if constexpr (kCode == Greater) return as_number(hn::Gt(x, a));
  if constexpr (kCode == GreaterEqual) return as_number(hn::Ge(x, a));
  if constexpr (kCode == Equal) return as_number(hn::Eq(x, a));
  if constexpr (kCode == SubFrom) return a - x;
  if constexpr (kCode == DivInto) return a / x;
  if constexpr (kCode == Less) return as_number(hn::Lt(x, a));
  if constexpr (kCode == LessEqual) return as_number(hn::Le(x, a));
  if constexpr (kCode == MulAdd) return hn::MulAdd(x, a, b);
  if constexpr (kCode == KeepIf) return hn::IfThenElse(hn::Eq(a, zero()), b, x);
  if constexpr (kCode == Choose) return hn::IfThenElse(hn::Eq(x, zero()), b, a);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
