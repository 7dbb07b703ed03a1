#pragma once

#include <tahr/core/config.h>
#include <tahr/core/tensor.h>

#include <span>

namespace tahr::nn {

/// Checks an initializer, and returns it as a Keras file holds it. An initializer that came from a
/// Keras file need not be supported, since the file has the weights too.
Config resolve_initializer(const Config& initializer);

/// Fills `values`, an array of `shape`, as a function of `key` or of the initializer's own seed.
void initialize(const Config& initializer, const Shape& shape, uint64_t key,
                std::span<float> values);

}  // namespace tahr::nn
