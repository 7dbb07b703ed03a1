#include "nn/measure.h"

#include <tahr/nn/losses.h>

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "nn/measures/tables.h"
#include "nn/options/names.h"

namespace tahr {
namespace nn {
namespace {

struct Alias {
  std::string_view name;
  std::string_view loss;
  bool is_current = true;  // Keras 3 knows it, in lower and in upper case, as a loss and a metric.
};

constexpr auto kAliases = std::to_array<Alias>({
    {"bce", "BinaryCrossentropy"},
    {"mse", "MeanSquaredError"},
    {"mae", "MeanAbsoluteError"},
    {"mape", "MeanAbsolutePercentageError"},
    {"msle", "MeanSquaredLogarithmicError"},
    {"kld", "KLDivergence", false},
    {"kullback_leibler_divergence", "KLDivergence", false},
    {"huber_loss", "Huber", false},
    {"cosine", "CosineSimilarity", false},
    {"cosine_proximity", "CosineSimilarity", false},
});

const Alias* find_alias(const Spec& spec) {
  const auto* found =
      std::ranges::find_if(kAliases, [&](const Alias& alias) { return spec.is(alias.name); });
  return found != kAliases.end() ? found : nullptr;
}

const ScoreRow* find_score(const Spec& spec, std::string_view ScoreRow::* column) {
  const Alias* alias = find_alias(spec);
  for (const ScoreRow& row : score_rows()) {
    if ((row.*column).empty()) continue;
    if (spec.is(row.*column) || (alias != nullptr && alias->loss == row.loss)) return &row;
  }
  return nullptr;
}

std::vector<MeterRow> meter_rows() {
  std::vector<MeterRow> rows(threshold_metric_rows().begin(), threshold_metric_rows().end());
  rows.insert(rows.end(), summary_metric_rows().begin(), summary_metric_rows().end());
  return rows;
}

std::vector<std::string_view> score_names(std::string_view ScoreRow::* column) {
  std::vector<std::string_view> names;
  for (const ScoreRow& row : score_rows()) {
    if (!(row.*column).empty()) names.push_back(row.*column);
  }
  return names;
}

[[noreturn]] void reject_name(const Spec& spec, std::string_view kind,
                              const std::vector<std::string_view>& classes) {
  std::vector<std::string> known(classes.size());
  std::ranges::transform(classes, known.begin(), snake_case);
  spec.reject_name(kind, {known.begin(), known.end()});
}

/// Keras saves a function that it has wrapped as the wrapper's option.
Spec parse_unwrapped(const Config& config) {
  Spec spec = Spec::parse(config);
  const Config* function = spec.options.find("fn");
  if (function != nullptr && (spec.is("MeanMetricWrapper") || spec.is("LossFunctionWrapper"))) {
    const Spec wrapped = Spec::parse(*function);
    if (wrapped.bare) spec.name = wrapped.name;
  }
  return spec;
}

/// Whether a Keras file says that the object comes from among the losses.
bool is_from_losses(const Config& config) {
  if (!config.is_map()) return false;
  const Config* options = config.find("config");
  if (options != nullptr && options->is_map() && options->find("fn") != nullptr) {
    return is_from_losses(options->at("fn"));
  }
  const Config* module = config.find("module");
  return module != nullptr && module->is_string() &&
         module->as_string().find(".losses") != std::string::npos;
}

/// The name in the logs, unless the spec has that option.
std::string default_name(const Spec& spec, std::string_view class_name) {
  if (const Alias* alias = find_alias(spec); alias != nullptr && spec.bare) {
    const bool is_upper =
        std::ranges::all_of(spec.name, [](char c) { return c >= 'A' && c <= 'Z'; });
    return is_upper ? spec.name : std::string(alias->name);
  }
  if (class_name == "LogCoshError" && (!spec.bare || spec.name == "logcosh")) return "logcosh";
  if (class_name == "FBetaScore" && !spec.bare) return "fbeta_score";
  return snake_case(class_name);
}

/// Whether Keras 3 makes an object of this class from the mere name.
bool is_known_name(const std::string& name, std::string_view class_name) {
  const Alias* alias = find_alias({.name = name});
  return alias != nullptr ? alias->is_current
                          : name == class_name || name == snake_case(class_name);
}

/// Reads the options that all measures have, and the rest with `read`.
Measure read_measure(const Spec& spec, std::string_view module, std::string_view class_name,
                     Measure measure, const std::function<void(OptionReader&, Measure&)>& read) {
  if (measure.name.empty()) measure.name = default_name(spec, class_name);
  Config options = read_options(spec, [&](OptionReader& reader) {
    read(reader, measure);
    reader.text("name", measure.name);
    reader.ignore("dtype");
    reader.ignore("fn");
  });
  measure.config = keras_spec(module, class_name, std::move(options));
  if (measure.name == "acc") measure.name = "accuracy";
  return measure;
}

Measure read_loss_class(const Spec& spec, const ScoreRow& row) {
  return read_measure(spec, "keras.losses", row.loss, {.target = row.target},
                      [&](OptionReader& reader, Measure& measure) {
                        const Score score = row.read(reader);
                        measure.class_axis = score.class_axis;
                        measure.ignored_class = score.ignored_class;
                        measure.meter = reduce_loss(score, reader);
                      });
}

/// A loss used as a metric is saved as a wrapped function, since for a loss object Keras would log
/// the mean over batches.
Measure read_loss_function(const Spec& spec, const ScoreRow& row) {
  return read_measure(
      spec, "keras.metrics", "MeanMetricWrapper", {.name = default_name(spec, row.loss)},
      [&](OptionReader& reader, Measure& measure) {
        measure.meter = average_metric(row.read(reader));
        reader.record("fn", keras_spec("keras.losses", "function", snake_case(row.loss)));
      });
}

Measure read_metric_class(const Spec& spec, std::string_view class_name, std::string name,
                          const std::function<Meter(OptionReader&)>& read) {
  Measure metric =
      read_measure(spec, "keras.metrics", class_name, {.name = std::move(name)},
                   [&](OptionReader& reader, Measure& measure) { measure.meter = read(reader); });
  if (spec.bare && is_known_name(metric.name, class_name)) metric.config = metric.name;
  return metric;
}

Config crossentropy(const char* name, const CrossentropyOptions& options) {
  return with_options(
      name, {{"from_logits", options.from_logits}, {"label_smoothing", options.label_smoothing}});
}

}  // namespace

std::vector<std::string_view> loss_names() { return score_names(&ScoreRow::loss); }

std::vector<std::string_view> metric_names() {
  std::vector<std::string_view> names = score_names(&ScoreRow::metric);
  for (const MeterRow& row : meter_rows()) names.push_back(row.name);
  return names;
}

Measure read_loss(const Config& config) {
  const Spec spec = parse_unwrapped(config);
  const ScoreRow* row = find_score(spec, &ScoreRow::loss);
  if (row == nullptr) reject_name(spec, "loss", loss_names());
  Measure loss = read_loss_class(spec, *row);
  if (spec.bare) {
    loss.config = is_known_name(loss.name, row->loss) ? loss.name : snake_case(row->loss);
  }
  return loss;
}

Measure read_metric(const Config& config) {
  const Spec spec = parse_unwrapped(config);
  if (spec.bare && (spec.is("accuracy") || spec.is("acc"))) {
    return {.name = "accuracy",
            .config = spec.is("acc") ? "acc" : "accuracy",
            .meter = average_metric(any_accuracy())};
  }
  for (const MeterRow& row : meter_rows()) {
    if (!spec.is(row.name)) continue;
    // Keras logs "AUC" as it was written.
    const bool keeps_name = spec.bare && spec.name == row.name;
    return read_metric_class(
        spec, row.name, keeps_name ? spec.name : "",
        [&](OptionReader& reader) { return with_mask_as_weight(row.read(reader)); });
  }
  const ScoreRow* loss = find_score(spec, &ScoreRow::loss);
  const ScoreRow* row = find_score(spec, &ScoreRow::metric);
  if (row == nullptr && loss != nullptr && !loss->metric.empty()) row = loss;
  if (loss != nullptr && spec.options.find("reduction") != nullptr) {
    return read_loss_class(spec, *loss);
  }
  if (loss != nullptr && (row == nullptr || (row != loss && is_from_losses(config)))) {
    return read_loss_function(spec, *loss);
  }
  if (row == nullptr) reject_name(spec, "metric", metric_names());
  return read_metric_class(spec, row->metric, {}, [row](OptionReader& reader) {
    return average_metric(row->read(reader));
  });
}

}  // namespace nn

Config BinaryCrossentropy(const CrossentropyOptions& options) {
  return nn::crossentropy("BinaryCrossentropy", options);
}

Config CategoricalCrossentropy(const CrossentropyOptions& options) {
  return nn::crossentropy("CategoricalCrossentropy", options);
}

Config SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options) {
  Config::Map own = {{"from_logits", options.from_logits}};
  if (options.ignore_class) own.emplace_back("ignore_class", *options.ignore_class);
  return with_options("SparseCategoricalCrossentropy", std::move(own));
}

}  // namespace tahr
