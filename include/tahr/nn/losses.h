#pragma once

#include <tahr/core/config.h>

// Losses with options, for CompileOptions::loss. Without options, a name such as "mse" will do.

namespace tahr {

struct CrossentropyOptions {
  bool from_logits = false;
  double label_smoothing = 0;
};
Config BinaryCrossentropy(const CrossentropyOptions& options = {});
Config CategoricalCrossentropy(const CrossentropyOptions& options = {});

struct SparseCrossentropyOptions {
  bool from_logits = false;
};
Config SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options = {});

}  // namespace tahr
