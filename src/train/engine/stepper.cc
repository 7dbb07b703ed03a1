#include "train/engine/stepper.h"

#include <algorithm>

#include "backend/sharded_state.h"
#include "core/fail.h"
#include "core/trace.h"
#include "nn/model/model_impl.h"
#include "strategy/options.h"
#include "train/engine/stop_request.h"

namespace tahr::train {
namespace {

// Horovod's momentum correction: for one step, momentum is scaled as the rate has just been.
class ScaledMomentum {
 public:
  ScaledMomentum(nn::Optimizer& optimizer, double scale) {
    for (nn::Scalar& scalar : optimizer.scalars()) {
      if (scale == 1 || scalar.name() != "momentum") continue;
      momentum_ = &scalar;
      before_ = scalar.get();
      scalar.set(before_ * scale);
    }
  }
  ScaledMomentum(const ScaledMomentum&) = delete;
  ScaledMomentum& operator=(const ScaledMomentum&) = delete;

  ~ScaledMomentum() {
    if (momentum_ != nullptr) momentum_->set(before_);
  }

 private:
  nn::Scalar* momentum_ = nullptr;
  double before_ = 0;
};

}  // namespace

int64_t Stepper::steps_left() const {
  return std::clamp<int64_t>(options_.max_steps.value_or(kEndless) - state_.steps, 0, kEndless);
}

int64_t Stepper::steps_in_epoch() const {
  return state_.batch + std::min(epoch_length_ - state_.batch, steps_left());
}

// Whether the run will take no further step.
bool Stepper::is_finished() const {
  const int64_t epochs_done = state_.epoch + (state_.batch == epoch_length_ ? 1 : 0);
  return state_.stopped || steps_left() == 0 || epochs_done >= end_epoch_;
}

bool Stepper::has_epoch_left() const {
  return !is_interrupted_ && state_.epoch < end_epoch_ && (state_.batch > 0 || !is_finished());
}

void Stepper::begin_epoch() {
  if (state_.batch > 0) return;
  notify(&Callback::on_epoch_begin);
  agree();
}

void Stepper::restart_epoch() {
  state_.batch = 0;
  state_.tally = {};
  state_.seconds = 0;
}

void Stepper::skip_to_epoch(int64_t epoch) {
  group_.maximum({&epoch, 1});
  if (state_.steps == 0 && epoch > 0) state_.epoch = epoch;
}

void Stepper::train(StepFeed& feed, int64_t end_batch, const AfterStep& after_step) {
  if (feed.program() != program_) catch_up();
  program_ = feed.program();
  feed.set_origin(state_.origin);
  const bool is_asynchronous = program_->trainer->is_asynchronous();
  while (state_.batch < end_batch && !state_.stopped && !is_interrupted_ && !is_paused_) {
    std::optional<trace::StepSpan> traced;
    if (!is_asynchronous) traced.emplace(state_.steps + 1);
    is_asynchronous ? step_apart(feed, end_batch, after_step) : step_together(feed, after_step);
    const Stopwatch waiting;
    agree(kSecondsBetweenStepCheckpoints);
    traced.reset();
    state_.seconds += waiting.seconds();
    const std::optional<int64_t> every = options_.checkpoints.every;
    wants_checkpoint_ |= every && state_.steps % *every == 0;

    // Where max_steps cuts an epoch short, a longer run must find it unfinished.
    const bool ends_epoch = state_.batch == epoch_length_ || state_.stopped;
    if (is_interrupted_ || (!ends_epoch && (wants_checkpoint_ || steps_left() == 0))) {
      save_checkpoint();
    }
    is_interrupted_ &= !is_finished();  // A run with no step left finishes as usual.
  }
}

Epoch Stepper::sum_up_epoch() {
  catch_up();
  rate_factor_ = strategy::rate_factor(options_.distribute, epochs_at(state_.batch));
  average_weights();
  return {.index = state_.epoch,
          .samples = state_.tally.rows,
          .seconds = state_.seconds,
          .learning_rate = state_.learning_rate,
          .logs = read_logs()};
}

const Epoch& Stepper::end_epoch(Epoch epoch) {
  if (const double* loss = epoch.logs.find("val_loss"); loss != nullptr && guard_) {
    guard_->check_loss(*loss, "val_loss", state_.batch, state_.epoch + 1);
  }
  const bool is_cut_short = steps_left() == 0 && state_.batch < epoch_length_ && !state_.stopped;
  for (const CallbackPtr& callback : options_.callbacks) {
    const trace::LongSpan span("callbacks and logs");
    callback->on_epoch_end(*this, epoch);
    agree_on_logs(epoch.logs);
  }
  state_.history.epochs.push_back(std::move(epoch));
  ++state_.epoch;
  restart_epoch();
  agree(kSecondsBetweenEpochCheckpoints);
  // train() has saved an epoch that max_steps cut short, and that checkpoint must stay the last.
  is_saved_ = is_cut_short;
  if (!is_saved_ && (wants_checkpoint_ || is_interrupted_)) save_checkpoint();
  is_interrupted_ &= !is_finished();
  return state_.history.epochs.back();
}

History Stepper::finish(bool averages_weights) {
  if (!is_saved_) save_checkpoint();
  state_.history.steps = state_.steps;
  state_.history.interrupted = is_interrupted_;
  if (is_interrupted_) clear_stop_request();
  average_weights();
  if (is_interrupted_ && !options_.checkpoints.folder.empty()) {
    backend::gather_sharded_state(group_);
    return std::move(state_.history);
  }

  if (guard_) guard_->check_weights(state_.steps);
  guard_.reset();
  // After the last checkpoint, so that a longer run resumes from the weights as they trained.
  if (averages_weights) {
    model_.impl().optimizer->finalize(model_.impl().network->trainable_weights());
  }
  model_state_->mark();
  notify(&Callback::on_train_end);
  agree();
  backend::gather_sharded_state(group_);
  return std::move(state_.history);
}

void Stepper::step_together(StepFeed& feed, const AfterStep& after_step) {
  notify(&Callback::on_train_batch_begin);
  const Stopwatch clock;
  agree();
  if (state_.stopped) return;

  program_->trainer->reach(state_.steps);
  const int64_t epochs_left = std::min(end_epoch_ - state_.epoch, kEndless / epoch_length_);
  const int64_t to_come = std::min(steps_left(), epochs_left * epoch_length_ - state_.batch);
  feed.request_steps(state_.steps, state_.steps + std::max<int64_t>(1, to_come));
  for (bool is_last = false; !is_last;) {
    const strategy::Shares& shares = feed.next();
    untallied_.push_back({learn(shares), shares.batch_rows, state_.batch + 1, shares.ends_step});
    tally_all_but(backend_->runs_ahead());
    is_last = shares.ends_step;
  }
  ++state_.steps;
  if (state_.batch == 0 || std::ranges::any_of(options_.callbacks, &Callback::needs_batch_logs)) {
    tally_all_but(0);
  }
  if (guard_) guard_->after_step(state_.steps);
  state_.seconds += clock.seconds();
  notify(&Callback::on_train_batch_end, batch_logs_);
  ++state_.batch;
  if (after_step) after_step(state_.batch, batch_logs_);
}

void Stepper::tally_all_but(size_t batches) {
  for (; untallied_.size() > batches; untallied_.pop_front()) {
    const Untallied& oldest = untallied_.front();
    std::vector<Tensor> sums = oldest.outputs();
    if (const size_t count = program_->exposed_count(); count > 0) {
      if (sums.empty()) {
        reject(
            "distribute.accumulate cannot have both a masked loss and a metric that Keras keeps");
      }
      Exposed& exposed = exposed_.emplace_back(Exposed{oldest.rows});
      for (const Tensor& value : std::span(sums).last(count)) {
        exposed.values.push_back(value.clone());
      }
      sums.resize(sums.size() - count);
    }
    state_.tally.add(sums, oldest.rows);
    if (apart_) apart_->own.add(sums, oldest.rows);
    if (!oldest.ends_step) continue;
    batch_logs_ = read_logs();
    // The first sum is the loss's.
    const double loss = state_.tally.sums[0] / static_cast<double>(state_.tally.rows);
    if (guard_) guard_->check_loss(loss, "loss", oldest.step, state_.epoch + 1);
  }
}

void Stepper::catch_up() {
  const Stopwatch clock;
  tally_all_but(0);
  if (apart_) come_together();
  state_.seconds += clock.seconds();
}

double Stepper::epochs_at(int64_t batch) const {
  return static_cast<double>(state_.epoch) +
         static_cast<double>(batch) / static_cast<double>(epoch_length_);
}

bool Stepper::is_warming_up() const {
  return epochs_at(state_.batch) <= options_.distribute.warmup_epochs &&
         options_.distribute.warmup_epochs > 0;
}

backend::Pending Stepper::learn(const strategy::Shares& shares) {
  const DistributeOptions& distribute = options_.distribute;
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  rate_factor_ = strategy::rate_factor(distribute, epochs_at(state_.batch + 1));
  optimizer.set_rate_factor(rate_factor_);
  if (shares.begins_step) state_.learning_rate = optimizer.learning_rate().get() * rate_factor_;
  backend::Pending outputs;
  {
    // Before the first step, Horovod's rate is the full one.
    const double before =
        strategy::rate_factor(distribute, state_.steps > 0 ? epochs_at(state_.batch) : INFINITY);
    const ScaledMomentum correction(optimizer, rate_factor_ / before);
    const trace::Span span(trace::Kind::Compute, "compute");
    outputs = program_->trainer->run(shares);
  }
  is_saved_ = false;
  if (group_.size() > 1) model_state_->mark();
  return outputs;
}

// A tape's logs have no names here, so its caller reads them from the tally.
Logs Stepper::read_logs() const {
  Logs logs = program_->tape() == nullptr ? program_->read(state_.tally) : Logs();
  for (const auto& [name, value] : strategy_logs()) logs[name] = value;
  return logs;
}

void Stepper::average_weights() {
  strategy::Copies* copies = program_->trainer->copies();
  if (copies == nullptr) return;
  apart_ ? copies->show_own() : copies->average();
  model_state_->mark();
}

}  // namespace tahr::train
