#pragma once

#include <tahr/core/config.h>

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "nn/array_ops.h"

// The functions of keras.ops that a model can record. Int32 stands for every type of integer, and
// for truth values. As in Keras, integers become floats only where they meet a float.

namespace tahr::nn::ops {

using graph::Value;
using Values = std::vector<Value>;

/// What one call of a function is given.
struct Given {
  graph::Graph& graph;
  std::string_view function;  ///< The function's name.
  Config settings;            ///< Options and constant operands, by name.
  std::vector<std::pair<std::string_view, Value>> tensors;

  /// These throw InputError if the operand is missing.
  Values operands(std::string_view name) const;  ///< For a list operand.
  Value operand(std::string_view name) const;
  Value floats(std::string_view name = "x") const { return cast(operand(name), DType::Float32); }
  const Config& required(std::string_view name) const;

  /// The named operands, promoted to one type.
  Values alike(std::initializer_list<std::string_view> names) const;

  bool has(std::string_view name) const;  ///< Whether the operand is given.

  const Config& option(std::string_view name) const;  ///< Null if it is missing.
  double number(std::string_view name, double otherwise) const;
  bool flag(std::string_view name) const { return option(name) == true; }

  /// The option "axis", among `rank` axes; never the batch's.
  int axis(int rank, int64_t otherwise) const;

  /// The option "axis" of a reduction, where no axis stands for all axes.
  graph::Axes axes(int rank) const;
};

/// `axis` counted from the first of `rank`.
int positive_axis(int64_t axis, int rank);

/// As positive_axis(), but refuses the batch axis.
int inner_axis(int64_t axis, int rank);

/// The permutation that exchanges two axes.
graph::Axes swapped_axes(int rank, int a, int b);

/// One number, or a list.
std::vector<int64_t> integers(const Config& config);

/// Casts x to the Keras type that `dtype` names. Null leaves x as it is.
Value converted(Value x, const Config& dtype);

/// Converts the result of a graph comparison to a function's truth values, which are Int32.
inline Value as_bool(Value zero_or_one) { return cast(zero_or_one, DType::Int32); }

struct Function {
  std::string_view module;  ///< Below keras.src.
  std::string_view class_name;

  /// Names with spaces between: the arguments of Keras's call, and those of its constructor. The
  /// operand "xs" is a list, and "operands" is all the arguments.
  std::string_view operands;
  std::string_view options;

  Values (*apply)(const Given&);
};

std::span<const Function> arithmetic_functions();
std::span<const Function> real_functions();
std::span<const Function> activation_functions();
std::span<const Function> loss_functions();
std::span<const Function> reducing_functions();
std::span<const Function> shaping_functions();

/// By its name in keras.ops. Null if there is none.
const Function* find_function(std::string_view name);

}  // namespace tahr::nn::ops
