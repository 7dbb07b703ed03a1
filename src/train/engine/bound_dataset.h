#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>
#include <tahr/train/history.h>

#include <span>
#include <string>
#include <vector>

#include "collective/group.h"
#include "data/loading/loader.h"
#include "data/preprocessing/is_padding.h"
#include "nn/step/step_graph.h"

namespace tahr::train {

std::optional<data::ValueRange> range_within(const std::optional<nn::Bounds>& bounds);

/// Adds every process's own tally to `total`, in the order of their ranks.
void add_tallies(collective::Group& group, const nn::Tally& own, nn::Tally& total);

/// The inputs as the model takes them. The targets stay as stored, since what fits is for the loss
/// to say.
data::Layout lay_out(const Model& model, nn::Mode mode, const Dataset& dataset);

/// Whether evaluation gives other numbers, beyond rounding, with another batch size.
bool logs_depend_on_batches(const Model& model, const Dataset& dataset);

/// What a step of training leaves out of these rows.
data::IsPadding padding_in_training(const Model& model, const Dataset& dataset);

/// A data set joined to one step of a model: how batches become its arguments, and its outputs
/// logs.
class BoundDataset {
 public:
  /// Throws InputError if the data, or any row of it, does not fit. Each process checks its share
  /// of the rows. Compiles nothing.
  BoundDataset(const Model& model, nn::Mode mode, const Dataset& dataset, int64_t batch_size);

  const Dataset& dataset() const { return dataset_; }
  const data::Layout& layout() const { return layout_; }
  const nn::BatchLayout& batch_layout() const { return batch_layout_; }

  /// As one replica alone takes it.
  const nn::StepGraph& step() const { return step_; }

  /// Valid until the next call.
  std::span<const Tensor> arguments(const data::Batch& batch);

  /// Sets the loss and the metrics in `logs` to their values over the tallied batches.
  void read(const nn::Tally& tally, Logs& logs) const;
  std::vector<std::string> log_names() const;

  /// The numbers in a Tally.
  int64_t sum_count() const;

 private:
  nn::Mode mode_;
  Dataset dataset_;
  data::Layout layout_;
  nn::BatchLayout batch_layout_;
  nn::StepGraph step_;
  std::vector<Tensor> arguments_;
};

}  // namespace tahr::train
