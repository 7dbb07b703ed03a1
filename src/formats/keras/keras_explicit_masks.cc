#include <tahr/nn/math_layers.h>

#include <algorithm>
#include <functional>
#include <map>

#include "formats/keras/keras_masks.h"
#include "formats/keras/keras_network.h"
#include "graph/ops.h"
#include "graph/rewrites/patterns.h"
#include "nn/model/model_impl.h"

namespace tahr::formats {
namespace {

using graph::Op;
using graph::Value;
using nn::LayerPtr;
using nn::Network;
using NetworkPtr = std::shared_ptr<Network>;

/// While this object lives, a model's layers follow the mask rules of today's Keras.
class TodaysRules {
 public:
  explicit TodaysRules(nn::LayerImpl& model) { replace(model); }
  TodaysRules(const TodaysRules&) = delete;
  TodaysRules& operator=(const TodaysRules&) = delete;

  ~TodaysRules() {
    for (const auto& [layer, rules] : own_) layer->set_mask_rules(rules);
  }

 private:
  void replace(nn::LayerImpl& layer) {
    if (!own_.try_emplace(&layer, layer.mask_rules()).second) return;
    layer.set_mask_rules(mask_rules_of(kKerasMinorVersion));
    if (layer.class_name() == "Bidirectional") return;  // The wrapper decides for both directions.
    for (const nn::LayerImpl::Part& part : layer.parts()) replace(*part.layer);
  }

  std::map<nn::LayerImpl*, nn::MaskRules> own_;
};

nn::Arguments fresh_inputs(graph::Graph& graph, const Network& network) {
  nn::Arguments arguments;
  for (const Symbol& input : network.wiring().inputs)
    arguments.inputs.push_back(graph.input(input.call()->outputs[0]));
  return arguments;
}

/// Equal nodes are shared, so the same maths gives the same Values.
bool is_the_same_today(Network& network) {
  graph::Graph graph;
  const nn::Arguments arguments = fresh_inputs(graph, network);
  const Value keys = graph.input({DType::Int32, {graph::kBatch, 2}});
  const auto outputs = [&] {
    nn::ForwardContext pass(graph, nn::ForwardContext::Kind::Training, keys);
    return network.invoke(pass, arguments).values;
  };
  const nn::Values own = outputs();
  const TodaysRules rules(network);
  return outputs() == own;
}

/// The same values with no mask.
Symbol unmasked(const Symbol& x) { return KerasOp("multiply", {{"x2", 1}})(x); }

/// A model hands the mask that it is given on with its input, and no layer does.
Symbol masked(const Symbol& x, const Symbol& mask) {
  const Shape shape = x.shape();
  const Symbol input = Input({shape.begin() + 1, shape.end()});
  const Layer carrier(std::make_shared<Network>(nn::chain(input, {Layer(Config("Identity"))}), ""));
  return carrier.apply({unmasked(x)}, {.mask = mask})[0];
}

/// The mask that comes with x: Multiply puts ones in the place of what is masked.
Symbol revealed_mask(const Symbol& x, int rank) {
  const Symbol zeros = Rescaling({.scale = 0.0})(x);
  const Symbol filled = Multiply()({zeros, KerasOp("ones_like")(zeros)});
  Config::List axes;
  for (int64_t axis = rank; axis < std::ssize(x.shape()); ++axis) axes.emplace_back(axis);
  return KerasOp("logical_not")(KerasOp("any", {{"axis", axes}})(filled));
}

/// Thrown when a mask comes from inside a nested model, by a way that the model's inputs do not
/// show.
struct OutOfReach {};

/// Makes each call of one network again, with every mask that it heeds spelled out.
class Rewirer {
 public:
  /// `given` are the masks of the network's inputs, in any graph.
  static NetworkPtr rewire(const Network& network, const nn::Values& given,
                           std::map<LayerPtr, LayerPtr>& nested) {
    graph::Graph graph;
    nn::Arguments arguments = fresh_inputs(graph, network);
    for (const Value mask : given)
      arguments.masks.push_back(mask ? graph.input(mask.type()) : mask);
    nn::ForwardContext pass(graph, nn::ForwardContext::Kind::Shapes);
    Rewirer rewirer(network, nested);
    network.run(pass, arguments, std::bind_front(&Rewirer::repeat, &rewirer));

    Network::Wiring wiring = network.wiring();
    for (Symbol& output : wiring.outputs)
      output = rewirer.made_[output.call().get()][output.output()];
    wiring.sequential = wiring.sequential && !rewirer.has_branched_;
    return std::make_shared<Network>(std::move(wiring), network.name(), network.trainable());
  }

 private:
  Rewirer(const Network& network, std::map<LayerPtr, LayerPtr>& nested)
      : network_(network), nested_(nested) {}

  void repeat(const nn::Call& call, const nn::Arguments& arguments, const nn::Results& results) {
    std::vector<Symbol>& made = made_[&call];
    if (call.inputs.empty()) {
      made = {*std::ranges::find(network_.wiring().inputs, &call,
                                 [](const Symbol& input) { return input.call().get(); })};
      if (results.masks[0]) carriers_.emplace(results.masks[0], made[0]);
    } else {
      made = call_again(call, arguments, results.masks[0]);
    }
    for (size_t i = 0; i < made.size(); ++i) {
      symbols_.emplace(results.values[i], made[i]);
      // A comparison gives Int32, but a mask is made from the floats behind that.
      symbols_.emplace(cast(results.values[i], DType::Float32), made[i]);
    }
    masks_[&call] = results.masks;
  }

