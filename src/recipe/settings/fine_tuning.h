#pragma once

#include <tahr/core/config.h>
#include <tahr/nn/model.h>

#include <functional>

// A recipe's `Pretrained` layers and its `trainable`.

namespace tahr::recipe {

/// `name` is for a layer whose options give it none.
Layer read_pretrained(const Config& options, const std::string& name);

/// Lets `change` edit the options of each Pretrained layer of a recipe's `model`.
void change_pretrained(Config& model, const std::function<void(Config& options)>& change);

/// One glob, a list of them, or true for all.
void apply_trainable(const Config& trainable, Model& model);

}  // namespace tahr::recipe
