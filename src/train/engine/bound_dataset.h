#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>

#include <span>
#include <vector>

#include "data/loading/loader.h"
#include "data/preprocessing/is_padding.h"
#include "train/engine/step_program.h"

namespace tahr::train {

/// The inputs as the model takes them. The targets stay as stored, since what fits is for the loss
/// to say.
data::Layout lay_out(const Model& model, nn::Mode mode, const Dataset& dataset);

/// Whether evaluation gives other numbers, beyond rounding, with another batch size.
bool logs_depend_on_batches(const Model& model, const Dataset& dataset);

/// Finds the values of these rows that a training step leaves out as padding.
data::IsPadding padding_in_training(const Model& model, const Dataset& dataset);

/// A data set, and the step that its batches are the arguments of.
class BoundDataset {
 public:
  /// Makes the step of the model's layers, and compiles nothing. Throws InputError if the data, or
  /// any row of it, does not fit. Each process checks its share of the rows.
  BoundDataset(const Model& model, nn::Mode mode, const Dataset& dataset, int64_t batch_size);

  /// For the step of a tape, whose inputs are the data's fields. It checks no row.
  BoundDataset(StepProgramPtr program, const Dataset& dataset);

  const Dataset& dataset() const { return dataset_; }
  const data::Layout& layout() const { return layout_; }
  const StepProgramPtr& program() const { return program_; }

  /// Throws InputError, naming the row, for a value that is not finite, or is no label or token.
  void check(const Dataset& rows) const;

  /// The step's arguments, valid until the next call. `first_place` is the index of the batch's
  /// first row among all the replicas'.
  std::span<const Tensor> arguments(const data::Batch& batch,
                                    std::optional<int64_t> first_place = {});

 private:
  Dataset dataset_;
  data::Layout layout_;
  StepProgramPtr program_;
  std::vector<Tensor> arguments_;
};

}  // namespace tahr::train