  std::vector<Symbol> call_again(const nn::Call& old, const nn::Arguments& arguments,
                                 Value result_mask) {
    nn::Call call = old;
    call.outputs.clear();
    for (Symbol& input : call.inputs) input = made_.at(input.call().get())[input.output()];
    const nn::LayerImpl& layer = *old.layer;
    const bool is_told = !arguments.all("mask").empty();
    const bool any_mask =
        std::ranges::any_of(arguments.masks, [](Value mask) { return bool(mask); });
    if (const auto* inner = dynamic_cast<const Network*>(&layer);
        inner != nullptr && (any_mask || is_told || has_masks(layer))) {
      if (!nested_.contains(old.layer))
        nested_[old.layer] =
            rewire(*inner, is_told ? arguments.all("mask") : arguments.masks, nested_);
      call.layer = nested_.at(old.layer);
    }
    if (!any_mask || is_told) return nn::make_call(std::move(call));

    const std::string& kind = layer.class_name();
    const bool is_merge = kind == "Multiply" || kind == "Maximum" || kind == "Minimum";
    const bool is_blind = is_merge && !layer.mask_rules().merges_take_any;
    if (layer.takes_keyword("mask") && !layer.takes_list()) {
      if (!layer.mask_rules().states_hide_mask || arguments.all("initial_state").empty()) {
        tell(call, express(arguments.mask()));
      }
    } else if (is_merge || layer.takes_keyword("mask") || layer.takes_keyword("attention_mask")) {
      renew_masks(old, arguments, is_blind, call.inputs);
    }
    const std::vector<Symbol> made = nn::make_call(std::move(call));
    const bool is_output =
        std::ranges::any_of(network_.wiring().outputs,
                            [&](const Symbol& output) { return output.call().get() == &old; });
    return is_blind && !is_output ? std::vector{masked(made[0], express(result_mask))} : made;
  }

  static void tell(nn::Call& call, const Symbol& mask) {
    const auto place = std::ranges::lower_bound(call.keywords, "mask");
    call.inputs.insert(call.inputs.end() - (call.keywords.end() - place), mask);
    call.keywords.insert(place, "mask");
  }

  /// Gives the call copies of its inputs that have the masks that they should, or none if `blind`.
  void renew_masks(const nn::Call& old, const nn::Arguments& arguments, bool blind,
                   std::vector<Symbol>& inputs) {
    std::map<std::pair<const nn::Call*, int>, Symbol> copies;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::pair source = {old.inputs[i].call().get(), old.inputs[i].output()};
      const Value mask = masks_.at(source.first)[source.second];
      if (!mask || std::ranges::count(arguments.masks, mask) == 0) continue;
      if (!copies.contains(source))
        copies.emplace(source, blind ? unmasked(inputs[i]) : masked(inputs[i], express(mask)));
      inputs[i] = copies.at(source);
    }
  }

  Symbol express(Value value) {
    has_branched_ = true;
    if (!symbols_.contains(value)) symbols_.emplace(value, translate(value));
    return symbols_.at(value);
  }

  /// The ops that Embedding, Masking and the merges make masks with, as Keras's.
  Symbol translate(Value value) {
    if (carriers_.contains(value)) return revealed_mask(carriers_.at(value), value.rank());
    const auto of_inputs = [&](const Layer& op) {
      std::vector<Symbol> inputs;
      for (const Value input : value.node().inputs) inputs.push_back(express(input));
      return op(inputs);
    };
    switch (value.op()) {
      case Op::Cast: return express(value.input(0));
      case Op::Maximum: return of_inputs(KerasOp("logical_or"));
      case Op::Minimum: return of_inputs(KerasOp("logical_and"));
      case Op::Concat:
        return of_inputs(KerasOp("concatenate", {{"axis", value.node().get<int64_t>()}}));
      case Op::Max: return of_inputs(KerasOp("any", {{"axis", -1}, {"keepdims", true}}));
      case Op::Reshape:
        if (value.input(0).rank() != value.rank() + 1 || value.input(0).shape().back() != 1) break;
        return of_inputs(KerasOp("squeeze", {{"axis", -1}}));
      case Op::Broadcast: return all_true(value.shape());
      case Op::Sub:
        if (value.input(1).op() != Op::Equal || !constant_of(value.input(1).input(1))) break;
        return KerasOp("not_equal", {{"x2", double{*constant_of(value.input(1).input(1))}}})(
            express(value.input(1).input(0)));
      default: break;
    }
    throw OutOfReach();
  }

  Symbol all_true(const Shape& shape) const {
    for (const auto& [value, symbol] : symbols_) {
      if (value.rank() == std::ssize(shape) + 1 &&
          std::equal(shape.begin(), shape.end(), value.shape().begin())) {
        return KerasOp("any", {{"axis", -1}})(KerasOp("ones_like")(symbol));
      }
    }
    throw OutOfReach();
  }

  const Network& network_;
  std::map<LayerPtr, LayerPtr>& nested_;  // The nested models that are rewired already.
  std::map<const nn::Call*, std::vector<Symbol>> made_;
  std::map<const nn::Call*, nn::Values> masks_;
  std::map<Value, Symbol> symbols_;
  std::map<Value, Symbol> carriers_;  // For a mask from outside, the input that it comes with.
  bool has_branched_ = false;
};

}  // namespace

Model with_explicit_masks(const Model& model) {
  Network& network = *model.impl().network;
  if (!has_masks(network)) return model;
  model.impl().drawn_weights();
  if (is_the_same_today(network)) return model;
  try {
    std::map<LayerPtr, LayerPtr> nested;
    auto rewired = std::make_shared<nn::ModelImpl>(model.impl());
    rewired->network = Rewirer::rewire(network, {}, nested);
    return Model(std::move(rewired));
  } catch (const OutOfReach&) {
    // The model's own rules still go into the file, so Tahr reads back the same model.
    return model;
  }
}

}  // namespace tahr::formats
