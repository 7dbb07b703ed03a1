#pragma once

#include <string>
#include <string_view>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/activations.h"
#include "nn/layer_impl.h"

// What the files of this folder share.

namespace tahr::nn {

using graph::kBatch;
using graph::Value;

void read_initializer(OptionReader& reader, std::string_view key, Config& value);
void read_regularizer(OptionReader& reader, std::string_view key, Config& value);
void read_constraint(OptionReader& reader, std::string_view key, Config& value);
void read_padding(OptionReader& reader, std::string& value);
void read_data_format(OptionReader& reader, std::string& value);

/// One number or a list of them, for which null stands for none.
void read_optional_integers(OptionReader& reader, std::string_view key,
                            std::vector<int64_t>& value);

/// The options of a layer that has a kernel and a bias, and perhaps an activation.
template <typename Options>
void read_kernel_and_bias(OptionReader& reader, Options& options) {
  if constexpr (requires { options.activation; })
    read_activation(reader, "activation", options.activation);
  reader.flag("use_bias", options.use_bias);
  read_initializer(reader, "kernel_initializer", options.kernel_initializer);
  read_initializer(reader, "bias_initializer", options.bias_initializer);
  read_regularizer(reader, "kernel_regularizer", options.kernel_regularizer);
  read_regularizer(reader, "bias_regularizer", options.bias_regularizer);
  read_constraint(reader, "kernel_constraint", options.kernel_constraint);
  read_constraint(reader, "bias_constraint", options.bias_constraint);
}

template <typename Options>
Weight kernel_of(const Options& options, Shape shape) {
  return {"kernel", std::move(shape), options.kernel_initializer, options.kernel_regularizer,
          options.kernel_constraint};
}

template <typename Options>
Weight bias_of(const Options& options, int64_t length) {
  return {"bias",
          {length},
          options.bias_initializer,
          options.bias_regularizer,
          options.bias_constraint};
}

/// Refuses a shape of another rank. `axes` names the expected axes: "(batch, steps, features)".
void expect_rank(const Shape& shape, int rank, std::string_view axes);

/// A user's axis, which may be negative, as a positive one. The batch axis is refused.
int row_axis(const Shape& shape, int64_t axis);

/// As row_axis() for several axes, which are then sorted. There must be at least one, and none may
/// repeat.
graph::Axes row_axes(const Shape& shape, const std::vector<int64_t>& axes);

/// The length of an axis that a weight's shape depends on.
int64_t known_length(const Shape& shape, int64_t axis);

Value move_axis(Value x, int from, int to);

}  // namespace tahr::nn
