#include "train/engine/loop.h"

#include <algorithm>
#include <cmath>

#include "collective/dealer.h"
#include "core/fail.h"
#include "core/trace.h"
#include "nn/model/model_impl.h"
#include "strategy/options.h"
#include "train/model_output.h"

namespace tahr::train {
namespace {

constexpr double kSecondsBetweenEpochCheckpoints = 30;
constexpr double kSecondsBetweenStepCheckpoints = 600;

// A process that steps apart holds this much work, so that a slow answer does not stall it.
constexpr double kSecondsOfSharesInHand = 0.25;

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

History Loop::run() {
  begin();
  while (!is_interrupted_ && state_.epoch < end_epoch_ && (state_.batch > 0 || !is_finished())) {
    run_epoch();
  }
  if (!is_saved_) save_checkpoint();
  state_.history.steps = state_.steps;
  state_.history.interrupted = is_interrupted_;
  if (is_interrupted_) clear_stop_request();
  average_weights();
  if (is_interrupted_ && !options_.checkpoints.folder.empty()) return std::move(state_.history);

  // After the last checkpoint, so that a longer run resumes from the weights as they trained.
  model_.impl().optimizer->finalize(model_.impl().network->trainable_weights());
  model_state_.mark();
  notify(&Callback::on_train_end);
  agree(INFINITY);
  check_weights_finite(model_);
  return std::move(state_.history);
}

int64_t Loop::steps_per_epoch() const {
  return options_.steps_per_epoch.value_or(feed_.steps_in_sweep());
}

int64_t Loop::steps_left() const {
  return std::max<int64_t>(0, options_.max_steps.value_or(INT64_MAX / 2) - state_.steps);
}

int64_t Loop::end_epoch() const {
  if (!options_.max_steps) return options_.epochs.value_or(options_.initial_epoch + 1);
  const int64_t needed =
      (std::min(steps_left(), INT64_MAX / 2) + state_.batch - 1) / steps_per_epoch() + 1;
  return state_.epoch + std::min(needed, options_.epochs.value_or(INT64_MAX) - state_.epoch);
}

// Whether it will take no further step.
bool Loop::is_finished() const {
  const int64_t epochs_done = state_.epoch + (state_.batch == steps_per_epoch() ? 1 : 0);
  return state_.stopped || steps_left() == 0 || epochs_done >= end_epoch_;
}

void Loop::run_epoch() {
  const int64_t end_batch = state_.batch + std::min(steps_per_epoch() - state_.batch, steps_left());
  if (state_.batch == 0) {
    notify(&Callback::on_epoch_begin);
    agree(INFINITY);
  }
  ProgressBar bar(fmt::format("Epoch {}/{}", state_.epoch + 1, end_epoch_), end_batch,
                  options_.verbose);
  bar.begin_at(state_.batch);
  bar.watch_input([&] { return feed_.seconds_waited(); });
  while (state_.batch < end_batch && !state_.stopped) {
    std::optional<trace::StepSpan> traced;
    if (!strategy_->is_asynchronous()) traced.emplace(state_.steps + 1);
    strategy_->is_asynchronous() ? step_apart(end_batch, bar) : step_together(bar);
    const Stopwatch waiting;
    agree(kSecondsBetweenStepCheckpoints);
    traced.reset();
    state_.seconds += waiting.seconds();
    const std::optional<int64_t> every = options_.checkpoints.every;
    wants_checkpoint_ |= every && state_.steps % *every == 0;

    // Where max_steps cuts an epoch short, a longer run must find it unfinished.
    const bool ends_epoch = state_.batch == steps_per_epoch() || state_.stopped;
    if (is_interrupted_ || (!ends_epoch && (wants_checkpoint_ || state_.batch == end_batch))) {
      save_checkpoint();
    }
    is_interrupted_ &= !is_finished();
    if (is_interrupted_) return;
  }
  if (state_.batch > 0) close_epoch(bar);
}

void Loop::close_epoch(ProgressBar& bar) {
  catch_up();
  const bool is_cut_short = state_.batch < steps_per_epoch() && !state_.stopped;
  Epoch epoch{.index = state_.epoch,
              .samples = state_.tally.rows,
              .seconds = state_.seconds,
              .learning_rate = state_.learning_rate,
              .logs = read_logs(state_.tally)};
  rate_factor_ = strategy::rate_factor(options_.distribute, epochs_at(state_.batch));
  average_weights();
  if (validator_) {
    const trace::LongSpan stage("validate");
    for (const auto& [name, value] : validator_->evaluate("Validating", options_.verbose)) {
      epoch.logs["val_" + name] = value;
    }
    check_loss(epoch.logs, "val_loss", state_.batch);
  }
  for (const CallbackPtr& callback : options_.callbacks) {
    const trace::LongSpan stage("callbacks and logs");
    callback->on_epoch_end(*this, epoch);
    agree_on_logs(epoch.logs);
  }
  bar.finish(state_.batch, epoch.seconds, epoch.logs);
  state_.history.epochs.push_back(std::move(epoch));
  ++state_.epoch;
  state_.batch = 0;
  state_.tally = {};
  state_.seconds = 0;
  agree(kSecondsBetweenEpochCheckpoints);
  is_saved_ = is_cut_short;
  if (!is_saved_ && (wants_checkpoint_ || is_interrupted_)) save_checkpoint();
  is_interrupted_ &= !is_finished();
}

void Loop::step_together(ProgressBar& bar) {
  notify(&Callback::on_train_batch_begin);
  const Stopwatch clock;
  agree(INFINITY);
  if (state_.stopped) return;

  strategy_->reach(state_.steps);
  const int64_t epochs_left =
      std::min(end_epoch_ - state_.epoch, INT64_MAX / 2 / steps_per_epoch());
  feed_.request_steps(
      state_.steps,
      state_.steps + std::min(steps_left(), epochs_left * steps_per_epoch() - state_.batch));
  for (bool is_last = false; !is_last;) {
    const strategy::Shares& shares = feed_.next();
    untallied_.push_back({learn(shares), shares.batch_rows, state_.batch + 1, shares.ends_step});
    tally_all_but(backend_->runs_ahead());
    is_last = shares.ends_step;
  }
  ++state_.steps;
  if (state_.batch == 0 || std::ranges::any_of(options_.callbacks, &Callback::needs_batch_logs)) {
    tally_all_but(0);
  }
  state_.seconds += clock.seconds();
  notify(&Callback::on_train_batch_end, batch_logs_);
  bar.update(++state_.batch, batch_logs_);
}

void Loop::tally_all_but(size_t batches) {
  for (; untallied_.size() > batches; untallied_.pop_front()) {
    const Untallied& oldest = untallied_.front();
    state_.tally.add(oldest.sums(), oldest.rows);
    if (!oldest.ends_step) continue;
    batch_logs_ = read_logs(state_.tally);
    check_loss(batch_logs_, "loss", oldest.step);
  }
}

void Loop::catch_up() {
  const Stopwatch clock;
  tally_all_but(0);
  state_.seconds += clock.seconds();
}

// The processes claim shares as they come free, and meet only at the end: that of the epoch, or
// sooner for a checkpoint or a stop.
void Loop::step_apart(int64_t end_batch, ProgressBar& bar) {
  const Stopwatch clock;
  const int64_t replicas = *options_.distribute.replicas;
  const int64_t epoch_start = state_.steps - state_.batch;
  int64_t steps = std::min(end_batch - state_.batch, INT64_MAX / 4 / replicas);
  if (const std::optional<int64_t> every = options_.checkpoints.every) {
    steps = std::min(steps, *every - state_.steps % *every);
  }
  strategy_->open();
  is_apart_ = true;
  collective::Dealer dealer(group_, {state_.steps * replicas, (state_.steps + steps) * replicas},
                            replicas);
  std::deque<int64_t> in_hand;
  nn::Tally own;
  nn::Tally shown = state_.tally;
  for (bool has_begun = false; !dealer.is_done() || !in_hand.empty(); has_begun = true) {
    const trace::StepSpan traced(state_.steps + 1);
    const bool must_stop = state_.stopped || is_stop_requested() || is_out_of_time() ||
                           is_checkpoint_overdue(kSecondsBetweenStepCheckpoints);
    const auto wanted =
        static_cast<int64_t>(share_seconds_ > 0 ? kSecondsOfSharesInHand / share_seconds_ : 0);
    const collective::IndexRange granted =
        dealer.take(wanted + 1 - std::ssize(in_hand), in_hand.empty(), must_stop && has_begun);
    for (int64_t share = granted.begin; share < granted.end; ++share) {
      feed_.request_share(share);
      in_hand.push_back(share);
    }
    if (in_hand.empty()) continue;

    const Stopwatch share_clock;
    state_.steps = in_hand.front() / replicas;
    state_.batch = state_.steps - epoch_start;
    in_hand.pop_front();
    const strategy::Shares& shares = feed_.next();
    if (shares.rows[0] == 0) continue;
    notify(&Callback::on_train_batch_begin);
    const std::vector<Tensor> sums = learn(shares)();
    own.add(sums, shares.rows[0]);
    shown.add(sums, shares.rows[0]);
    const Logs logs = read_logs(shown);
    check_loss(logs, "loss", state_.batch + 1);
    ++state_.steps;
    notify(&Callback::on_train_batch_end, logs);
    bar.update(state_.batch + 1, logs);
    share_seconds_ = share_seconds_ > 0 ? std::lerp(share_seconds_, share_clock.seconds(), 0.1)
                                        : share_clock.seconds();
  }
  state_.steps = dealer.finish() / replicas;
  state_.batch = state_.steps - epoch_start;
  is_apart_ = false;
  strategy_->close();

  state_.tally.sums.resize(training_.sum_count());
  add_tallies(group_, own, state_.tally);
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  optimizer.set_iterations(state_.origin + state_.steps - 1);
  model_state_.broadcast_numbers(group_, 0);
  state_.learning_rate = model_.scalar("learning_rate") *
                         strategy::rate_factor(options_.distribute, epochs_at(state_.batch));
  optimizer.set_iterations(state_.origin + state_.steps);
  model_state_.mark();
  is_saved_ = false;
  state_.seconds += clock.seconds();
}

double Loop::epochs_at(int64_t batch) const {
  return static_cast<double>(state_.epoch) +
         static_cast<double>(batch) / static_cast<double>(steps_per_epoch());
}

bool Loop::is_warming_up() const {
  return epochs_at(state_.batch) <= options_.distribute.warmup_epochs &&
         options_.distribute.warmup_epochs > 0;
}

backend::Pending Loop::learn(const strategy::Shares& shares) {
  const DistributeOptions& distribute = options_.distribute;
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  rate_factor_ = strategy::rate_factor(distribute, epochs_at(state_.batch + 1));
  optimizer.set_rate_factor(rate_factor_);
  if (shares.begins_step) state_.learning_rate = optimizer.learning_rate().get() * rate_factor_;
  backend::Pending sums;
  {
    // Before the first step, Horovod's rate is the full one.
    const double before =
        strategy::rate_factor(distribute, state_.steps > 0 ? epochs_at(state_.batch) : INFINITY);
    const ScaledMomentum correction(optimizer, rate_factor_ / before);
    const trace::Span span(trace::Kind::Compute, "compute");
    sums = strategy_->run(shares);
  }
  is_saved_ = false;
  if (group_.size() > 1) model_state_.mark();
  return sums;
}

Logs Loop::read_logs(const nn::Tally& tally) const {
  Logs logs;
  training_.read(tally, logs);
  for (const auto& [name, value] : strategy_->logs()) logs[name] = value;
  return logs;
}

void Loop::check_loss(const Logs& logs, std::string_view name, int64_t step) const {
  if (std::isfinite(logs.at(name))) return;
  fail(
      "the {} became NaN or infinite at step {} of epoch {}; try a lower learning rate, or scaled "
      "inputs",
      name, step, state_.epoch + 1);
}

void Loop::average_weights() {
  strategy::Copies* copies = strategy_->copies();
  if (copies == nullptr) return;
  is_apart_ ? copies->show_own() : copies->average();
  model_state_.mark();
}

}  // namespace tahr::train
