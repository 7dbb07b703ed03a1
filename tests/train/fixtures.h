#pragma once

#include <tahr/nn/layers.h>
#include <tahr/nn/optimizers.h>
#include <tahr/train/fit.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "core/random.h"

namespace tahr::test {

/// Rows of four numbers, labelled with the place of the largest of the first three.
inline Dataset labelled_rows(int64_t count, uint64_t seed = 1) {
  RandomStream random(seed);
  std::vector<float> x(count * 4);
  for (float& value : x) value = static_cast<float>(random.normal());
  std::vector<int32_t> y(count);
  for (int64_t row = 0; row < count; ++row) {
    const float* first = &x[row * 4];
    y[row] = static_cast<int32_t>(std::max_element(first, first + 3) - first);
  }
  return {Tensor::of({count, 4}, x), Tensor::of({count}, y)};
}

inline Model classifier(const Config& optimizer = SGD({.learning_rate = 0.125}),
                        double dropout = 0) {
  Model model =
      sequential(Input({4}), Dense({.units = 8, .activation = "tanh"}), Dropout({.rate = dropout}),
                 Dense({.units = 3, .activation = "softmax"}));
  model.compile(
      {.optimizer = optimizer, .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  return model;
}

/// Rows of three tokens below 900, of which the small ones recur, and a number to predict.
inline Dataset token_rows(int64_t count) {
  RandomStream random(1);
  std::vector<int32_t> x(count * 3);
  for (int32_t& token : x)
    token = static_cast<int32_t>(random.below(random.below(2) == 0 ? 9 : 900));
  std::vector<float> y(count);
  for (float& value : y) value = static_cast<float>(random.normal());
  return {Tensor::of({count, 3}, x), Tensor::of({count}, y)};
}

inline Model with_large_table(const Config& optimizer, const Config& regularizer = {}) {
  Model model = sequential(
      Input({3}),
      Embedding({.input_dim = 900, .output_dim = 5, .embeddings_regularizer = regularizer}),
      Flatten(), Dense({.units = 1}));
  model.compile({.optimizer = optimizer, .loss = "mse"});
  return model;
}

inline std::vector<float> weights_of(const Model& model) {
  std::vector<float> all;
  for (const Tensor& weight : model.get_weights()) {
    all.insert(all.end(), weight.values<float>().begin(), weight.values<float>().end());
  }
  return all;
}

inline History quiet_fit(Model& model, const Dataset& data, FitOptions options) {
  options.verbose = false;
  return fit(model, data, options);
}

struct Hooks : Callback {
  using Hook = std::function<void(Training&)>;

  void on_epoch_begin(Training& training) override { epoch_begin(training); }
  void on_train_batch_end(Training& training, const Logs& /*logs*/) override {
    batch_end(training);
  }
  void on_epoch_end(Training& training, Epoch& /*epoch*/) override { epoch_end(training); }

  Hook epoch_begin = [](Training&) {};
  Hook batch_end = epoch_begin;
  Hook epoch_end = epoch_begin;
};

}  // namespace tahr::test
