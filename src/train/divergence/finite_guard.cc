#include "train/divergence/finite_guard.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/fail.h"
#include "nn/model/model_impl.h"

namespace tahr::train {
namespace {

// Copying this many floats takes a few percent of the shortest step.
constexpr int64_t kFloatsCopiedInStep = 1024;
constexpr int64_t kLongestInterval = 100;
constexpr int64_t kIntervalOnDevice = 1000;

// A non-trainable weight larger than this is taken to be frozen, and not a statistic that steps
// update.
constexpr int64_t kLargestStatistic = int64_t{1} << 16;

// Growth by more than these factors shows that a run diverges.
constexpr double kLossGrowth = 100;
constexpr float kWeightGrowth = 1e4F;

// Returns NaN if any value is NaN. Magnitudes order as their bits do, and integers' maximum
// vectorizes.
float largest_magnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  }
  return std::bit_cast<float>(largest);
}

bool is_finite(std::span<const float> values) { return std::isfinite(largest_magnitude(values)); }

// A weight may have been infinite from the start, as a mask is.
bool stays_finite(std::span<const float> before, std::span<const float> now) {
  const auto is_no_worse = [](float was, float is) {
    return std::isfinite(is) || !std::isfinite(was);
  };
  return is_finite(now) || std::ranges::equal(before, now, is_no_worse);
}

}  // namespace

FiniteGuard::FiniteGuard(Model model, int64_t steps, bool is_on_device)
    : model_(std::move(model)), kept_steps_(steps) {
  const std::vector<nn::Weight*> trainable = model_.impl().network->trainable_weights();
  int64_t floats = 0;
  for (const nn::Weight* weight : model_.impl().drawn_weights()) {
    if (element_count(weight->shape) > kLargestStatistic &&
        std::ranges::count(trainable, weight) == 0) {
      continue;
    }
    backups_.emplace_back(weight->variable);
    floats += element_count(weight->shape);
  }
  interval_ = is_on_device ? kIntervalOnDevice
                           : std::min(1 + floats / kFloatsCopiedInStep, kLongestInterval);
}

void FiniteGuard::check_loss(double loss, std::string_view name, int64_t step, int64_t epoch) {
  if (!std::isfinite(loss)) {
    give_up(fmt::format("the {} became NaN or infinite at step {} of epoch {}", name, step, epoch));
  }
  if (name != "loss") return;
  last_loss_ = std::abs(loss);
  if (!first_loss_) first_loss_ = last_loss_;
}

bool FiniteGuard::are_weights_finite() const {
  bool are_finite = true;
  for (const Backup& backup : backups_) {
    backup.for_each_change([&](auto before, auto now) { are_finite &= stays_finite(before, now); });
  }
  return are_finite;
}

void FiniteGuard::check_weights(int64_t steps) {
  if (!are_weights_finite()) {
    give_up(fmt::format("the weights became NaN or infinite by step {} of the run", steps));
  }
  note_first_weights();
  for (Backup& backup : backups_) backup.renew();
  kept_steps_ = steps;
}

void FiniteGuard::note_first_weights() {
  if (first_largest_) return;
  for (const Backup& backup : backups_) {
    backup.for_each_change([&](auto before, auto /*now*/) {
      const float largest = largest_magnitude(before);
      if (std::isfinite(largest)) first_largest_ = std::max(first_largest_.value_or(1), largest);
    });
  }
}

bool FiniteGuard::has_diverged() const {
  if (!first_loss_) return false;
  const auto is_huge = [&](float value) {
    return std::isfinite(value) && std::abs(value) > kWeightGrowth * first_largest_.value_or(1);
  };
  bool has_grown = last_loss_ > kLossGrowth * *first_loss_;
  for (const Backup& backup : backups_) {
    backup.for_each_change([&](auto before, auto now) {
      has_grown |= std::ranges::any_of(before, is_huge) || std::ranges::any_of(now, is_huge);
    });
  }
  return has_grown;
}

void FiniteGuard::give_up(const std::string& what) {
  note_first_weights();
  const char* advice =
      has_diverged()
          ? "training had been diverging, so try a lower learning rate, or scaled inputs"
          : "training had not been diverging, so look for a logarithm, a root or a division that "
            "can get 0 or a negative number, and for inputs or targets that are very large";
  std::string left;
  if (!are_weights_finite()) {
    for (Backup& backup : backups_) backup.restore();
    left = fmt::format(". The model keeps its weights from after step {} of the run", kept_steps_);
  }
  // A later run must not take NaN from the optimizer either.
  nn::ModelImpl& model = model_.impl();
  for (const graph::VariablePtr& slot :
       model.optimizer->slots(model.network->trainable_weights())) {
    if (!is_finite(slot->value().values<float>())) std::ranges::fill(slot->edit(), 0.F);
  }
  fail("{}; {}{}", what, advice, left);
}

}  // namespace tahr::train
