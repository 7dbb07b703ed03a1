// recipes/imdb-lstm.yaml, in C++.
#include <tahr/tahr.h>

#include <cstdio>

using namespace tahr;

int main() try {
  Model model =
      sequential(Input({500}, DType::Int32), Embedding({.input_dim = 10000, .output_dim = 128}),
                 LSTM({.units = 32}), Dense({.units = 1, .activation = "sigmoid"}));
  model.compile({.optimizer = RMSprop({.learning_rate = 0.01}),
                 .loss = "binary_crossentropy",
                 .metrics = {"accuracy"}});

  const DatasetParts imdb =
      load_dataset("imdb", {.num_words = 10000, .reverse = true, .maxlen = 500});
  const CallbackPtr keep_best =
      EarlyStopping({.monitor = "val_accuracy", .patience = 20, .restore_best_weights = true});
  fit(model, imdb.train,
      {.epochs = 20, .batch_size = 1024, .validation_split = 0.2, .callbacks = {keep_best}});
  std::printf("test accuracy: %.4f\n", evaluate(model, imdb.test).at("accuracy"));
  save_weights(model, "reviews.weights.h5");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
