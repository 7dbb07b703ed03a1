#pragma once

#include <string>
#include <string_view>

#include "graph/graph.h"
#include "nn/option_reader.h"

namespace tahr::nn {

void read_activation(OptionReader& reader, std::string_view key, std::string& name);

/// `name` has been through read_activation().
graph::Value activate(const std::string& name, graph::Value x);

/// False for those that work along the last axis, such as softmax.
bool is_elementwise_activation(const std::string& name);

/// log(1 + exp(x)), without overflow.
graph::Value softplus(graph::Value x);

}  // namespace tahr::nn
