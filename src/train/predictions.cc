#include <fmt/format.h>
#include <tahr/train/predictions.h>

#include <algorithm>
#include <optional>

#include "core/fail.h"
#include "nn/model_impl.h"
#include "nn/step.h"
#include "storage/file.h"
#include "storage/npy.h"
#include "train/csv.h"
#include "train/model_output.h"

namespace tahr {
namespace {

// The op that makes the model's first output. Any length serves an unknown axis here.
std::optional<graph::Op> last_op(const Model& model) {
  constexpr int64_t kAnyLength = 256;
  nn::BatchLayout layout;
  for (const Shape& shape : model.input_shapes()) {
    std::ranges::replace(layout.x.emplace_back(shape.begin() + 1, shape.end()), kUnknown,
                         kAnyLength);
  }
  try {
    return nn::Step(model, nn::Mode::Predict, layout).graph().outputs()[0].op();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// If the output chooses among classes: the value above which a lone score means class 1.
std::optional<float> class_threshold(const Model& model, int64_t scores) {
  nn::Problems unsupported;
  const std::optional<nn::Measure> loss = model.impl().read_objectives(unsupported).at(0).loss;
  const nn::TargetKind kind = loss ? loss->target : nn::TargetKind::Numbers;
  const std::optional<graph::Op> op = last_op(model);
  if (scores > 1) {
    const bool is_categorical =
        kind == nn::TargetKind::Distributions || kind == nn::TargetKind::ClassNumbers;
    return is_categorical || op == graph::Op::Softmax ? std::optional(0.0F) : std::nullopt;
  }
  if (kind == nn::TargetKind::Probabilities) {
    const bool from_logits =
        loss->config.is_map() && loss->config.at("config").at("from_logits").as_bool();
    return from_logits && op != graph::Op::Sigmoid ? 0 : 0.5F;
  }
  return !loss && op == graph::Op::Sigmoid ? std::optional(0.5F) : std::nullopt;
}

int64_t row_size(const Tensor& output) { return output.size() / output.shape()[0]; }

std::string csv_header(const std::vector<Tensor>& outputs, bool has_classes) {
  std::string header = has_classes ? "row,class" : "row";
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = outputs.size() == 1 ? "y" : fmt::format("y{}", i);
    for (int64_t j = 0; j < row_size(outputs[i]); ++j) header += fmt::format(",{}_{}", name, j);
  }
  return header + "\n";
}

}  // namespace

std::vector<std::string> predicted_classes(const Model& model, const std::vector<Tensor>& outputs) {
  if (outputs.size() != 1 || outputs[0].shape().size() != 2) return {};
  const int64_t scores = outputs[0].shape()[1];
  const std::optional<float> threshold = class_threshold(model, scores);
  if (!threshold) return {};

  const Config* names = model.preprocessing().find("class_names");
  const bool is_named = names != nullptr && names->as_list().size() == std::max<size_t>(scores, 2);
  std::vector<std::string> classes;
  for (int64_t row = 0; row < outputs[0].shape()[0]; ++row) {
    const std::span<const float> values = outputs[0].values<float>().subspan(row * scores, scores);
    const int64_t label = scores == 1 ? static_cast<int64_t>(values[0] > *threshold)
                                      : std::ranges::max_element(values) - values.begin();
    classes.push_back(is_named ? names->as_list()[label].as_string() : std::to_string(label));
  }
  return classes;
}

void write_predictions(const Model& model, const std::vector<Tensor>& outputs,
                       const std::function<void(std::string_view)>& write) {
  constexpr size_t kPieceBytes = size_t{1} << 16;
  const std::vector<std::string> classes = predicted_classes(model, outputs);
  std::string text = csv_header(outputs, !classes.empty());
  for (int64_t row = 0; row < outputs.at(0).shape()[0]; ++row) {
    text += std::to_string(row);
    if (!classes.empty()) text += "," + train::csv_text(classes[row]);
    for (const Tensor& output : outputs) {
      const int64_t size = row_size(output);
      for (const float value : output.values<float>().subspan(row * size, size)) {
        fmt::format_to(std::back_inserter(text), ",{}", value);
      }
    }
    text += '\n';
    if (text.size() >= kPieceBytes) write(std::exchange(text, {}));
  }
  write(text);
}

void save_predictions(const Model& model, const std::vector<Tensor>& outputs,
                      const std::string& path) {
  train::check_predictions_output(model, path);
  if (path.ends_with(".npy")) {
    storage::write_npy(path, outputs.at(0));
  } else if (path.ends_with(".npz")) {
    storage::NamedTensors arrays;
    for (const Tensor& output : outputs)
      arrays.emplace_back(fmt::format("y{}", arrays.size()), output);
    storage::write_npz(path, arrays);
  } else {
    storage::AtomicFile file(path);
    write_predictions(model, outputs, [&](std::string_view text) { file.write(text); });
    file.commit();
  }
}

}  // namespace tahr
