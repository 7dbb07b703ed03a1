#pragma once

#include <tahr/core/config.h>
#include <tahr/core/tensor.h>
#include <tahr/nn/layer.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tahr {

namespace nn {
struct ModelImpl;
}

struct CompileOptions {
  Config optimizer = "rmsprop";

  /// One loss for all outputs; or a list, or a map by output name, with one for each.
  Config loss;

  /// A list, or a map by output name. By default all are 1.
  Config loss_weights;

  /// With several outputs, one metric or list for each of them.
  Config::List metrics;

  /// As `metrics`, but these heed sample and class weights.
  Config::List weighted_metrics;
};

/// A handle on layers, their weights and how they are trained. Copies share all of it.
class Model {
 public:
  explicit Model(std::shared_ptr<nn::ModelImpl> impl) : impl_(std::move(impl)) {}

  /// Starts the optimizer afresh. Throws InputError, listing all that is unsupported.
  void compile(const CompileOptions& options);

  /// Draws the weights anew, as a function of `seed`. A new model has those of seed 0.
  void initialize(uint64_t seed);

  const std::string& name() const;

  /// The shapes, with kUnknown for the batch axis.
  std::vector<Shape> input_shapes() const;
  std::vector<Shape> output_shapes() const;

  int64_t count_params() const;

  /// A table of the layers, their output shapes and their parameters.
  std::string summary() const;

  /// Copies of the weights, in Keras's order.
  std::vector<Tensor> get_weights() const;

  /// Changes nothing unless all of the given weights fit.
  void set_weights(const std::vector<Tensor>& weights);

  /// The numbers that may change between steps with no recompiling: "learning_rate", and the
  /// optimizer's others ("momentum", "rho", "beta_1", ...). An unknown name throws InputError.
  /// With a schedule, the learning rate is that of the next step, and cannot be set.
  std::vector<std::string> scalar_names() const;
  double scalar(std::string_view name) const;
  void set_scalar(std::string_view name, double value);

  /// How raw data becomes this model's input: class names, vocabulary, scale. It goes wherever
  /// the weights go. fit(), evaluate() and predict() scale rows by it, unless they are scaled.
  const Config& preprocessing() const;
  void set_preprocessing(Config preprocessing);

  /// The model as a layer of another, sharing its weights and passing on its preprocessing.
  Layer as_layer() const;

  nn::ModelImpl& impl() const { return *impl_; }

 private:
  std::shared_ptr<nn::ModelImpl> impl_;
};

/// Keras's Model(inputs, outputs).
Model functional(const std::vector<Symbol>& inputs, const std::vector<Symbol>& outputs,
                 const std::string& name = {});

Model sequential(const Symbol& input, const std::vector<Layer>& layers,
                 const std::string& name = {});

template <std::same_as<Layer>... Layers>
Model sequential(const Symbol& input, const Layers&... layers) {
  return sequential(input, std::vector<Layer>{layers...});
}

}  // namespace tahr
