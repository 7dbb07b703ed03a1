#pragma once

#include <tahr/core/config.h>

#include "nn/model/model_impl.h"

// The optimizer, loss and metrics, as the compile_config of a .keras file holds them.

namespace tahr::formats {

struct CompileConfig {
  Config keras;  ///< Null if the model was never compiled.

  /// The optimizer's options that Keras lacks. Without them, the optimizer is the nearest that
  /// Keras has.
  Config own_optimizer_options;
};

CompileConfig write_compile_config(const nn::ModelImpl& model);

/// Keeps what is unsupported in the model, to be refused when it is needed.
void read_compile_config(const CompileConfig& config, nn::ModelImpl& model);

/// Lists what is unsupported, for a file whose layers could not be read.
void check_compile_config(const Config& keras, nn::Problems& problems);

}  // namespace tahr::formats
