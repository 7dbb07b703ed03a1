#include "train/pass.h"

#include <algorithm>

#include "core/fail.h"

namespace tahr::train {
namespace {

std::string_view verb(nn::Mode mode) {
  if (mode == nn::Mode::Train) return "train";
  return mode == nn::Mode::Evaluate ? "evaluate" : "predict";
}

nn::Step make_step(const Model& model, nn::Mode mode, const Dataset& dataset,
                   const data::Layout& layout, int64_t batch_size) {
  if (batch_size < 1) reject("batch_size must be at least 1, got {}", batch_size);
  nn::BatchLayout batch{.rows = std::min(batch_size, dataset.size())};
  for (const data::Slot& slot : layout.inputs) batch.x.push_back(slot.shape);
  for (const data::Slot& slot : layout.targets) batch.y.push_back(slot.shape);
  try {
    return {model, mode, batch};
  } catch (const InputError& error) {
    reject("cannot {} on {}: {}", verb(mode), dataset.name(), error.what());
  }
}

void take_types_and_bounds(const nn::Step& step, data::Layout& layout) {
  size_t position = 0;
  for (std::vector<data::Slot>* slots : {&layout.inputs, &layout.targets}) {
    for (data::Slot& slot : *slots) {
      slot.dtype = step.graph().inputs()[position].type().dtype;
      if (const std::optional<nn::Bounds>& bounds = step.bounds()[position]) {
        slot.range = {bounds->what, bounds->low, bounds->high, bounds->whole, bounds->why};
      }
      ++position;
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

std::unique_ptr<backend::Backend> make_backend(int threads) {
  if (threads < 0 || threads > kMostThreads) {
    reject("threads must be from 1 to {}, or 0 for all, got {}", kMostThreads, threads);
  }
  return backend::make_cpu_backend(threads);
}

Pass::Pass(const Model& model, nn::Mode mode, const Dataset& dataset, data::LoaderOptions options)
    : mode_(mode),
      options_(options),
      dataset_(dataset),
      layout_(lay_out(model, mode, dataset)),
      step_(make_step(model, mode, dataset, layout_, options.batch_size)) {
  take_types_and_bounds(step_, layout_);
  data::check_rows(dataset, layout_);
}

void Pass::compile(backend::Backend& backend) {
  program_ = backend.compile(step_.graph(), std::min(options_.batch_size, dataset_.size()));
  loader_ = std::make_unique<data::Loader>(dataset_, layout_, options_);
  arguments_.resize(step_.graph().inputs().size());
}

const std::vector<Tensor>& Pass::run(const data::Batch& batch) {
  auto next = std::ranges::copy(batch.inputs, arguments_.begin()).out;
  next = std::ranges::copy(batch.targets, next).out;
  if (mode_ == nn::Mode::Train) *next = batch.keys;
  step_.begin();
  return program_->run(arguments_);
}

void Pass::read(const nn::Tally& tally, Logs& logs) const {
  for (const auto& [name, value] : step_.logs(tally)) logs[name] = value;
}

std::vector<std::string> Pass::log_names() const {
  nn::Tally zeros{.rows = 1};
  for (const graph::Value& output : step_.graph().outputs()) {
    zeros.sums.resize(zeros.sums.size() + output.type().size());
  }
  std::vector<std::string> names;
  for (const auto& [name, value] : step_.logs(zeros)) names.push_back(name);
  return names;
}

Logs Pass::evaluate(ProgressBar& bar) {
  nn::Tally tally;
  Logs logs;
  int64_t done = 0;
  loader_->start(0);
  while (const data::Batch* batch = loader_->next()) {
    tally.add(run(*batch), batch->rows);
    read(tally, logs);
    bar.update(++done, logs);
  }
  return logs;
}

}  // namespace tahr::train
