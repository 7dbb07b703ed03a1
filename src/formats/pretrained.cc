#include <tahr/formats/keras.h>

#include "core/fail.h"
#include "formats/keras/model_file.h"
#include "nn/model/model_impl.h"
#include "nn/preprocessing.h"
#include "nn/transfer/fine_tuning.h"
#include "nn/transfer/trained_base.h"

namespace tahr {

Layer Pretrained(const PretrainedOptions& options) {
  if (options.file.empty()) reject("Pretrained: file: it is required");
  Model model = load_model(options.file);
  model.impl().optimizer = nullptr;  // The optimizer's state is not wanted.
  if (!options.weights.empty()) load_weights(model, options.weights);
  if (model.impl().untrained) {
    reject("{}: it holds only an architecture; name a file of its weights as 'weights'",
           options.file);
  }
  std::shared_ptr<nn::Network> network;
  formats::in_file(options.file, [&] {
    network = nn::cut_network(*model.impl().network, options.output,
                              options.name.empty() ? "pretrained" : options.name);
  });
  if (options.trainable) network->set_trainable(*options.trainable);
  const Config& saved = model.preprocessing();
  return Layer(std::make_shared<nn::TrainedBase>(
      *network, options.output.empty() ? saved : nn::without_labels(saved)));
}

}  // namespace tahr
