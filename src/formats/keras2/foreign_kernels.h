#pragma once

#include <tahr/core/tensor.h>

// The weights of back ends and layers that Keras no longer has.

namespace tahr::formats {

/// Theano convolved, where all others correlate: its windows are mirrored along every axis.
Tensor mirrored_window(const Tensor& kernel);

/// CuDNNLSTM and CuDNNGRU held each gate's block of a kernel by columns.
Tensor from_cudnn_kernel(int64_t units, const Tensor& kernel);

/// CuDNNLSTM and CuDNNGRU had two biases, end to end. An LSTM of `shape` has their sum, and a GRU
/// has two rows.
Tensor from_cudnn_bias(const Shape& shape, const Tensor& bias);

}  // namespace tahr::formats
