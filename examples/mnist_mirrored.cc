// recipes/mnist-mirrored.yaml, in C++.
#include <tahr/tahr.h>

#include <cstdio>

using namespace tahr;

int main() try {
  const std::string format = "channels_first";
  Model model = sequential(
      Input({1, 28, 28}), Rescaling({.scale = 1.0 / 255}),
      Conv2D({.filters = 32, .kernel_size = 3, .data_format = format, .activation = "relu"}),
      Conv2D({.filters = 64, .kernel_size = 3, .data_format = format, .activation = "relu"}),
      MaxPooling2D({.pool_size = 2, .data_format = format}), Dropout({.rate = 0.25}),
      Flatten({.data_format = format}), Dense({.units = 128, .activation = "relu"}),
      Dropout({.rate = 0.5}), Dense({.units = 10, .activation = "softmax"}));
  model.compile({.optimizer = Adam({.epsilon = 1e-8}),
                 .loss = "categorical_crossentropy",
                 .metrics = {"accuracy"}});

  const DatasetParts mnist = load_dataset("mnist");
  fit(model, mnist.train, {.epochs = 10, .batch_size = 512});
  std::printf("test accuracy: %.4f\n", evaluate(model, mnist.test).at("accuracy"));
  save(model, "digits.keras");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
