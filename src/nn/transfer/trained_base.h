#pragma once

#include <tahr/core/config.h>

#include "nn/model/model_impl.h"

namespace tahr::nn {

/// A trained model as a layer of another, with the preprocessing that its weights expect.
class TrainedBase : public Network {
 public:
  TrainedBase(const Network& network, Config preprocessing);

  const Config& preprocessing() const { return preprocessing_; }

 private:
  Config preprocessing_;
};

/// Whether the layer can do the work of `normalize`, `scale` and `offset`.
bool scales(const LayerImpl& layer);

/// Gives the model the preprocessing of its bases. A base that does not take the model's input
/// alone gets its arithmetic as layers. Throws InputError if two bases would read the input
/// differently.
void inherit_preprocessing(ModelImpl& model);

}  // namespace tahr::nn
