#pragma once

#include <tahr/core/tensor.h>

#include <limits>

namespace tahr {

/// Calls `function` with a zero of the C++ type that `dtype` stands for.
template <typename Function>
decltype(auto) with_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::UInt8: return function(uint8_t{});
    case DType::Int32: return function(int32_t{});
    case DType::Int64: return function(int64_t{});
    case DType::Float32: return function(float{});
    case DType::Float64: break;
  }
  return function(double{});
}

/// static_cast, but defined for every value: integers saturate, and NaN becomes zero in them.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_same_v<To, From>) {
    using Limits = std::numeric_limits<To>;
    const auto wide = static_cast<double>(value);
    if (wide != wide) return 0;
    if (wide <= static_cast<double>(Limits::min())) return Limits::min();
    if (wide >= static_cast<double>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(value);
}

}  // namespace tahr
