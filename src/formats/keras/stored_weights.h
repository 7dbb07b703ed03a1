#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "formats/hdf5/hdf5_file.h"
#include "nn/model/model_impl.h"

// Taking a model's weights and optimizer state from a file, once they are found in its layout.

namespace tahr::formats {

struct StoredWeight {
  nn::Weight* weight;
  std::string path;

  /// Set if the file arranges the values in another way. It is applied to the weight's slots too.
  std::function<Tensor(const Tensor&)> rearrange;

  /// Set if the values themselves must change.
  std::function<Tensor(const Tensor&)> convert;
};

/// An optimizer's numbers, such as its count of steps, and its slots.
struct StoredState {
  std::vector<std::string> paths;
  bool slot_by_slot = false;  ///< One slot of all weights, then the next, as up to Keras 2.10.
  bool must_fit = false;      ///< The state must fit if it has the right number of slots.
};

/// `weights` are in the file's order, which its slots have too. Changes nothing if anything cannot
/// be read. State that does not fit the model's optimizer is left, and the model's notes say so.
void take_stored(const Hdf5Reader& file, const std::vector<StoredWeight>& weights,
                 const StoredState& state, nn::ModelImpl& model);

/// "layer 'dense' (Dense) needs a kernel of shape (5, 7)".
std::string describe_need(const nn::LayerImpl& layer, const std::string& name,
                          const nn::Weight& weight);

/// "kernel" for "dense/kernel".
std::string last_name(const std::string& path);

}  // namespace tahr::formats
