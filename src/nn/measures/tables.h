#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "nn/measure.h"
#include "nn/options/option_reader.h"

namespace tahr::nn {

/// A number for each row, step or pixel: what a loss reduces, and a simple metric averages.
struct Score {
  /// Takes an outcome whose classes are along the last axis, and removes that axis.
  std::function<graph::Value(const Outcome&)> compute;
  int64_t class_axis = -1;
  std::optional<int64_t> ignored_class;
  bool mixes_steps = false;  ///< Whether a number depends on several steps, or rows.
};

struct ScoreRow {
  std::string_view loss;    ///< Keras's loss class, if there is one.
  std::string_view metric;  ///< Keras's metric class, if there is one.
  Score (*read)(OptionReader&);
  TargetKind target = TargetKind::Numbers;
};

std::span<const ScoreRow> score_rows();

/// What Keras makes of the name "accuracy".
Score any_accuracy();

/// A metric that is no mean of scores.
struct MeterRow {
  std::string_view name;
  Meter (*read)(OptionReader&);
};

std::span<const MeterRow> threshold_metric_rows();
std::span<const MeterRow> summary_metric_rows();

/// Reads the option "reduction".
Meter reduce_loss(Score score, OptionReader& reader);
Meter average_metric(Score score);

/// Folds the mask into the weights, for a meter that reads only weights.
Meter with_mask_as_weight(Meter meter);

}  // namespace tahr::nn
