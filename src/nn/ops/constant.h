#pragma once

#include <tahr/core/config.h>

#include <string_view>
#include <vector>

#include "graph/graph.h"

// Constants among the arguments of a call.

namespace tahr::nn {

/// Whether `config` is how Keras writes an object of that Python type, such as "__slice__".
bool has_class(const Config& config, std::string_view class_name);

/// Whether `config` is an array of NumPy's or of a back end's.
bool is_array(const Config& config);

/// A copy with plain lists for Keras's tuples and arrays, at any depth. An array of floats has no
/// integers.
Config without_wrappers(const Config& config);

/// Reads a tensor from a number, a truth value or nested lists. Throws InputError for anything
/// else.
Tensor read_constant(const Config& config, DType dtype = DType::Float32);

/// Whether the constant has only integers and truth values. As in Python, 2.0 is not an integer.
bool is_integral(const Config& config);

/// Whether the constant is integral, and all of its values fit in Int32.
bool fits_int32(const Config& config);

/// The constant as Int32 if it fits, and else as float32.
graph::Value typed_constant(graph::Graph& graph, const Config& config);

/// One value for each of `items`: the next of `tensors` for a null, or else a constant.
std::vector<graph::Value> mix_constants(graph::Graph& graph, const Config::List& items,
                                        const std::vector<graph::Value>& tensors);

}  // namespace tahr::nn
