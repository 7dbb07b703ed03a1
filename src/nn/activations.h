#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"
#include "nn/options/option_reader.h"

namespace tahr::nn {

void read_activation(OptionReader& reader, std::string_view key, std::string& name);

/// `name` must have passed read_activation().
graph::Value activate(const std::string& name, graph::Value x);

/// False for activations that work along the last axis, such as softmax.
bool is_elementwise_activation(const std::string& name);

std::vector<std::string_view> activation_names();

// The activations that have parameters.
graph::Value elu(graph::Value x, double alpha);
graph::Value rectify(graph::Value x, double slope, std::optional<double> most = {},
                     double threshold = 0);
graph::Value glu(graph::Value x, int axis);
graph::Value hard_shrink(graph::Value x, double threshold);
graph::Value soft_shrink(graph::Value x, double threshold);
graph::Value squareplus(graph::Value x, double b);

/// log(1 + exp(x)), without overflow.
graph::Value softplus(graph::Value x);

}  // namespace tahr::nn
