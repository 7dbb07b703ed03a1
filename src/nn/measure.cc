#include "nn/measure.h"

#include <tahr/nn/losses.h>

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/activations.h"
#include "nn/constraints.h"
#include "nn/option_reader.h"

namespace tahr {
namespace nn {
namespace {

using graph::Op;
using graph::Value;
using Compute = Measure::Compute;

bool is_class_numbers(Value target) { return target.type().dtype == DType::Int32; }

Value in_shape_of(Value prediction, Value target) {
  return is_class_numbers(target) ? one_hot(target, prediction.shape().back()) : target;
}

CrossentropyOptions read_crossentropy_options(OptionReader& reader) {
  CrossentropyOptions options;
  reader.flag("from_logits", options.from_logits);
  // Written only when it is set, since not every Keras class of this family has it.
  if (reader.spec().options.find("label_smoothing") != nullptr) {
    reader.number("label_smoothing", options.label_smoothing, kFraction);
  }
  reader.only("axis", -1);
  reader.only("ignore_class", {});
  return options;
}

Compute read_categorical_crossentropy(OptionReader& reader) {
  return [options = read_crossentropy_options(reader)](Value target, Value prediction) {
    Value log_p;
    if (options.from_logits || prediction.op() == Op::Softmax) {
      log_p = log_softmax(options.from_logits ? prediction : prediction.input(0));
    } else {
      log_p =
          log(clip(prediction / sum(prediction, {-1}, graph::Keep::Dims), kEpsilon, 1 - kEpsilon));
    }
    const double smoothing = options.label_smoothing;
    const Value y = in_shape_of(prediction, target) * (1 - smoothing) +
                    smoothing / static_cast<double>(prediction.shape().back());
    return -sum(y * log_p, {-1});
  };
}

Compute read_binary_crossentropy(OptionReader& reader) {
  return [options = read_crossentropy_options(reader)](Value target, Value prediction) {
    const double smoothing = options.label_smoothing;
    const Value y = in_shape_of(prediction, target) * (1 - smoothing) + smoothing / 2;
    if (options.from_logits || prediction.op() == Op::Sigmoid) {
      const Value logits = options.from_logits ? prediction : prediction.input(0);
      return softplus(logits) - logits * y;
    }
    const Value p = clip(prediction, kEpsilon, 1 - kEpsilon);
    return -(y * log(p) + (1.0 - y) * log(1.0 - p));
  };
}

Value squared_error(Value target, Value prediction) {
  return square(prediction - in_shape_of(prediction, target));
}

Value absolute_error(Value target, Value prediction) {
  return abs(prediction - in_shape_of(prediction, target));
}

Value binary_match(double threshold, Value target, Value prediction) {
  return equal(greater(prediction, threshold), in_shape_of(prediction, target));
}

Value class_match(Value target, Value prediction) {
  const Value expected = is_class_numbers(target) ? target : argmax(target);
  return equal(cast(argmax(prediction), DType::Float32), cast(expected, DType::Float32));
}

/// What Keras makes of the name "accuracy".
Value any_match(Value target, Value prediction) {
  return prediction.shape().back() == 1 ? binary_match(0.5, target, prediction)
                                        : class_match(target, prediction);
}

Compute read_binary_accuracy(OptionReader& reader) {
  double threshold = 0.5;
  reader.number("threshold", threshold);
  return std::bind_front(binary_match, threshold);
}

template <Value (*kCompute)(Value, Value)>
Compute without_options(OptionReader& /*reader*/) {
  return kCompute;
}

struct MeasureRow {
  std::string_view name;
  Compute (*read)(OptionReader&);
  std::optional<TargetKind> target;  // None for a metric that is no loss.
  std::string_view short_name;
};

constexpr auto kMeasures = std::to_array<MeasureRow>({
    {"BinaryCrossentropy", read_binary_crossentropy, TargetKind::Probabilities, "bce"},
    {"CategoricalCrossentropy", read_categorical_crossentropy, TargetKind::Distributions},
    {"SparseCategoricalCrossentropy", read_categorical_crossentropy, TargetKind::ClassNumbers},
    {"MeanSquaredError", without_options<squared_error>, TargetKind::Numbers, "mse"},
    {"MeanAbsoluteError", without_options<absolute_error>, TargetKind::Numbers, "mae"},
    {"BinaryAccuracy", read_binary_accuracy},
    {"CategoricalAccuracy", without_options<class_match>},
    {"SparseCategoricalAccuracy", without_options<class_match>},
});

const MeasureRow& find_measure(const Spec& spec, bool is_loss) {
  std::vector<std::string> known;
  if (!is_loss) known.emplace_back("accuracy");
  for (const MeasureRow& row : kMeasures) {
    if (is_loss && !row.target) continue;
    if (spec.is(row.name) || (!row.short_name.empty() && spec.is(row.short_name))) return row;
    known.push_back(snake_case(row.name));
  }
  spec.reject_name(is_loss ? "loss" : "metric", {known.begin(), known.end()});
}

Measure read_measure(const Spec& spec, bool is_loss) {
  const MeasureRow& row = find_measure(spec, is_loss);
  const std::string function = snake_case(row.name);
  const bool is_short = spec.bare && !row.short_name.empty() && spec.is(row.short_name);
  // Keras knows a short name in either case, and logs it as it was written.
  const bool is_upper = std::ranges::all_of(spec.name, [](char c) { return c >= 'A' && c <= 'Z'; });
  const std::string short_name = is_upper ? spec.name : std::string(row.short_name);
  Measure measure{.name = is_short ? short_name : function,
                  .target = row.target.value_or(TargetKind::Numbers)};
  Config options = read_options(spec, [&](OptionReader& reader) {
    measure.compute = row.read(reader);
    reader.text("name", measure.name);
    reader.ignore("dtype");
    if (!is_loss) return;
    std::string reduction = "sum_over_batch_size";
    reader.choice("reduction", reduction, {"sum_over_batch_size", "mean"});
  });
  measure.config = spec.bare ? Config(measure.name)
                             : keras_spec(is_loss ? "keras.losses" : "keras.metrics", row.name,
                                          std::move(options));
  return measure;
}

Config crossentropy(const char* name, const CrossentropyOptions& options) {
  return with_options(
      name, {{"from_logits", options.from_logits}, {"label_smoothing", options.label_smoothing}});
}

}  // namespace

Measure read_loss(const Config& config) { return read_measure(Spec::parse(config), true); }

Measure read_metric(const Config& config) {
  const Spec spec = Spec::parse(config);
  if (spec.bare && (spec.is("accuracy") || spec.is("acc"))) {
    return {
        .name = "accuracy", .config = spec.is("acc") ? "acc" : "accuracy", .compute = any_match};
  }
  return read_measure(spec, false);
}

}  // namespace nn

Config BinaryCrossentropy(const CrossentropyOptions& options) {
  return nn::crossentropy("BinaryCrossentropy", options);
}

Config CategoricalCrossentropy(const CrossentropyOptions& options) {
  return nn::crossentropy("CategoricalCrossentropy", options);
}

Config SparseCategoricalCrossentropy(const SparseCrossentropyOptions& options) {
  return with_options("SparseCategoricalCrossentropy", {{"from_logits", options.from_logits}});
}

}  // namespace tahr
