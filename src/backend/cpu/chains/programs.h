#pragma once

#include <algorithm>
#include <array>
#include <tuple>

#include "backend/cpu/chains/chain.h"

// The chains that are compiled ahead of time: BatchNormalization with what usually surrounds it,
// forward and backward, as build_chain() writes them.

namespace tahr::backend::cpu::programs {

/// What a compiled program knows of a slot.
enum class Role : uint8_t {
  None,
  Stream,   // An Input or an Output.
  Channel,  // A Periodic, a Constant or a Sum.
  T0,       // The Temporaries, in the order of their first use.
  T1,
  T2,
};

inline constexpr int kTemporaries = 3;
inline constexpr int64_t kRows = 4;  ///< That a program takes at a time.

struct Step {
  Chain::Code code{};
  Role a = Role::None;
  Role b = Role::None;

  bool operator==(const Step&) const = default;
};

template <size_t... kSizes>
constexpr auto join(const std::array<Step, kSizes>&... parts) {
  std::array<Step, (kSizes + ...)> whole;
  auto next = whole.begin();
  ((next = std::ranges::copy(parts, next).out), ...);
  return whole;
}

template <size_t kSize>
constexpr auto steps(const Step (&list)[kSize]) {
  return std::to_array(list);
}

using enum Chain::Code;
using enum Role;

inline constexpr auto kLoad = steps({{Load, Stream}});
inline constexpr auto kAdd = steps({{Add, Stream}});
inline constexpr auto kStore = steps({{Store, Stream}});
inline constexpr auto kSum = steps({{Accumulate, Channel}});
inline constexpr auto kBias = steps({{Load, Stream}, {Add, Channel}});
inline constexpr auto kScale = steps({{MulAdd, Channel, Channel}});
inline constexpr auto kCentre = steps({{Load, Stream}, {Sub, Channel}});
inline constexpr auto kNormalize = join(kCentre, kScale);
inline constexpr auto kKeep = steps({{Store, T0}});

inline constexpr auto kRelu = steps({{Relu}, {Store, Stream}});
inline constexpr auto kRelu6 = steps({{Relu}, {Minimum, Channel}, {Store, Stream}});
inline constexpr auto kLeakyRelu = steps({{Store, T0},
                                          {Mul, Channel},
                                          {Store, T1},
                                          {Load, T0},
                                          {GreaterEqual, Channel},
                                          {Choose, T0, T1},
                                          {Store, Stream}});
inline constexpr auto kSwish =
    steps({{Store, T0}, {Sigmoid}, {Store, Stream}, {Load, T0}, {Mul, Stream}, {Store, Stream}});

inline constexpr auto kReluGrad = steps({{KeepIf, Stream, Channel}, {Store, Stream}});
inline constexpr auto kRelu6Grad =
    join(steps({{Load, Channel}, {Greater, Stream}, {Choose, Stream, Channel}}), kReluGrad);
constexpr auto leaky_relu_grad(Role is_positive, Role leaked) {
  return steps({{GreaterEqual, Channel},
                {Store, is_positive},
                {Choose, Channel, Stream},
                {Mul, Channel},
                {Store, leaked},
                {Load, Stream},
                {KeepIf, is_positive, Channel},
                {Add, leaked},
                {Store, Stream}});
}
inline constexpr auto kSwishGrad =
    join(steps({{Load, Channel}, {Sub, Stream}, {Mul, Stream}, {Store, T0}}), kCentre,
         steps({{Store, T1}}), kScale,
         steps({{Mul, Stream}, {Mul, T0}, {Store, T2}, {Load, Stream}, {MulAdd, Stream, T2}}));

// The gradients of the scale, of the scale and the offset, and of the input.
inline constexpr auto kScaleGrad = join(kCentre, steps({{Mul, Stream}}), kSum);
inline constexpr auto kWeightGrads = join(kScaleGrad, kLoad, kSum);
inline constexpr auto kInputGrad =
    join(kNormalize, kKeep, steps({{Load, Stream}, {MulAdd, Channel, T0}}));

inline constexpr std::tuple kAll = {
    join(kNormalize, kStore),
    join(kNormalize, kRelu),
    join(kNormalize, kRelu6),
    join(kNormalize, kLeakyRelu),
    join(kNormalize, kSwish),
    join(kNormalize, kAdd, kStore),
    join(kNormalize, kAdd, kRelu),
    join(kNormalize, kKeep, kNormalize, steps({{Add, T0}}), kRelu),
    join(kBias, kStore),
    join(kBias, kRelu),
    join(kBias, kLeakyRelu),
    join(kLoad, kAdd, kStore),

    join(kLoad, kSum),
    kScaleGrad,
    join(kLoad, kAdd, kStore, kWeightGrads),
    join(kLoad, kReluGrad, kSum),
    join(kLoad, kReluGrad, kWeightGrads),
    join(kLoad, kAdd, kReluGrad, kSum),
    join(kLoad, kAdd, kReluGrad, kWeightGrads),
    join(kRelu6Grad, kWeightGrads),
    join(kBias, leaky_relu_grad(T0, T1), kSum),
    join(kCentre, kKeep, kScale, leaky_relu_grad(T1, T2), steps({{Mul, T0}}), kSum, kLoad, kSum),
    join(kSwishGrad, kStore, steps({{Mul, T1}}), kSum, kLoad, kSum),
    join(kInputGrad, kStore),
    join(kInputGrad, kStore, kSum),
    join(kInputGrad, kReluGrad, kSum),
    join(kNormalize, kKeep, kLoad, steps({{MulAdd, Channel, Stream}, {Add, T0}}), kStore),
};

}  // namespace tahr::backend::cpu::programs
