#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "formats/upgrade/upgrade.h"

// What the files of this folder share.

namespace tahr::formats {

/// A copy without the wrappers in which Keras 2 wrote Python's tuples, arrays, shapes and
/// functions, and with today's names of modules.
Config plain_config(const Config& config);

/// Keras saves whatever it was given for a flag, such as 1 or "True", and goes by Python's truth.
void to_flags(Config& options, std::initializer_list<std::string_view> keys);

Config upgrade_network(const Config& network, Upgrade& upgrade);

/// The layer, and then any unnamed ones that must follow it to keep its meaning.
Config::List upgrade_layer(const Config& layer, Upgrade& upgrade);

/// Whether this stands for a TensorFlow function that was applied to a layer's output.
bool is_tensorflow_op(const Config& layer);

/// The function of keras.ops with the same meaning. Its calls must be in today's form already.
Config upgrade_tensorflow_op(const Config& layer, Upgrade& upgrade);

/// A call as Keras 3 writes it: {args, kwargs}. It still refers to the layers as the file does.
Config upgrade_call(const Config& call, bool takes_state);

/// {class_name: __keras_tensor__, ...} for [layer, call, output].
Config tensor_config(Config reference);

/// A copy in which each [layer, call, output] is what `change` makes of it.
Config change_references(const Config& nest, const std::function<Config(const Config&)>& change);

}  // namespace tahr::formats
