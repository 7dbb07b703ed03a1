#pragma once

#include <string>
#include <vector>

#include "nn/layer_impl.h"

// A function of keras.ops is a layer of the class "ops.FUNCTION". Its options are the function's,
// and its constant operands. Its inputs fill the other operands in order.

namespace tahr::nn {

inline constexpr std::string_view kOpPrefix = "ops.";

inline bool is_op(const LayerImpl& layer) { return layer.class_name().starts_with(kOpPrefix); }

/// Reads an op from a spec whose name starts with "ops.". Throws InputError if there is no such
/// function.
LayerPtr read_op(OptionReader& reader);

/// The functions' names, without the prefix.
std::vector<std::string> op_names();

/// Whether an entry among a Keras file's layers is an op.
bool is_keras_op(const Config& entry);

/// What read_layer() takes, from such an entry and one of its calls. Throws InputError.
Config op_from_keras(const Config& entry, const Config& call);

/// The op's entry in a Keras file, without its calls.
Config op_to_keras(const LayerImpl& op, const std::string& name);

/// The positional arguments of a call on `tensors`.
Config::List op_arguments_to_keras(const LayerImpl& op, const Config::List& tensors);

}  // namespace tahr::nn
