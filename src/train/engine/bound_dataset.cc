#include "train/engine/bound_dataset.h"

#include <algorithm>
#include <cstring>

#include "collective/shares.h"
#include "collective/world.h"
#include "core/fail.h"
#include "data/sources/source.h"
#include "nn/step/replication.h"
#include "train/engine/padding.h"

namespace tahr::train {
namespace {

std::string_view verb(nn::Mode mode) {
  if (mode == nn::Mode::Train) return "train";
  return mode == nn::Mode::Evaluate ? "evaluate" : "predict";
}

nn::BatchLayout lay_out_batch(const Dataset& dataset, const data::Layout& layout,
                              int64_t batch_size) {
  if (batch_size < 1) reject("batch_size must be at least 1, got {}", batch_size);
  nn::BatchLayout batch{.rows = std::min(batch_size, dataset.size())};
  for (const data::Slot& slot : layout.inputs) batch.x.push_back(slot.shape);
  for (const data::Slot& slot : layout.targets) batch.y.push_back(slot.shape);
  if (const data::Schema& schema = dataset.source().schema(); schema.weighted && !batch.y.empty()) {
    batch.sample_weight = schema.fields.back().shape;
  }
  return batch;
}

nn::StepGraph make_step(const Model& model, nn::Mode mode, const Dataset& dataset,
                        const nn::BatchLayout& batch,
                        const nn::Replication* replication = nullptr) {
  try {
    return {model, mode, batch, replication};
  } catch (const InputError& error) {
    reject("cannot {} on {}: {}", verb(mode), dataset.name(), error.what());
  }
}

void take_types_and_bounds(const nn::StepGraph& step, data::Layout& layout) {
  size_t position = 0;
  for (std::vector<data::Slot>* slots : {&layout.inputs, &layout.targets}) {
    for (data::Slot& slot : *slots) {
      slot.dtype = step.graph().inputs()[position].type().dtype;
      slot.range = range_within(step.bounds()[position++]);
    }
  }
}

// Notes whether a step asks about its batch as a whole.
struct BatchWatcher final : nn::Replication {
  graph::Value batch_mean(graph::Value mean) const override {
    was_asked = true;
    return mean;
  }

  graph::Value batch_rows(graph::Graph& graph) const override {
    return batch_mean(graph.row_count());
  }

  mutable bool was_asked = false;
};

}  // namespace

std::optional<data::ValueRange> range_within(const std::optional<nn::Bounds>& bounds) {
  if (!bounds) return std::nullopt;
  return data::ValueRange{bounds->what,  bounds->low, bounds->high,
                          bounds->whole, bounds->why, bounds->except};
}

void add_tallies(collective::Group& group, const nn::Tally& own, nn::Tally& total) {
  std::vector<double> numbers = own.sums;
  numbers.push_back(static_cast<double>(own.rows));
  for (const std::string& text : group.all_gather(
           {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)})) {
    numbers.resize(text.size() / sizeof(double));  // A process that had no rows has no sums.
    std::memcpy(numbers.data(), text.data(), text.size());
    total.sums.resize(std::max(total.sums.size(), numbers.size() - 1));
    for (size_t i = 0; i + 1 < numbers.size(); ++i) total.sums[i] += numbers[i];
    total.rows += static_cast<int64_t>(numbers.back());
  }
}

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
  const BatchWatcher watcher;
  make_step(model, kMode, dataset, lay_out_batch(dataset, lay_out(model, kMode, dataset), 1),
            &watcher);
  return watcher.was_asked;
}

data::IsPadding padding_in_training(const Model& model, const Dataset& dataset) {
  constexpr nn::Mode kMode = nn::Mode::Train;
  data::Layout layout = lay_out(model, kMode, dataset);
  const nn::StepGraph step = make_step(model, kMode, dataset, lay_out_batch(dataset, layout, 1));
  take_types_and_bounds(step, layout);
  return find_padding(step.graph(), dataset, layout);
}

BoundDataset::BoundDataset(const Model& model, nn::Mode mode, const Dataset& dataset,
                           int64_t batch_size)
    : mode_(mode),
      dataset_(dataset),
      layout_(lay_out(model, mode, dataset)),
      batch_layout_(lay_out_batch(dataset, layout_, batch_size)),
      step_(make_step(model, mode, dataset, batch_layout_)),
      arguments_(step_.graph().inputs().size()) {
  take_types_and_bounds(step_, layout_);
  collective::Group& group = collective::world();
  const collective::Group::BusyScope checking(group);
  const collective::IndexRange own =
      collective::share_of(dataset.size(), group.rank(), group.size());
  if (own.size() == 0) return;
  const Dataset rows = dataset.slice(own.begin, own.end);
  data::check_rows(rows, layout_, find_padding(step_.graph(), rows, layout_));
}

std::span<const Tensor> BoundDataset::arguments(const data::Batch& batch) {
  auto next = std::ranges::copy(batch.inputs, arguments_.begin()).out;
  next = std::ranges::copy(batch.targets, next).out;
  if (mode_ == nn::Mode::Train) *next = batch.keys;
  return arguments_;
}

void BoundDataset::read(const nn::Tally& tally, Logs& logs) const {
  for (const auto& [name, value] : step_.logs(tally)) logs[name] = value;
}

std::vector<std::string> BoundDataset::log_names() const {
  const nn::Tally zeros{.rows = 1, .sums = std::vector<double>(sum_count())};
  std::vector<std::string> names;
  for (const auto& [name, value] : step_.logs(zeros)) names.push_back(name);
  return names;
}

int64_t BoundDataset::sum_count() const {
  int64_t count = 0;
  for (const graph::Value& output : step_.graph().outputs()) count += output.type().size();
  return count;
}

}  // namespace tahr::train
