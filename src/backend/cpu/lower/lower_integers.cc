// Arithmetic on Int32. Models do it to ids, of which a batch has few, so each op is a plain loop.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/lower/rules.h"
#include "core/fail.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

/// For each operand, 0 if its one element serves the whole result, and else 1.
using Strides = std::array<int64_t, 3>;

// `function` works in 64 bits, so that nothing overflows before the result is wrapped around.
template <typename Function>
void for_each_pair(const Call& call, const Strides& strides, int64_t count, Function function) {
  const int32_t* a = as_ints(call.in(0));
  const int32_t* b = as_ints(call.in(1));
  for (int64_t i = 0; i < count; ++i) {
    const auto result = function(int64_t{a[i * strides[0]]}, int64_t{b[i * strides[1]]});
    if constexpr (std::is_same_v<decltype(result), const bool>) {
      call.out(0)[i] = result ? 1 : 0;
    } else {
      as_ints(call.out(0))[i] = static_cast<int32_t>(result);
    }
  }
}

void choose(const Call& call, const Strides& strides, int64_t count) {
  const float* condition = call.in(0);
  const int32_t* then = as_ints(call.in(1));
  const int32_t* otherwise = as_ints(call.in(2));
  int32_t* y = as_ints(call.out(0));
  for (int64_t i = 0; i < count; ++i) {
    y[i] = condition[i * strides[0]] != 0 ? then[i * strides[1]] : otherwise[i * strides[2]];
  }
}

void compute(Op op, const Call& call, const Strides& strides, int64_t count) {
  const auto each = [&](auto function) { for_each_pair(call, strides, count, function); };
  switch (op) {
    case Op::Neg: return each([](int64_t a, int64_t) { return -a; });
    case Op::Abs: return each([](int64_t a, int64_t) { return std::abs(a); });
    case Op::Sign: return each([](int64_t a, int64_t) { return std::clamp<int64_t>(a, -1, 1); });
    case Op::Add: return each(std::plus());
    case Op::Sub: return each(std::minus());
    case Op::Mul: return each(std::multiplies());
    case Op::Quotient: return each([](int64_t a, int64_t b) { return b == 0 ? 0 : a / b; });
    case Op::Maximum: return each([](int64_t a, int64_t b) { return std::max(a, b); });
    case Op::Minimum: return each([](int64_t a, int64_t b) { return std::min(a, b); });
    case Op::Greater: return each(std::greater());
    case Op::GreaterEqual: return each(std::greater_equal());
    case Op::Equal: return each(std::equal_to());
    case Op::Select: return choose(call, strides, count);
    default: fail("the CPU back end has no kernel for {} of int32", to_string(op));
  }
}

}  // namespace

bool is_integer_arithmetic(const Node& node) {
  const bool computes = is_elementwise(node.op) || node.op == Op::Sum || node.op == Op::Max;
  return computes && graph::is_integer(node.inputs.back());
}

void lower_integer_elementwise(Lowering& lowering, const Node& node) {
  const graph::Type& result = node.types[0];
  const int64_t size = result.size();
  const bool batched = result.batched();
  KernelCall kernel_call = {
      .name = fmt::format("{} of int32 [{}]", to_string(node.op), size),
      .kind = call_kind(node.output()),
      .outputs = {lowering.write(node.output())},
      .cycles = (node.op == Op::Quotient ? 10.0 : 1.0) * size,
  };
  Strides strides = {};
  for (int i = 0; i < node.inputs.size(); ++i) {
    const Value x = node.inputs[i];
    strides[i] = !x.batched() && x.type().size() == 1 ? 0 : 1;
    if (strides[i] == 0 || fit_of(node, i) == Fit::Full) {
      kernel_call.inputs.push_back(lowering.read(x));
    } else {
      kernel_call.inputs.push_back(batched ? lowering.new_batch(size) : lowering.new_whole(size));
      lower_broadcast(lowering, x, result, kernel_call.inputs.back());
    }
  }
  if (kernel_call.inputs.size() == 1)
    kernel_call.inputs.push_back(kernel_call.inputs[0]);  // An ignored second operand.
  kernel_call.run = [=, op = node.op](const Call& call) {
    compute(op, call, strides, size * (batched ? call.rows : 1));
  };
  lowering.add(std::move(kernel_call));
}

void reduce_integers(Op op, const int32_t* x, int64_t outer, int64_t length, int64_t inner,
                     int32_t* y) {
  for (int64_t block = 0; block < outer; ++block, y += inner) {
    std::fill_n(y, inner, op == Op::Sum ? 0 : INT32_MIN);
    for (int64_t place = 0; place < length; ++place, x += inner) {
      for (int64_t i = 0; i < inner; ++i) {
        y[i] = op == Op::Sum ? static_cast<int32_t>(int64_t{y[i]} + x[i]) : std::max(y[i], x[i]);
      }
    }
  }
}

}  // namespace tahr::backend::cpu
