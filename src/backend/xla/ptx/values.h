#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "backend/xla/ptx/kernel.h"

// Arithmetic on a thread's registers, spelled as hlo/ops.h spells it, so that one template can
// serve both. Functions are within a few units in the last place.

namespace tahr::backend::xla::ptx {

/// Some floats, or the results of comparing them.
struct Values {
  Kernel* kernel = nullptr;
  std::vector<Register> registers;
};

/// Values, or a number that stands for as many as the other operand has.
struct Operand {
  Operand(Values given) : values(std::move(given)) {}
  Operand(double given) : number(given) {}

  Values values;
  double number = 0;
};

/// Copies of `value`, in registers that assign() may change.
Values filled(Kernel& kernel, size_t count, double value);
Values filled_like(const Values& like, double value);
Values copy_of(const Values& x);
void assign(const Values& target, const Values& source);

Values unary(std::string_view op, const Values& x);
Values binary(std::string_view op, const Operand& a, const Operand& b);  ///< Keeps a NaN in `a`.
Values operator+(const Operand& a, const Operand& b);
Values operator-(const Operand& a, const Operand& b);
Values operator*(const Operand& a, const Operand& b);
Values operator/(const Operand& a, const Operand& b);
Values compare(const Operand& a, std::string_view direction, const Operand& b);
Values indicator(const Values& condition);
Values clamp(const Values& x, double low, double high);

/// One condition may serve all the values.
Values select(const Values& condition, const Operand& then, const Operand& otherwise);

}  // namespace tahr::backend::xla::ptx
