#pragma once

#include <tahr/core/config.h>
#include <tahr/core/tensor.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tahr {

namespace nn {
class LayerImpl;
struct Call;
}  // namespace nn

/// Stands for a batch while a Functional model is wired up, as a KerasTensor does.
class Symbol {
 public:
  Symbol(std::shared_ptr<const nn::Call> call, int output)
      : call_(std::move(call)), output_(output) {}

  /// The shape, with kUnknown for the batch axis.
  Shape shape() const;

  const std::shared_ptr<const nn::Call>& call() const { return call_; }
  int output() const { return output_; }

 private:
  std::shared_ptr<const nn::Call> call_;
  int output_;
};

/// An input of a model. `shape` is one row's, and may hold kUnknown.
Symbol Input(const Shape& shape, DType dtype = DType::Float32, const std::string& name = {});

/// Keras's keyword arguments of a call. A layer refuses those that it does not have.
struct CallOptions {
  std::vector<Symbol> initial_state;
  std::optional<Symbol> mask;  ///< Replaces the mask that comes with the input.
  std::optional<Symbol> attention_mask;
  bool use_causal_mask = false;
  bool return_attention_scores = false;
  bool training = true;  ///< If false, the call runs as at inference, also in training.
};

/// A handle on a layer: its copies, and all of its calls, share one set of weights.
class Layer {
 public:
  /// As a recipe writes it: "Flatten", or {Dense: {units: 10}}.
  explicit Layer(const Config& spec);
  explicit Layer(std::shared_ptr<nn::LayerImpl> impl) : impl_(std::move(impl)) {}

  /// The layer's first output. Throws InputError if the shapes do not fit it.
  Symbol operator()(const Symbol& input) const;
  Symbol operator()(const std::vector<Symbol>& inputs) const;

  /// Calls the layer, and returns all of its outputs.
  std::vector<Symbol> apply(const std::vector<Symbol>& inputs) const;
  std::vector<Symbol> apply(const std::vector<Symbol>& inputs, const CallOptions& options) const;

  const std::shared_ptr<nn::LayerImpl>& impl() const { return impl_; }

 private:
  std::shared_ptr<nn::LayerImpl> impl_;
};

}  // namespace tahr
