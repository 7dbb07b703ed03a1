#pragma once

#include <tahr/nn/model.h>

#include <string>
#include <vector>

namespace tahr {

/// Lets the layers that match train, and freezes all others. A frozen BatchNormalization runs as at
/// inference. If this changes which weights train, the optimizer starts afresh.
///
/// A pattern is a shell's glob, for a layer's name at any depth ("block5_*") or for its path
/// ("base/block5_*"). A nested model that matches stands for all of its layers. A pattern that
/// starts with '!' freezes again; the last match counts. Throws InputError for a pattern that
/// matches nothing.
void set_trainable(Model& model, const std::vector<std::string>& patterns);

}  // namespace tahr
