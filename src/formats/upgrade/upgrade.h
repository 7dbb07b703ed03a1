#pragma once

#include <tahr/core/config.h>

#include <map>
#include <string>
#include <vector>

#include "formats/keras/keras_version.h"
#include "nn/model/problems.h"

// The one step that old configs pass through. It gives what today's Keras would have written for
// the same maths, so that layers, losses and optimizers know only today's options.

namespace tahr::formats {

/// One file's upgrade.
struct Upgrade {
  KerasVersion version;
  nn::Problems& problems;

  /// Whether Tahr wrote the file, whose optimizer then keeps today's rules, whatever its form.
  bool is_ours = false;

  /// See takes_integer_images(). A layer that is upgraded without its model may be given any.
  bool may_take_integer_images = true;

  /// How settings were understood, and the layers that each remark is about.
  std::map<std::string, std::vector<std::string>> remarks;

  /// The names that the file gives the model's outputs, if they are a list.
  std::vector<std::string> outputs;

  /// The remarks, as lines for the user.
  std::vector<std::string> notes() const;
};

/// A Sequential or Functional model. What has no equal today goes to the upgrade's problems.
Config upgrade_model(const Config& model, Upgrade& upgrade);

/// A compile_config, or an HDF5 file's training_config. Call upgrade_model() first.
Config upgrade_compile_config(const Config& compiled, Upgrade& upgrade);

/// The optimizer in a compile_config or training_config, unchanged.
const Config& saved_optimizer(const Config& compiled);

/// A compile_config or training_config with the inner optimizer in the place of a
/// LossScaleOptimizer, which only float16 needs.
Config without_loss_scaling(const Config& compiled);

/// Whether the optimizer is one of Keras 2's up to 2.10, which later releases kept as "legacy".
bool is_old_optimizer(const Config& saved, const KerasVersion& version);

/// Whether the model, or one inside it, has an input of integers with rows of several axes.
bool takes_integer_images(const Config& model);

/// Today's form of a name. Keras 2 let a layer's name hold '/'.
std::string upgrade_name(std::string name);

/// Today's form of the name under which a Functional model lists the layer, or else of its own.
std::string listed_name(const Config& layer);

}  // namespace tahr::formats
