#pragma once

#include <tahr/nn/model.h>

#include <string>

namespace tahr::train {

inline constexpr std::string_view kWeightsSuffix = ".weights.h5";

/// Whether `path` names a file in Keras 2's HDF5 format.
bool is_legacy_name(const std::string& path);

/// Throws InputError unless `path` is a local file that could be written. Leaves nothing behind.
void check_output(const std::string& path);

/// As check_output(), and the name must be one that Keras opens.
void check_model_output(const std::string& path);

/// As check_output(), and the name must be one that save_predictions() takes.
void check_predictions_output(const Model& model, const std::string& path);

/// Saves the weights alone to a name that ends in kWeightsSuffix, and else the whole model, in the
/// format that its name says.
void save_model_output(const Model& model, const std::string& path);

/// Throws Error if a weight is NaN or infinite. The loss shows that only a step later, if at all.
void check_weights_finite(const Model& model);

}  // namespace tahr::train
