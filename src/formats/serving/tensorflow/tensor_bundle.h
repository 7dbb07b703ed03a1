#pragma once

#include <tahr/core/tensor.h>

#include <map>
#include <string>
#include <vector>

#include "formats/serving.h"

namespace tahr::formats::serving {

/// A TensorFlow checkpoint of float32 tensors, of any size: PREFIX.data-00000-of-00001, and
/// PREFIX.index.
std::vector<ExportedFile> tensor_bundle(const std::map<std::string, Tensor>& tensors,
                                        const std::string& prefix);

}  // namespace tahr::formats::serving
