#include "backend/cpu/tokens/tokenwise.h"

#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tokens/tokenwise.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// The sum of `term(i)` over the vectors of a run.
template <typename Term>
HWY_INLINE float add_up(int64_t length, const Term& term) {
  Vec even = zero();
  Vec odd = zero();
  int64_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    even = even + term(i);
    odd = odd + term(i + kLanes);
  }
  for (; i < length; i += kLanes) even = even + hn::IfThenElseZero(first(length - i), term(i));
  return sum_of(even + odd);
}

// The weight that GELU gives to x, and its slope.
struct Gate {
  Vec value;
  Vec slope;
};

// Formula 7.1.26 of Abramowitz and Stegun, whose exponential is the density too.
HWY_INLINE Gate normal_gate(Vec x) {
  constexpr float kRootOfHalf = 1 / std::numbers::sqrt2_v<float>;
  const Vec bell = exp_of_negative(x * x * splat(-0.5F));
  const Vec t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3275911F * kRootOfHalf), splat(1));
  const Vec tail = t * bell *
                   polynomial(t, 0.254829592F / 2, -0.284496736F / 2, 1.421413741F / 2,
                              -1.453152027F / 2, 1.061405429F / 2);
  return {hn::IfThenElse(hn::Lt(x, zero()), tail, splat(1) - tail),
          bell * splat(std::numbers::inv_sqrtpi_v<float> * kRootOfHalf)};
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
HWY_INLINE Gate tanh_gate(Vec x) {
  constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  constexpr float kCubic = kLinear * 0.044715F;
  const Vec square = x * x;
  const Vec power = exp_of_negative(hn::Abs(x) * polynomial(square, -kLinear, -kCubic));
  const Vec upper = splat(1) / (splat(1) + power);
  const Vec lower = power * upper;
  return {hn::IfThenElse(hn::Lt(x, zero()), lower, upper),
          lower * upper * polynomial(square, kLinear, 3 * kCubic)};
}

template <Gate (*kGate)(Vec)>
void apply_gate(const float* x, const float* dy, int64_t count, float* y) {
  if (dy == nullptr) {
    for (int64_t i = 0; i < count; i += kLanes) {
      store(load(x + i) * kGate(load(x + i)).value, y + i, count - i);
    }
    return;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const Gate gate = kGate(load(x + i));
    store(load(dy + i) * hn::MulAdd(load(x + i), gate.slope, gate.value), y + i, count - i);
  }
}

}  // namespace

void normalize(graph::Normalizing how, const float* x, int64_t rows, int64_t length, float* y,
               float* factors) {
  const auto count = static_cast<float>(length);
  for (int64_t row = 0; row < rows; ++row, x += length, y += length) {
    const auto element = [&](int64_t i) HWY_ATTR { return load(x + i); };
    const Vec mean = splat(how.centred ? add_up(length, element) / count : 0);
    const float squares = add_up(length, [&](int64_t i) HWY_ATTR {
      const Vec deviation = load(x + i) - mean;
      return deviation * deviation;
    });
    const float factor = 1 / std::sqrt(squares / count + how.epsilon);
    if (factors != nullptr) factors[row] = factor;
    for (int64_t i = 0; i < length; i += kLanes) {
      store((load(x + i) - mean) * splat(factor), y + i, length - i);
    }
  }
}

void normalize_backward(bool centred, const float* dy, const float* y, const float* factors,
                        int64_t rows, int64_t length, float* dx) {
  const auto count = static_cast<float>(length);
  for (int64_t row = 0; row < rows; ++row, dy += length, y += length, dx += length) {
    const auto element = [&](int64_t i) HWY_ATTR { return load(dy + i); };
    const auto product = [&](int64_t i) HWY_ATTR { return load(dy + i) * load(y + i); };
    const Vec mean = splat(centred ? add_up(length, element) / count : 0);
    const Vec along = splat(add_up(length, product) / count);
    const Vec factor = splat(factors[row]);
    for (int64_t i = 0; i < length; i += kLanes) {
      store(hn::NegMulAdd(load(y + i), along, load(dy + i) - mean) * factor, dx + i, length - i);
    }
  }
}

void gelu(bool approximate, const float* x, const float* dy, int64_t count, float* y) {
  (approximate ? apply_gate<tanh_gate> : apply_gate<normal_gate>)(x, dy, count, y);
}

void add_to_softmax(float* logits, int64_t count, int64_t first_class, RunningSoftmax& softmax) {
  Vec tops = splat(softmax.top);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    tops = hn::Max(tops, hn::Max(load(logits + i), load(logits + i + kLanes)));
  }
  for (; i < count; i += kLanes) {
    tops = hn::IfThenElse(first(count - i), hn::Max(tops, load(logits + i)), tops);
  }
  const float top = hn::GetLane(hn::MaxOfLanes(Floats(), tops));
  if (top > softmax.top) {
    for (i = 0; hn::AllFalse(Floats(), hn::Eq(load(logits + i), splat(top)));) i += kLanes;
    i += hn::FindFirstTrue(Floats(), hn::Eq(load(logits + i), splat(top)));
    softmax = {top, softmax.total * hn::GetLane(exp_of_negative(splat(softmax.top - top))),
               static_cast<int32_t>(first_class + i)};
  }
  const Vec offset = splat(softmax.top);
  softmax.total += add_up(count, [&](int64_t at) HWY_ATTR {
    const Vec power = exp_of_negative(load(logits + at) - offset);
    store(power, logits + at, count - at);
    return power;
  });
}

void scale(float* x, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kLanes) store(load(x + i) * splat(factor), x + i, count - i);
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(normalize);
HWY_EXPORT(normalize_backward);
HWY_EXPORT(gelu);
HWY_EXPORT(add_to_softmax);
HWY_EXPORT(scale);

void normalize(graph::Normalizing how, const float* x, int64_t rows, int64_t length, float* y,
               float* factors) {
  HWY_DYNAMIC_DISPATCH(normalize)(how, x, rows, length, y, factors);
}

void normalize_backward(bool centred, const float* dy, const float* y, const float* factors,
                        int64_t rows, int64_t length, float* dx) {
  HWY_DYNAMIC_DISPATCH(normalize_backward)(centred, dy, y, factors, rows, length, dx);
}

void gelu(bool approximate, const float* x, const float* dy, int64_t count, float* y) {
  HWY_DYNAMIC_DISPATCH(gelu)(approximate, x, dy, count, y);
}

void add_to_softmax(float* logits, int64_t count, int64_t first_class, RunningSoftmax& softmax) {
  HWY_DYNAMIC_DISPATCH(add_to_softmax)(logits, count, first_class, softmax);
}

void scale(float* x, int64_t count, float factor) { HWY_DYNAMIC_DISPATCH(scale)(x, count, factor); }

}  // namespace tahr::backend::cpu
#endif
