#pragma once

#include <tahr/nn/model.h>

#include "nn/model/network.h"

// Masks across Keras's releases, which differ in what they pass on.

namespace tahr::formats {

/// The mask rules of Keras 3.MINOR, or of Keras 2 if `minor_version` is negative.
nn::MaskRules mask_rules_of(int minor_version);

/// Our files keep a layer's rules beside its config, where Keras does not look.
nn::MaskRules read_mask_rules(const Config& entry, int minor_version);
void write_mask_rules(const nn::MaskRules& rules, Config& entry);

/// Whether the layer, or one inside it at any depth, makes a mask or is given one.
bool has_masks(const nn::LayerImpl& layer);

/// The same layers and optimizer, wired so that today's Keras gives the same outputs: where its
/// rules would lose or change a mask, ops work the masks out and calls are given them.
Model with_explicit_masks(const Model& model);

}  // namespace tahr::formats
