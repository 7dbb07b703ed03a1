#include <tahr/train/class_report.h>

#include <algorithm>

#include "core/fail.h"
#include "storage/text/unicode.h"
#include "train/engine/bound_dataset.h"
#include "train/model_kind.h"

namespace tahr {
namespace {

using Scores = ClassReport::Scores;

constexpr int64_t kLargestMatrix = 1000;
constexpr size_t kLargestPrintedMatrix = 40;

struct Counts {
  int64_t labelled = 0;
  int64_t predicted = 0;
  int64_t right = 0;
};

double ratio(double part, double whole) { return whole == 0 ? 0 : part / whole; }

Scores average(std::string name, const std::vector<Scores>& classes,
               const std::vector<int64_t>& weights) {
  Scores mean{.name = std::move(name)};
  double total = 0;
  for (size_t i = 0; i < classes.size(); ++i) {
    const auto weight = static_cast<double>(weights[i]);
    mean.precision += weight * classes[i].precision;
    mean.recall += weight * classes[i].recall;
    mean.f1 += weight * classes[i].f1;
    mean.support += classes[i].support;
    total += weight;
  }
  for (double* score : {&mean.precision, &mean.recall, &mean.f1}) *score = ratio(*score, total);
  return mean;
}

void score(const std::vector<Counts>& counts, const std::vector<std::string>& names,
           ClassReport& report) {
  std::vector<int64_t> occurs;
  std::vector<int64_t> supports;
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto [labelled, predicted, right] = counts[i];
    report.classes.push_back({names[i], ratio(right, predicted), ratio(right, labelled),
                              ratio(2 * right, labelled + predicted), labelled});
    occurs.push_back(labelled + predicted > 0 ? 1 : 0);
    supports.push_back(labelled);
  }
  report.macro_average = average("macro average", report.classes, occurs);
  report.weighted_average = average("weighted average", report.classes, supports);
}

std::string printable(std::string_view name) {
  const std::string quoted = storage::excerpt(name);
  return quoted.substr(1, quoted.size() - 2);
}

std::string draw_matrix(const ClassReport& report, size_t name_width) {
  int64_t largest = std::ssize(report.classes);
  for (const auto& row : report.confusion) largest = std::max(largest, std::ranges::max(row));
  const size_t width = std::to_string(largest).size() + 2;
  std::string text = "\nConfusion matrix: a row for each label, a column for each prediction\n";
  text.append(name_width + 4, ' ');
  for (size_t i = 0; i < report.classes.size(); ++i) text += fmt::format("{:>{}}", i, width);
  for (size_t i = 0; i < report.classes.size(); ++i) {
    text += fmt::format("\n{:<{}}{:>3}:", printable(report.classes[i].name), name_width, i);
    for (const int64_t count : report.confusion[i]) text += fmt::format("{:>{}}", count, width);
  }
  return text + "\n";
}

Config config_of(const Scores& scores) {
  return Config::Map{{"name", scores.name},
                     {"precision", scores.precision},
                     {"recall", scores.recall},
                     {"f1", scores.f1},
                     {"support", scores.support}};
}

}  // namespace

ClassReport class_report(const Model& model, const Dataset& data, const InferenceOptions& options) {
  const train::Classifier classifier = train::expect_classifier(model);
  const int64_t classes = classifier.classes();
  const data::Layout layout = train::lay_out(model, nn::Mode::Evaluate, data);
  const int64_t width = element_count(layout.targets.at(0).shape);
  if (width != 1 && width != classifier.scores) {
    reject("{}: labels of shape {} do not fit a model of {} classes", data.name(),
           to_string(layout.targets[0].shape), classes);
  }
  const Tensor outputs = predict(model, data, options).at(0);
  const Tensor targets = data.y().cast(DType::Float32);

  ClassReport report;
  if (classes <= kLargestMatrix) report.confusion.assign(classes, std::vector<int64_t>(classes));
  std::vector<Counts> counts(classes);
  const train::Classifier of_targets{width, 0.5F};
  for (int64_t row = 0; row < data.size(); ++row) {
    const std::span<const float> target = targets.values<float>().subspan(row * width, width);
    const bool is_number = width != classifier.scores;
    // Skips labels outside the classes, which a loss may be told to ignore.
    if (is_number && !(target[0] >= 0 && target[0] < static_cast<float>(classes))) continue;
    const int64_t label = is_number ? static_cast<int64_t>(target[0]) : of_targets.label(target);
    const int64_t predicted = classifier.label(
        outputs.values<float>().subspan(row * classifier.scores, classifier.scores));
    ++counts[label].labelled;
    ++counts[predicted].predicted;
    counts[label].right += label == predicted ? 1 : 0;
    if (!report.confusion.empty()) ++report.confusion[label][predicted];
  }
  score(counts, train::class_names_of(model, classes, data.class_names()), report);
  return report;
}

std::string to_string(const ClassReport& report) {
  size_t width = report.weighted_average.name.size();
  for (const Scores& scores : report.classes)
    width = std::max(width, printable(scores.name).size());
  std::string text = fmt::format("{:<{}}  precision  recall      f1  support\n", "class", width);
  const auto add = [&](const Scores& scores) {
    text += fmt::format("{:<{}}{:>11.4f}{:>8.4f}{:>8.4f}{:>9}\n", printable(scores.name), width,
                        scores.precision, scores.recall, scores.f1, scores.support);
  };
  std::ranges::for_each(report.classes, add);
  add(report.macro_average);
  add(report.weighted_average);
  if (report.confusion.empty() || report.confusion.size() > kLargestPrintedMatrix) return text;
  return text + draw_matrix(report, width);
}

Config to_config(const ClassReport& report) {
  Config::List classes;
  std::ranges::transform(report.classes, std::back_inserter(classes), config_of);
  Config::List matrix;
  for (const auto& row : report.confusion)
    matrix.emplace_back(Config::List(row.begin(), row.end()));
  return Config::Map{{"classes", classes},
                     {"macro_average", config_of(report.macro_average)},
                     {"weighted_average", config_of(report.weighted_average)},
                     {"confusion_matrix", matrix.empty() ? Config() : Config(matrix)}};
}

}  // namespace tahr
