#include "train/engine/bound_dataset.h"

#include <algorithm>
#include <numeric>

#include "collective/shares.h"
#include "collective/world.h"
#include "core/fail.h"
#include "data/sources/source.h"
#include "nn/tape/tape.h"
#include "train/engine/padding.h"

namespace tahr::train {
namespace {

std::string_view verb(nn::Mode mode) {
  if (mode == nn::Mode::Train) return "train";
  return mode == nn::Mode::Evaluate ? "evaluate" : "predict";
}

StepProgramPtr make_program(const Model& model, nn::Mode mode, const Dataset& dataset,
                            const data::Layout& layout, int64_t batch_size) {
  if (batch_size < 1) reject("batch_size must be at least 1, got {}", batch_size);
  nn::BatchLayout batch{.rows = std::min(batch_size, dataset.size())};
  for (const data::Slot& slot : layout.inputs) batch.x.push_back(slot.shape);
  for (const data::Slot& slot : layout.targets) batch.y.push_back(slot.shape);
  if (const data::Schema& schema = dataset.source().schema(); schema.weighted && !batch.y.empty()) {
    batch.sample_weight = schema.fields.back().shape;
  }
  try {
    return std::make_shared<StepProgram>(model, mode, std::move(batch));
  } catch (const InputError& error) {
    reject("cannot {} on {}: {}", verb(mode), dataset.name(), error.what());
  }
}

data::Layout lay_out(const nn::Tape& tape, const Dataset& dataset) {
  const data::Schema& schema = dataset.source().schema();
  const std::vector<graph::Type>& types = tape.inputs();
  if (types.size() != (tape.predicts() ? schema.input_count : schema.fields.size())) {
    fail("{}: has {} arrays for a step that takes {}", schema.name, schema.fields.size(),
         types.size());
  }
  data::Layout layout;
  for (size_t i = 0; i < (tape.predicts() ? schema.input_count : schema.weight_field()); ++i) {
    (i < schema.input_count ? layout.inputs : layout.targets)
        .push_back({.shape = {types[i].shape.begin() + 1, types[i].shape.end()}});
  }
  return data::conform(dataset, std::move(layout));
}

void take_types_and_bounds(const nn::StepGraph& step, data::Layout& layout) {
  size_t position = 0;
  for (std::vector<data::Slot>* slots : {&layout.inputs, &layout.targets}) {
    for (data::Slot& slot : *slots) {
      slot.dtype = step.graph().inputs()[position].type().dtype;
      if (const std::optional<nn::Bounds>& bounds = step.bounds()[position++]) {
        slot.range = {bounds->what,  bounds->low, bounds->high,
                      bounds->whole, bounds->why, bounds->except};
      }
    }
  }
}

}  // namespace

data::Layout lay_out(const Model& model, nn::Mode mode, const Dataset& dataset) {
  if (!dataset) reject("cannot {}: the data set is empty, as a missing part is", verb(mode));
  data::Layout layout;
  for (const Shape& shape : model.input_shapes()) {
    layout.inputs.push_back({.shape = Shape(shape.begin() + 1, shape.end())});
  }
  if (mode != nn::Mode::Predict) {
    const std::vector<Shape> stored = dataset.target_shapes();
    for (size_t i = 0; i < model.output_shapes().size(); ++i) {
      layout.targets.push_back({.shape = i < stored.size() ? stored[i] : Shape{}});
    }
  }
  return data::conform(dataset, std::move(layout));
}

bool logs_depend_on_batches(const Model& model, const Dataset& dataset) {
  constexpr nn::Mode kMode = nn::Mode::Evaluate;
  return make_program(model, kMode, dataset, lay_out(model, kMode, dataset), 1)
      ->depends_on_batch_size();
}

data::IsPadding padding_in_training(const Model& model, const Dataset& dataset) {
  data::Layout layout = lay_out(model, nn::Mode::Train, dataset);
  const StepProgramPtr program = make_program(model, nn::Mode::Train, dataset, layout, 1);
  take_types_and_bounds(program->step(), layout);
  return find_padding(program->step().graph(), dataset, layout);
}

BoundDataset::BoundDataset(const Model& model, nn::Mode mode, const Dataset& dataset,
                           int64_t batch_size)
    : dataset_(dataset),
      layout_(lay_out(model, mode, dataset)),
      program_(make_program(model, mode, dataset, layout_, batch_size)) {
  take_types_and_bounds(program_->step(), layout_);
  collective::Group& group = collective::world();
  const collective::Group::BusyScope checking(group);
  const collective::IndexRange own =
      collective::share_of(dataset.size(), group.rank(), group.size());
  if (own.size() > 0) check(dataset.slice(own.begin, own.end));
}

BoundDataset::BoundDataset(StepProgramPtr program, const Dataset& dataset)
    : dataset_(dataset), layout_(lay_out(*program->tape(), dataset)), program_(std::move(program)) {
  take_types_and_bounds(program_->step(), layout_);
}

void BoundDataset::check(const Dataset& rows) const {
  // Padding is looked for only once a value is out of range, so most checks never pay for it.
  std::optional<data::IsPadding> is_padding;
  data::check_rows(rows, layout_, [&](size_t field, int64_t row, int64_t element) {
    if (!is_padding) is_padding = find_padding(program_->step().graph(), rows, layout_);
    return *is_padding && (*is_padding)(field, row, element);
  });
}

std::span<const Tensor> BoundDataset::arguments(const data::Batch& batch,
                                                std::optional<int64_t> first_place) {
  arguments_.assign(batch.inputs.begin(), batch.inputs.end());
  arguments_.insert(arguments_.end(), batch.targets.begin(), batch.targets.end());
  if (program_->mode() == nn::Mode::Train || program_->tape() != nullptr) {
    arguments_.push_back(batch.keys);
  }
  if (first_place || (program_->tape() != nullptr && program_->tape()->takes_places())) {
    const std::span places =
        arguments_.emplace_back(DType::Int32, Shape{batch.rows, 1}).values<int32_t>();
    std::iota(places.begin(), places.end(), static_cast<int32_t>(first_place.value_or(0)));
  }
  return arguments_;
}

}  // namespace tahr::train
