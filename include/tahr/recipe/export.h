#pragma once

#include <tahr/recipe/run.h>

#include <string>

namespace tahr {

/// Writes the model to `to`, a path or an s3:// URL, as "keras", "h5", "weights", "onnx" or
/// "saved-model". By default the ending of `to` tells which. Weights have Keras 3's layout if it is
/// .weights.h5, and else Keras 2's. A SavedModel goes into the next numbered folder under `to`.
/// Returns where it went. Any process but the first writes nothing, and returns "".
std::string export_model(const Model& model, const std::string& to, const std::string& format = {});

/// Exports the recipe's model, which must be trained, in the same way.
void export_model(const Recipe& recipe, const std::string& to, const std::string& format = {},
                  const RunOptions& options = {});

}  // namespace tahr
