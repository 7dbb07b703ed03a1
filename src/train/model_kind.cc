#include "train/model_kind.h"

#include "core/fail.h"
#include "nn/model/model_impl.h"
#include "nn/step/step_graph.h"

namespace tahr::train {
namespace {

// Any length serves an unknown axis here.
std::optional<nn::StepGraph> predicting_step(const Model& model) {
  constexpr int64_t kAnyLength = 256;
  nn::BatchLayout layout;
  for (const Shape& shape : model.input_shapes()) {
    std::ranges::replace(layout.x.emplace_back(shape.begin() + 1, shape.end()), kUnknown,
                         kAnyLength);
  }
  try {
    return std::optional<nn::StepGraph>(std::in_place, model, nn::Mode::Predict, layout);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool ends_in(const Model& model, graph::Op op) {
  const std::optional<nn::StepGraph> step = predicting_step(model);
  return step && step->graph().outputs()[0].op() == op;
}

bool takes_logits(const nn::Measure& loss) {
  const Config* options = loss.config.is_map() ? loss.config.find("config") : nullptr;
  const Config* from_logits = options != nullptr ? options->find("from_logits") : nullptr;
  return from_logits != nullptr && *from_logits == true;
}

bool is_categorical_crossentropy(const nn::Measure& loss) {
  const Config& name = loss.config.is_map() ? loss.config.at("class_name") : loss.config;
  const std::string text = to_string(name);
  return loss.target != nn::TargetKind::Probabilities && text.find("rossentropy") != text.npos;
}

}  // namespace

std::optional<Classifier> as_classifier(const Model& model) {
  const std::vector<Shape> outputs = model.output_shapes();
  if (outputs.size() != 1 || outputs[0].size() != 2 || outputs[0][1] < 1) return std::nullopt;
  const int64_t scores = outputs[0][1];
  nn::Problems unsupported;
  const std::optional<nn::Measure> loss = model.impl().read_objectives(unsupported).at(0).loss;
  const nn::TargetKind kind = loss ? loss->target : nn::TargetKind::Numbers;
  if (scores > 1) {
    const bool is_categorical =
        kind == nn::TargetKind::Distributions || kind == nn::TargetKind::ClassNumbers;
    if (is_categorical || ends_in(model, graph::Op::Softmax)) return Classifier{scores};
  } else if (kind == nn::TargetKind::Probabilities) {
    return Classifier{1, takes_logits(*loss) && !ends_in(model, graph::Op::Sigmoid) ? 0 : 0.5F};
  } else if (!loss && ends_in(model, graph::Op::Sigmoid)) {
    return Classifier{1, 0.5F};
  }
  return std::nullopt;
}

Classifier expect_classifier(const Model& model) {
  if (const std::optional<Classifier> classifier = as_classifier(model)) return *classifier;
  reject("a report needs a model whose one output chooses a class for each row");
}

std::vector<OutputKind> output_kinds(const Model& model) {
  nn::Problems unsupported;
  const std::vector<nn::Objective> objectives = model.impl().read_objectives(unsupported);
  const std::vector<Shape> shapes = model.output_shapes();
  const auto ends_in_one = [](const Shape& shape) { return shape.size() > 1 && shape.back() == 1; };
  const std::optional<nn::StepGraph> step =
      std::ranges::any_of(shapes, ends_in_one) ? predicting_step(model) : std::nullopt;
  std::vector<OutputKind> kinds;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const std::optional<nn::Measure>& loss = objectives.at(i).loss;
    if (!loss || shapes[i].size() < 2 || loss->class_axis != -1) continue;
    kinds.push_back({.units = shapes[i].back(),
                     .is_softmax = step && step->graph().outputs()[i].op() == graph::Op::Softmax,
                     .has_categorical_loss = is_categorical_crossentropy(*loss)});
  }
  return kinds;
}

std::vector<std::string> class_names_of(const Model& model, int64_t classes,
                                        const std::vector<std::string>& others) {
  std::vector<std::string> names;
  if (const Config* saved = model.preprocessing().find("class_names")) {
    for (const Config& name : saved->as_list()) names.push_back(name.as_string());
  }
  if (names.empty()) names = others;
  if (std::ssize(names) > classes) names.clear();
  while (std::ssize(names) < classes) names.push_back(std::to_string(names.size()));
  return names;
}

std::optional<int64_t> token_count(const Model& model) {
  const std::optional<nn::StepGraph> step = predicting_step(model);
  if (!step || !step->bounds().at(0)) return std::nullopt;
  return static_cast<int64_t>(step->bounds()[0]->high) + 1;
}

}  // namespace tahr::train
