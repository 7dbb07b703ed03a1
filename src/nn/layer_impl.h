#pragma once

#include <tahr/nn/layers.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "nn/options/option_reader.h"
#include "nn/step/forward_context.h"
#include "nn/weights/weight.h"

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
  int64_t depth = 0;       ///< The most calls on a path from an Input to this one.
  bool inference = false;  ///< Keras's `training=False`: runs as at inference, also in training.

  /// The sorted keywords of the inputs that are given by keyword, which come last in `inputs`. A
  /// list repeats its keyword.
  std::vector<std::string> keywords;
  Config flags;  ///< The keyword arguments that are not tensors: a map, or null.
};

/// What one call gives a layer. A mask is float32, 0 where a step is to be skipped and else 1, and
/// usually has the shape of its value without the last axis.
struct Arguments {
  Values inputs;
  Values masks;  ///< One for each input, empty where it has none. Or none at all.
  std::vector<std::pair<std::string, graph::Value>> tensors;  ///< The tensors given by keyword.
  Config flags;

  graph::Value mask(size_t input = 0) const {
    return input < masks.size() ? masks[input] : graph::Value();
  }
  Values all(std::string_view keyword) const;
  graph::Value find(std::string_view keyword) const;  ///< May be empty.
  bool flag(std::string_view keyword) const;
};

struct Results {
  Values values;
  Values masks;  ///< LayerImpl::invoke() returns one for each value, empty where it has none.
};

/// What becomes of a mask has changed among Keras's releases. These defaults are what Keras
/// documents.
struct MaskRules {
  /// A merged step counts if it does in any input, and products and extrema leave out the masked
  /// inputs. Otherwise it must count in all that have a mask.
  bool merges_take_any = true;
  bool recurrence_passes_on = true;  ///< Also for Bidirectional and TimeDistributed.
  bool states_hide_mask =
      false;  ///< A call with an initial state uses only a mask that it is given.
  bool attention_strips_inputs = false;  ///< Later users of its inputs find no mask.
  bool softmax_zeroes = true;  ///< A row that is all masked gives zeros, not equal shares.
};

/// Splits the values and masks of a call's inputs into positional and keyword arguments.
Arguments arguments_of(const Call& call, Results given);

/// The outputs of a call that has all but `outputs` and `depth` filled in.
std::vector<Symbol> make_call(Call wanted);

/// The options that every layer has.
struct CommonOptions {
  std::string name;
  bool trainable = true;
  Config activity_regularizer;

  /// Copies the common options that a layer's struct of options has.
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

  /// Builds the layer if this is its first call, and adds its ops to the context.
  Results invoke(ForwardContext& context, Arguments arguments);

  /// As invoke(), with no masks and no keywords.
  Values call(ForwardContext& context, Values inputs);

  const std::string& class_name() const { return class_name_; }
  const std::string& name() const { return common_.name; }  ///< Empty if a model is to choose it.
  bool trainable() const { return common_.trainable; }

  /// Freezes or unfreezes the layer, and its parts unless `alone`.
  void set_trainable(bool trainable, bool alone = false);

  /// The layer's options, as a Keras file holds them.
  const Config& options() const { return keras_options_; }
  void set_options(Config options) { keras_options_ = std::move(options); }

  std::deque<Weight>& own_weights() { return weights_; }

  /// The layer's weights and its parts', each once, in Keras's order.
  std::vector<Weight*> weights();

  virtual std::vector<Part> parts() const { return {}; }

  /// The group that holds its own weights in a weights file.
  virtual std::string weights_path() const { return "vars"; }

  /// Whether the layer is called with a list of inputs, not with one.
  virtual bool takes_list() const { return false; }

  /// Whether its calls may have this keyword argument. A tensor 'mask' replaces the inputs' own.
  virtual bool takes_keyword(std::string_view /*keyword*/) const { return false; }

  /// The mask rules of the Keras release that wrote the layer.
  const MaskRules& mask_rules() const { return mask_rules_; }
  void set_mask_rules(const MaskRules& rules) { mask_rules_ = rules; }

  /// The layer calls that one call of this layer makes, its own included.
  virtual int64_t call_count() const { return 1; }

 protected:
  /// Declares the common options.
  LayerImpl(OptionReader& reader, CommonOptions common);
  LayerImpl(std::string class_name, CommonOptions common);

  /// Declares the weights. `input` is the first input's shape, which starts with kBatch.
  virtual void build(const Shape& /*input*/) {}

  /// A layer has forward(); or respond(), if it reads or makes masks, or takes keywords.
  virtual Values forward(ForwardContext& context, const Values& inputs);
  virtual Results respond(ForwardContext& context, const Arguments& arguments);

  /// Whether forward()'s output has its input's mask: Keras's `supports_masking`.
  virtual bool keeps_mask() const { return false; }

  /// Whether the layer takes Int32 inputs. If not, they are cast to float32.
  virtual bool takes_integers() const { return false; }

  const Weight& add_weight(Weight weight);

 private:
  std::string class_name_;
  CommonOptions common_;
  Config keras_options_;
  std::deque<Weight> weights_;
  MaskRules mask_rules_;
  bool built_ = false;
};

/// "layer 'name' (Dense)", or "Dense" if it has no name.
std::string describe_layer(std::string_view class_name, std::string_view name);

/// Refuses a name that Keras would.
void check_name(OptionReader& reader, const std::string& name);

/// The shape with None for the batch axis, as Keras shows it.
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
