#pragma once

#include <tahr/nn/layers.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "nn/option_reader.h"
#include "nn/pass.h"
#include "nn/weight.h"

namespace tahr::nn {

using LayerPtr = std::shared_ptr<LayerImpl>;
using Values = std::vector<graph::Value>;

/// The most layer calls in a model, counting those of nested models.
inline constexpr int64_t kMostCalls = 10'000;

/// One use of a layer in a model.
struct Call {
  LayerPtr layer;
  std::vector<Symbol> inputs;  ///< None for an Input.
  std::vector<graph::Type> outputs;
  int64_t depth = 0;       ///< The most calls between it and an Input.
  bool inference = false;  ///< Keras's `training=False`: runs as at inference, also in training.
};

/// The outputs of a call that has only its layer, its inputs and `inference` filled in.
std::vector<Symbol> make_call(Call wanted);

/// The options that every layer has.
struct CommonOptions {
  std::string name;
  bool trainable = true;
  Config activity_regularizer;

  /// Takes those that a layer's struct of options has.
  template <typename Options>
  static CommonOptions of(const Options& options) {
    CommonOptions common{.name = options.name};
    if constexpr (requires { options.trainable; }) common.trainable = options.trainable;
    if constexpr (requires { options.activity_regularizer; }) {
      common.activity_regularizer = options.activity_regularizer;
    }
    return common;
  }
};

/// A layer declares its options in its constructor and its weights in build(), and writes its
/// maths as graph ops in forward(). Gradients, files and back ends follow from those.
class LayerImpl {
 public:
  /// A layer inside another.
  struct Part {
    std::string path;  ///< Below its owner, in a weights file.
    std::string name;
    LayerPtr layer;
  };

  LayerImpl(const LayerImpl&) = delete;
  LayerImpl& operator=(const LayerImpl&) = delete;
  virtual ~LayerImpl() = default;

  /// Builds the layer if this is its first call, and adds its ops to the pass.
  Values call(Pass& pass, Values inputs);

  const std::string& class_name() const { return class_name_; }
  const std::string& name() const { return common_.name; }  ///< Empty if a model is to choose it.
  bool trainable() const { return common_.trainable; }

  /// As a Keras file holds them.
  const Config& options() const { return keras_options_; }
  void set_options(Config options) { keras_options_ = std::move(options); }

  std::deque<Weight>& own_weights() { return weights_; }

  /// Its own and its parts', each once, in Keras's order.
  std::vector<Weight*> weights();

  virtual std::vector<Part> parts() const { return {}; }

  /// The group that holds its own weights in a weights file.
  virtual std::string weights_path() const { return "vars"; }

  /// Whether it is called with a list of inputs, not with one.
  virtual bool takes_list() const { return false; }

  /// The layer calls that one call of it makes, its own included.
  virtual int64_t call_count() const { return 1; }

 protected:
  /// Declares the common options.
  LayerImpl(OptionReader& reader, CommonOptions common);
  LayerImpl(std::string class_name, CommonOptions common);

  /// Declares the weights. `input` is the first input's shape, which starts with kBatch.
  virtual void build(const Shape& /*input*/) {}
  virtual Values forward(Pass& pass, const Values& inputs) = 0;

  /// Otherwise Int32 inputs are cast to float32 for it.
  virtual bool takes_integers() const { return false; }

  const Weight& add_weight(Weight weight);

 private:
  std::string class_name_;
  CommonOptions common_;
  Config keras_options_;
  std::deque<Weight> weights_;
  bool built_ = false;
};

/// "layer 'name' (Dense)", or "Dense" if it has no name.
std::string describe_layer(std::string_view class_name, std::string_view name);

/// Refuses a name that Keras would.
void check_name(OptionReader& reader, const std::string& name);

/// With None for the batch axis, as Keras shows it.
Shape public_shape(const Shape& shape);

/// Throws InputError if `shape` has too many axes or elements, or an empty axis.
void check_size(const Shape& shape);

/// The layer that C++ options describe. Throws InputError, listing the bad ones.
template <typename Impl, typename Options>
Layer make_layer(const char* class_name, const Options& options) {
  Problems problems;
  OptionReader reader({.name = class_name}, describe_layer(class_name, options.name), problems);
  LayerPtr layer(new Impl(reader, options));
  layer->set_options(reader.finish());
  problems.raise();
  return Layer(std::move(layer));
}

}  // namespace tahr::nn
