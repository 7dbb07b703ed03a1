#include "train/engine/stepper.h"

#include <algorithm>
#include <numeric>

#include "collective/world.h"
#include "core/fail.h"
#include "data/sources/source.h"
#include "nn/model/compile.h"
#include "nn/model/model_impl.h"
#include "strategy/options.h"
#include "train/device.h"
#include "train/engine/bound_dataset.h"
#include "train/engine/padding.h"
#include "train/engine/scorer.h"
#include "train/placement.h"

namespace tahr::train {
namespace {

using collective::IndexRange;
using collective::share_of;

constexpr int64_t kPrefetch = 2;

data::Layout layout_of(const Stepper::Program& program, const Dataset& rows) {
  const data::Schema& schema = rows.source().schema();
  const std::vector<graph::Type>& types = program.tape->inputs();
  const bool predicts = program.tape->predicts();
  if (types.size() != (predicts ? schema.input_count : schema.fields.size())) {
    fail("{}: has {} arrays for a step that takes {}", schema.name, schema.fields.size(),
         types.size());
  }
  data::Layout layout;
  for (size_t i = 0; i < (predicts ? schema.input_count : schema.weight_field()); ++i) {
    data::Slot slot{.shape = {types[i].shape.begin() + 1, types[i].shape.end()},
                    .dtype = types[i].dtype,
                    .range = range_within(program.evaluation.bounds()[i])};
    (i < schema.input_count ? layout.inputs : layout.targets).push_back(std::move(slot));
  }
  return data::conform(rows, std::move(layout));
}

std::vector<Tensor> arguments_of(const data::Batch& batch) {
  std::vector<Tensor> arguments = batch.inputs;
  arguments.insert(arguments.end(), batch.targets.begin(), batch.targets.end());
  arguments.push_back(batch.keys);
  return arguments;
}

FitOptions fit_options(const StepperOptions& options) {
  FitOptions fit;
  fit.distribute = options.distribute;
  fit.device = options.device;
  fit.precision = options.precision;
  fit.threads = options.threads;
  return fit;
}

InferenceOptions inference_options(const StepperOptions& options) {
  InferenceOptions inference;
  inference.device = options.device;
  inference.precision = options.precision;
  inference.threads = options.threads;
  return inference;
}

bool trains(const Model& holder) { return holder.impl().optimizer != nullptr; }

int64_t rows_in(const Stepper::Sweep& sweep, int64_t batch) {
  return std::min(sweep.batch_size, sweep.rows - batch * sweep.batch_size);
}

}  // namespace

Stepper::Stepper(Model holder, StepperOptions options)
    : model_(std::move(holder)),
      options_(std::move(options)),
      group_(trains(model_) ? collective::world() : alone_),
      threads_(count_threads(options_.threads)),
      backend_(trains(model_) ? open_backend(model_, fit_options(options_))
                              : open_backend(model_, inference_options(options_), group_)) {
  if (!trains(model_)) return;
  DistributeOptions& distribute = options_.distribute;
  const int64_t devices = count_devices(*backend_);
  if (!distribute.replicas) {
    distribute.replicas =
        strategy::checked(distribute).strategy == "pair" ? group_.size() : devices;
  }
  distribute = strategy::checked(distribute);
  check_placement(distribute, false);
  own_replicas_ = share_of(*distribute.replicas, group_.rank(), group_.size());
}

std::shared_ptr<Stepper::Program> Stepper::compile(std::shared_ptr<const nn::Tape> tape,
                                                   nn::Mode mode, int64_t batch_size) {
  if (batch_size < 1) reject("batch_size must be at least 1, got {}", batch_size);
  nn::BatchLayout layout{.rows = batch_size, .tape = tape.get()};
  auto program =
      std::make_shared<Program>(std::move(tape), nn::StepGraph(model_, nn::Mode::Evaluate, layout));
  if (mode != nn::Mode::Train) {
    program->scorer = backend_->compile(program->evaluation.graph(), batch_size);
    return program;
  }
  const DistributeOptions& distribute = options_.distribute;
  const int64_t replicas = *distribute.replicas;
  if (replicas > 1 && distribute.strategy != "sync" && has_trainer_) {
    reject("the strategy {} needs batches of one shape, and none larger than the first",
           distribute.strategy);
  }
  layout.rows = std::max<int64_t>(1, share_of(batch_size, 0, replicas).size());
  if (replicas > 1 && distribute.strategy != "pair" && program->tape->exposed_count() > 0) {
    layout.joined_rows = batch_size;
  }
  program->trainer = strategy::make_strategy({.model = model_,
                                              .layout = layout,
                                              .options = distribute,
                                              .seed = options_.seed,
                                              .group = group_,
                                              .shares_memory = collective::seat().shares_memory,
                                              .backend = *backend_});
  has_trainer_ = true;
  return program;
}

void Stepper::check(const Program& program, const Dataset& rows) {
  const data::Layout layout = layout_of(program, rows);
  data::check_rows(rows, layout, find_padding(program.evaluation.graph(), rows, layout));
}

std::shared_ptr<Stepper::Sweep> Stepper::sweep(const Program& program, const Dataset& rows,
                                               int64_t batch_size, bool shuffle) {
  const data::LoaderOptions reading{.batch_size = batch_size,
                                    .shuffle = shuffle,
                                    .seed = options_.seed,
                                    .training = program.trainer != nullptr,
                                    .prefetch = rows.size() > batch_size ? kPrefetch : 0,
                                    .threads = threads_};
  return std::make_shared<Sweep>(
      Sweep{.dataset = rows,
            .rows = rows.size(),
            .batch_size = batch_size,
            .origin = trains(model_) ? nn::iterations(model_) : sweeps_++,
            .loader = std::make_unique<data::Loader>(rows, layout_of(program, rows), reading)});
}

void Stepper::broadcast() {
  if (group_.size() == 1) return;
  state_.emplace(model_);
  state_->broadcast_variables(group_, 0);
  state_->broadcast_numbers(group_, 0);
  state_->mark();
}

void Stepper::begin_pass() {
  running_.clear();
  last_ = nullptr;
  tally_ = {};
  tally_is_own_ = false;
}

void Stepper::run(const std::shared_ptr<Program>& program, Sweep& sweep, int64_t batches) {
  if (batches > sweep.batches() - sweep.taken) fail("the data has no more batches");
  last_ = program;
  for (; batches > 0; --batches, ++sweep.taken) {
    program->trainer ? learn(*program, sweep) : score(*program, sweep);
  }
  take_all_but(0);
  if (state_ && program->trainer) state_->mark();
}

IndexRange Stepper::own_rows(int64_t rows) const {
  const int64_t replicas = *options_.distribute.replicas;
  return {share_of(rows, own_replicas_.begin, replicas).begin,
          share_of(rows, own_replicas_.end - 1, replicas).end};
}

// In training a process reads its part of every batch, and in evaluation its part of the batches.
void Stepper::request(Sweep& sweep, bool training, bool shares_out) const {
  const int64_t ahead = 1 + kPrefetch * (shares_out ? group_.size() : 1);
  for (; sweep.requested < std::min(sweep.taken + ahead, sweep.batches()); ++sweep.requested) {
    if (shares_out && sweep.requested % group_.size() != group_.rank()) continue;
    const int64_t first = sweep.requested * sweep.batch_size;
    const int64_t rows = rows_in(sweep, sweep.requested);
    const IndexRange part = training ? own_rows(rows) : IndexRange{0, rows};
    sweep.loader->request(sweep.origin, first + part.begin, first + part.end);
  }
}

void Stepper::learn(Program& program, Sweep& sweep) {
  strategy::Strategy& trainer = *program.trainer;
  trainer.reach(steps_++);
  if (trainer.is_asynchronous() && !std::exchange(is_apart_, true)) trainer.open();
  tally_is_own_ = is_apart_;

  request(sweep, true, false);
  const data::Batch& batch = *sweep.loader->next();
  if (is_apart_ && batch.rows == 0) return;
  const int64_t rows = rows_in(sweep, sweep.taken);
  const int64_t replicas = *options_.distribute.replicas;
  std::vector<Tensor> arguments = arguments_of(batch);
  if (replicas > 1 && !is_apart_ && program.tape->exposed_count() > 0) {
    const std::span places =
        arguments.emplace_back(DType::Int32, Shape{batch.rows, 1}).values<int32_t>();
    std::iota(places.begin(), places.end(), static_cast<int32_t>(own_rows(rows).begin));
  }
  std::vector<int64_t> shares;
  for (int64_t replica = own_replicas_.begin; replica < own_replicas_.end; ++replica) {
    shares.push_back(share_of(rows, replica, replicas).size());
  }
  running_.emplace_back(
      trainer.run({.inputs = arguments, .rows = shares, .batch_rows = rows, .step_rows = rows}),
      is_apart_ ? batch.rows : rows);
  take_all_but(is_apart_ ? 0 : backend_->runs_ahead());
}

void Stepper::score(Program& program, Sweep& sweep) {
  // Where values are exposed, every process needs those of every batch.
  tally_is_own_ = group_.size() > 1 && program.tape->exposed_count() == 0;
  request(sweep, false, tally_is_own_);
  if (tally_is_own_ && sweep.taken % group_.size() != group_.rank()) return;
  const data::Batch& batch = *sweep.loader->next();
  take(program.scorer->run(arguments_of(batch)), batch.rows);
  if (program.tape->predicts()) {
    const int64_t first = sweep.taken * sweep.batch_size;
    check_predictions(exposed_, sweep.dataset, {first, first + batch.rows});
  }
  group_.note_progress();
}

void Stepper::take(std::vector<Tensor> outputs, int64_t rows) {
  const auto sums_end = outputs.end() - static_cast<ptrdiff_t>(last_->tape->exposed_count());
  exposed_.assign(sums_end, outputs.end());
  outputs.erase(sums_end, outputs.end());
  tally_.add(outputs, rows);
}

void Stepper::take_all_but(size_t batches) {
  for (; running_.size() > batches; running_.pop_front()) {
    take(running_.front().first(), running_.front().second);
  }
}

void Stepper::end_pass() {
  if (!last_) return;
  if (std::exchange(is_apart_, false)) {
    last_->trainer->close();
    state_->broadcast_numbers(group_, 0);
  }
  if (std::exchange(tally_is_own_, false)) {
    nn::Tally all;
    add_tallies(group_, tally_, all);
    tally_ = std::move(all);
  }
  if (!last_->trainer) return;
  if (strategy::Copies* copies = last_->trainer->copies()) copies->average();
  if (state_) state_->mark();
}

std::vector<double> Stepper::logs() const {
  std::vector<double> values;
  if (!last_) return values;
  for (const auto& entry : last_->evaluation.logs(tally_)) values.push_back(entry.second);
  return values;
}

std::vector<int64_t> Stepper::agree(std::vector<int64_t> votes) {
  if (!state_ || is_apart_) return votes;
  votes.push_back(state_->scalars_changed() ? group_.size() - group_.rank() : 0);
  votes.push_back(state_->variables_changed() ? 1 : 0);
  group_.maximum(votes);
  const int64_t seniority = votes[votes.size() - 2];
  if (seniority > 0) state_->broadcast_numbers(group_, group_.size() - seniority);
  if (votes.back() != 0) state_->share_changed_variables(group_);
  state_->mark();
  votes.resize(votes.size() - 2);
  return votes;
}

}  // namespace tahr::train
