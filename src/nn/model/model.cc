#include <tahr/nn/model.h>

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"
#include "core/memory.h"
#include "core/random.h"
#include "nn/model/model_impl.h"
#include "nn/transfer/trained_base.h"
#include "nn/weights/initializers.h"

namespace tahr {
namespace nn {
namespace {

void draw(Weight& weight, uint64_t seed, size_t place) {
  // Separates weights from the seed's other uses.
  constexpr uint64_t kWeightsStream = 0x77656967687473;
  const std::span<float> values = weight.allocate().edit();
  try {
    initialize(weight.initializer, weight.shape,
               derive_key(derive_key(seed, kWeightsStream), place), values);
  } catch (const InputError& error) {
    reject("cannot initialize '{}': {}", weight.name, error.what());
  }
  if (weight.after_initializer) weight.after_initializer(values);
}

std::vector<Shape> shapes_of(const std::vector<Symbol>& symbols) {
  std::vector<Shape> shapes(symbols.size());
  std::ranges::transform(symbols, shapes.begin(), &Symbol::shape);
  return shapes;
}

Scalar& find_scalar(const Model& model, std::string_view name) {
  const ModelImpl& impl = model.impl();
  Problems problems;
  impl.check_optimizer(problems);
  problems.raise();
  if (!impl.optimizer) reject("the model has no optimizer, so it has no '{}'", name);
  std::vector<std::string_view> known;
  for (Scalar& scalar : impl.optimizer->scalars()) {
    if (scalar.name() == name) return scalar;
    known.emplace_back(scalar.name());
  }
  if (impl.optimizer->options().find(name) != nullptr) {
    reject("{}'s '{}' is off or fixed, and cannot be set without compiling again",
           impl.optimizer->class_name(), name);
  }
  reject("the model has no scalar '{}'{}", name, suggest(name, known));
}

/// As in Keras, a Functional model is not in its weights' paths, and the first model to hold a
/// weight settles its path.
void set_weight_paths(LayerImpl& layer, const std::string& name, const std::string& outer) {
  std::string prefix = outer + name + "/";
  if (const auto* network = dynamic_cast<const Network*>(&layer)) {
    prefix = network->wiring().sequential ? name + "/" : "";
  } else if (layer.weights_path().starts_with("cell/")) {
    prefix += snake_case(layer.class_name()) + "_cell/";
  }
  for (Weight& weight : layer.own_weights()) {
    if (weight.path.empty()) weight.path = prefix + weight.name.substr(weight.name.rfind('/') + 1);
  }
  for (const LayerImpl::Part& part : layer.parts())
    set_weight_paths(*part.layer, part.name, prefix);
}

}  // namespace

std::vector<Weight*> ModelImpl::drawn_weights() {
  std::vector<Weight*> weights = network->weights();
  for (size_t place = 0; place < weights.size(); ++place) {
    if (weights[place]->variable) continue;
    Weight drawn = *weights[place];  // A draw that fails must not leave zeros behind.
    draw(drawn, seed, place);
    weights[place]->variable = drawn.variable;
  }
  return weights;
}

Model make_model(std::shared_ptr<Network> network) {
  const std::vector<Weight*> weights = network->weights();
  const double total = 4.0 * count_params(weights);
  if (total > memory_limit()) {
    const Weight* largest = std::ranges::max(
        weights, {}, [](const Weight* weight) { return element_count(weight->shape); });
    reject(
        "the weights need {}, and this machine has {} of memory; the largest is '{}', of shape {}",
        format_bytes(total), format_bytes(memory_limit()), largest->name,
        to_string(largest->shape));
  }
  std::string name = network->name().empty() ? snake_case(network->class_name()) : network->name();
  set_weight_paths(*network, name, "");
  auto model = std::make_shared<ModelImpl>(
      ModelImpl{.network = std::move(network), .name = std::move(name)});
  inherit_preprocessing(*model);
  return Model(std::move(model));
}

}  // namespace nn

void Model::initialize(uint64_t seed) {
  impl_->seed = seed;
  const std::vector<nn::Weight*> weights = impl_->network->weights();
  for (size_t place = 0; place < weights.size(); ++place) {
    if (weights[place]->variable) nn::draw(*weights[place], seed, place);
  }
}

const std::string& Model::name() const { return impl_->name; }

std::vector<Shape> Model::input_shapes() const {
  return nn::shapes_of(impl_->network->wiring().inputs);
}

std::vector<Shape> Model::output_shapes() const {
  return nn::shapes_of(impl_->network->wiring().outputs);
}

int64_t Model::count_params() const { return nn::count_params(impl_->network->weights()); }

std::vector<Tensor> Model::get_weights() const {
  std::vector<Tensor> values;
  for (const nn::Weight* weight : impl_->drawn_weights()) {
    values.push_back(weight->variable->value().clone());
  }
  return values;
}

void Model::set_weights(const std::vector<Tensor>& weights) {
  const std::vector<nn::Weight*> own = impl_->network->weights();
  if (weights.size() != own.size()) {
    reject("the model has {} weights, got {}", own.size(), weights.size());
  }
  for (size_t i = 0; i < own.size(); ++i) {
    if (weights[i].shape() != own[i]->shape) {
      reject("weight {} ('{}') has shape {}, got {}", i, own[i]->name, to_string(own[i]->shape),
             to_string(weights[i].shape()));
    }
  }
  for (size_t i = 0; i < own.size(); ++i) own[i]->allocate().assign(weights[i]);
}

std::vector<std::string> Model::scalar_names() const {
  std::vector<std::string> names;
  if (!impl_->optimizer) return names;
  for (const nn::Scalar& scalar : impl_->optimizer->scalars()) names.push_back(scalar.name());
  return names;
}

double Model::scalar(std::string_view name) const { return nn::find_scalar(*this, name).get(); }

void Model::set_scalar(std::string_view name, double value) {
  nn::Scalar& scalar = nn::find_scalar(*this, name);
  if (impl_->optimizer->is_scheduled() && &scalar == &impl_->optimizer->learning_rate()) {
    reject(
        "the learning rate follows a schedule, so it cannot be set; give the optimizer a number");
  }
  scalar.set(value);
}

const Config& Model::preprocessing() const { return impl_->preprocessing; }

void Model::set_preprocessing(Config preprocessing) {
  impl_->preprocessing = std::move(preprocessing);
}

Layer Model::as_layer() const {
  if (!impl_->preprocessing.is_map()) return Layer(impl_->network);
  return Layer(std::make_shared<nn::TrainedBase>(*impl_->network, impl_->preprocessing));
}

Model functional(const std::vector<Symbol>& inputs, const std::vector<Symbol>& outputs,
                 const std::string& name) {
  return nn::make_model(std::make_shared<nn::Network>(nn::Network::Wiring{inputs, outputs}, name));
}

Model sequential(const Symbol& input, const std::vector<Layer>& layers, const std::string& name) {
  return nn::make_model(std::make_shared<nn::Network>(nn::chain(input, layers), name));
}

}  // namespace tahr
