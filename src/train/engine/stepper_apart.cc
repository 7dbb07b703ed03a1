// Under the strategy pair no process waits for another's step. They meet at an epoch's end, or
// sooner for a checkpoint or a stop.

#include <algorithm>

#include "collective/dealer.h"
#include "core/trace.h"
#include "nn/model/model_impl.h"
#include "strategy/options.h"
#include "train/engine/stepper.h"
#include "train/engine/stop_request.h"

namespace tahr::train {
namespace {

// A process claims this many seconds of work ahead, so that a slow answer from the dealer does not
// stall it.
constexpr double kSecondsOfSharesInHand = 0.25;

}  // namespace

void Stepper::step_apart(StepFeed& feed, int64_t end_batch, const AfterStep& after_step) {
  const Stopwatch clock;
  const int64_t epoch_start = state_.steps - state_.batch;
  int64_t steps = std::min(end_batch - state_.batch, kEndless / 2 / replicas());
  if (const std::optional<int64_t> every = options_.checkpoints.every) {
    steps = std::min(steps, *every - state_.steps % *every);
  }
  const int64_t first = state_.steps;
  if (!apart_) {
    program_->trainer->open();
    apart_ = {.before = state_.tally};
  }

  int64_t reached = first;
  if (feed.has_every_share()) {
    // The processes claim shares as they come free.
    collective::Dealer dealer(group_, {first * replicas(), (first + steps) * replicas()},
                              replicas());
    std::deque<int64_t> in_hand;
    for (bool has_begun = false; !dealer.is_done() || !in_hand.empty(); has_begun = true) {
      const trace::StepSpan traced(state_.steps + 1);
      const auto wanted =
          static_cast<int64_t>(share_seconds_ > 0 ? kSecondsOfSharesInHand / share_seconds_ : 0);
      const collective::IndexRange granted =
          dealer.take(wanted + 1 - std::ssize(in_hand), in_hand.empty(), has_begun && must_meet());
      for (int64_t share = granted.begin; share < granted.end; ++share) {
        feed.request_share(share);
        in_hand.push_back(share);
      }
      if (in_hand.empty()) continue;
      learn_share(feed, in_hand.front() / replicas(), after_step);
      in_hand.pop_front();
    }
    reached = dealer.finish() / replicas();
  } else {
    // With a stream or with shards, a process can read only its own replicas' shares.
    const collective::IndexRange own = feed.own_replicas();
    for (; reached < first + steps && (reached == first || !must_meet()); ++reached) {
      const trace::StepSpan traced(reached + 1);
      for (int64_t replica = own.begin; replica < own.end; ++replica) {
        feed.request_share(reached * replicas() + replica);
        learn_share(feed, reached, after_step);
      }
    }
    group_.maximum({&reached, 1});
  }
  state_.steps = reached;
  state_.batch = reached - epoch_start;
  is_saved_ = false;
  state_.seconds += clock.seconds();
}

bool Stepper::must_meet() const {
  return state_.stopped || is_paused_ || is_stop_requested() || is_out_of_time() ||
         is_checkpoint_overdue(kSecondsBetweenStepCheckpoints);
}

void Stepper::learn_share(StepFeed& feed, int64_t step, const AfterStep& after_step) {
  const Stopwatch clock;
  state_.batch += step - state_.steps;
  state_.steps = step;
  const strategy::Shares& shares = feed.next();
  if (shares.rows[0] == 0) return;
  notify(&Callback::on_train_batch_begin);
  untallied_.push_back({learn(shares), shares.rows[0], state_.batch + 1});
  tally_all_but(0);
  ++state_.steps;
  notify(&Callback::on_train_batch_end, batch_logs_);
  ++state_.batch;
  if (after_step) after_step(state_.batch, batch_logs_);
  share_seconds_ =
      share_seconds_ > 0 ? std::lerp(share_seconds_, clock.seconds(), 0.1) : clock.seconds();
}

void Stepper::come_together() {
  program_->trainer->close();
  TallySum sum;
  sum.add(0, apart_->own);
  state_.tally = sum.gather(group_, std::move(apart_->before));
  apart_.reset();

  // Each process has counted only its own steps. The epoch logs the rate of the last of them all,
  // which a schedule gives at the count before that step.
  nn::Optimizer& optimizer = *model_.impl().optimizer;
  optimizer.set_iterations(state_.origin + state_.steps - 1);
  model_state_->broadcast_numbers(group_, 0);
  state_.learning_rate = optimizer.learning_rate().get() *
                         strategy::rate_factor(options_.distribute, epochs_at(state_.batch));
  optimizer.set_iterations(state_.origin + state_.steps);
  model_state_->mark();
}

}  // namespace tahr::train
