#include "nn/layer_impl.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/array_ops.h"
#include "nn/weights/constraints.h"
#include "nn/weights/regularizers.h"

namespace tahr::nn {
namespace {

/// Keras writes a policy as its name, or as an object that holds its name.
Config resolve_dtype_policy(const Config& policy) {
  const Config& name = policy.is_map() ? policy.at("config").at("name") : policy;
  if (name == "mixed_bfloat16" || name == "mixed_float16") return name;
  if (!name.is_null() && name != "float32") {
    reject("{} is not supported, only 'float32', 'mixed_bfloat16' and 'mixed_float16'",
           to_string(name));
  }
  return "float32";
}

/// A wrapper's options hold those of the layers inside it.
void record_trainable(Config& options, bool trainable) {
  if (options.is_list()) {
    Config::List items = options.as_list();
    for (Config& item : items) record_trainable(item, trainable);
    options = std::move(items);
  } else if (options.is_map()) {
    for (const auto& entry : options.as_map()) record_trainable(options[entry.first], trainable);
    if (options.find("trainable") != nullptr) options["trainable"] = trainable;
  }
}

void collect_weights(LayerImpl& layer, std::set<const LayerImpl*>& seen,
                     std::vector<Weight*>& weights) {
  if (!seen.insert(&layer).second) return;
  for (Weight& weight : layer.own_weights()) weights.push_back(&weight);
  for (const LayerImpl::Part& part : layer.parts()) collect_weights(*part.layer, seen, weights);
}

}  // namespace

LayerImpl::LayerImpl(std::string class_name, CommonOptions common)
    : class_name_(std::move(class_name)), common_(std::move(common)) {}

LayerImpl::LayerImpl(OptionReader& reader, CommonOptions common)
    : LayerImpl(reader.spec().name, std::move(common)) {
  reader.text("name", common_.name);
  check_name(reader, name());
  reader.flag("trainable", common_.trainable);
  Config dtype;
  reader.any("dtype", dtype, resolve_dtype_policy);
  reader.any("activity_regularizer", common_.activity_regularizer, resolve_regularizer);
}

Results LayerImpl::invoke(ForwardContext& context, Arguments arguments) {
  Values& inputs = arguments.inputs;
  if (inputs.empty()) reject("it has no input");
  if (inputs.size() > 1 && !takes_list()) reject("it takes one input, got {}", inputs.size());
  const auto check_keywords = [&](const auto& entries) {
    for (const auto& [keyword, value] : entries) {
      if (!takes_keyword(keyword)) reject("the call's argument '{}' is not supported", keyword);
    }
  };
  check_keywords(arguments.tensors);
  if (!arguments.flags.is_null()) check_keywords(arguments.flags.as_map());
  if (const Values masks = arguments.all("mask"); !masks.empty()) {
    arguments.masks.clear();
    for (const graph::Value mask : masks) arguments.masks.push_back(truth(mask));
  }
  if (!takes_integers()) {
    for (graph::Value& input : inputs) input = cast(input, DType::Float32);
  }
  if (!built_) {
    weights_.clear();  // A failed build may have left some.
    build(inputs[0].shape());
    built_ = true;
  }
  // Each part of a layer has a generator of its own, whose name extends its owner's.
  std::string owner = context.draw_as({});
  context.draw_as(owner + "/" + name());
  Results results = respond(context, arguments);
  context.draw_as(std::move(owner));
  results.masks.resize(results.values.size());
  for (const graph::Value output : results.values) {
    check_size(output.shape());
    if (common_.activity_regularizer.is_null()) continue;
    context.add_penalty(penalty(common_.activity_regularizer, cast(output, DType::Float32)));
  }
  return results;
}

Values LayerImpl::call(ForwardContext& context, Values inputs) {
  return invoke(context, {.inputs = std::move(inputs)}).values;
}

Values LayerImpl::forward(ForwardContext& /*context*/, const Values& /*inputs*/) {
  fail("{} has neither forward() nor respond()", class_name_);
}

Results LayerImpl::respond(ForwardContext& context, const Arguments& arguments) {
  return {forward(context, arguments.inputs), {keeps_mask() ? arguments.mask() : graph::Value()}};
}

void LayerImpl::set_trainable(bool trainable, bool alone) {
  common_.trainable = trainable;
  for (Weight& weight : weights_) weight.trainable = weight.learned && trainable;
  if (alone) return;
  record_trainable(keras_options_, trainable);
  for (const Part& part : parts()) part.layer->set_trainable(trainable);
}

std::vector<Weight*> LayerImpl::weights() {
  std::set<const LayerImpl*> seen;
  std::vector<Weight*> weights;
  collect_weights(*this, seen, weights);
  return weights;
}

const Weight& LayerImpl::add_weight(Weight weight) {
  check_size(weight.shape);
  graph::Graph trial;  // A constraint that does not fit is refused now, not when training starts.
  constrain(weight.constraint, trial.input({DType::Float32, weight.shape}));
  weight.learned = weight.trainable;
  weight.trainable = weight.learned && trainable();
  weight.name = (name().empty() ? snake_case(class_name_) : name()) + "/" + weight.name;
  return weights_.emplace_back(std::move(weight));
}

std::string describe_layer(std::string_view class_name, std::string_view name) {
  if (name.empty()) return std::string(class_name);
  return fmt::format("layer {} ({})", to_string(Config(std::string(name))), class_name);
}

void check_name(OptionReader& reader, const std::string& name) {
  if (std::ranges::any_of(name, [](unsigned char c) { return c == '/' || c < ' '; })) {
    reader.refuse("name", "it cannot hold '/' or a control character");
  }
}

Shape public_shape(const Shape& shape) {
  Shape shown = shape;
  std::ranges::replace(shown, graph::kBatch, kUnknown);
  return shown;
}

void check_size(const Shape& shape) {
  constexpr size_t kMostAxes = 8;
  constexpr double kMostElements = 0x1p40;
  if (shape.size() > kMostAxes) {
    reject("a shape may have {} axes, got {}", kMostAxes, shape.size());
  }
  double elements = 1;
  for (const int64_t length : shape) elements *= length < 0 ? 1 : static_cast<double>(length);
  if (elements == 0) reject("the shape {} is empty", to_string(public_shape(shape)));
  if (elements > kMostElements) {
    reject("the shape {} is too large for any memory", to_string(public_shape(shape)));
  }
}

}  // namespace tahr::nn
