#include "nn/optimizers/schedules.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "nn/options/names.h"
#include "nn/options/option_values.h"

namespace tahr::nn {
namespace {

using Rate = decltype(Schedule::rate);

constexpr Interval kPositive{.low = 1e-30};

double read_first_rate(OptionReader& reader) {
  return read_number(reader, "initial_learning_rate", std::nullopt, kNonNegative);
}

double read_steps(OptionReader& reader, std::string_view key = "decay_steps") {
  return read_number(reader, key, std::nullopt, kPositive);
}

/// The first rate times `factor(decay_rate, periods gone by)`.
Rate read_periodic(OptionReader& reader, double (*factor)(double, double)) {
  const double first = read_first_rate(reader);
  const double steps = read_steps(reader);
  const double decay = read_number(reader, "decay_rate", std::nullopt, kNonNegative);
  const bool staircase = read_flag(reader, "staircase");
  return [=](double step) {
    return first * factor(decay, staircase ? std::floor(step / steps) : step / steps);
  };
}

Rate read_exponential(OptionReader& reader) {
  return read_periodic(reader, [](double decay, double time) { return std::pow(decay, time); });
}

Rate read_inverse_time(OptionReader& reader) {
  return read_periodic(reader, [](double decay, double time) { return 1 / (1 + decay * time); });
}

Rate read_piecewise(OptionReader& reader) {
  const std::vector<double> boundaries = read_numbers(reader, "boundaries");
  const std::vector<double> values = read_numbers(reader, "values", {}, kNonNegative);
  reader.record("boundaries", Config::List(boundaries.begin(), boundaries.end()));
  if (boundaries.empty() || !std::ranges::is_sorted(boundaries)) {
    reader.refuse("boundaries", "expected a list of steps in rising order");
  } else if (values.size() != boundaries.size() + 1) {
    reader.refuse("values", "expected one more than there are boundaries");
  }
  return [=](double step) {
    return values[std::ranges::lower_bound(boundaries, step) - boundaries.begin()];
  };
}

Rate read_polynomial(OptionReader& reader) {
  const double first = read_first_rate(reader);
  const double steps = read_steps(reader);
  const double last = read_number(reader, "end_learning_rate", 0.0001, kNonNegative);
  const double power = read_number(reader, "power", 1, kNonNegative);
  const bool cycles = read_flag(reader, "cycle");
  return [=](double step) {
    const double end = cycles ? steps * std::max(std::ceil(step / steps), 1.0) : steps;
    return last + (first - last) * std::pow(1 - std::min(step / end, 1.0), power);
  };
}

/// From 1 at the start to 0 at the end.
double half_wave(double part) { return (1 + std::cos(std::numbers::pi * part)) / 2; }

Rate read_cosine(OptionReader& reader) {
  const double first = read_first_rate(reader);
  const double steps = read_steps(reader);
  const double floor = read_number(reader, "alpha", 0, kNonNegative);
  std::optional<double> target;
  reader.number("warmup_target", target, kNonNegative);
  const double given_warmup = read_number(reader, "warmup_steps", 0, kNonNegative);
  const double warmup = target ? given_warmup : 0;
  const double peak = target.value_or(first);
  return [=](double step) {
    if (step < warmup) return first + (peak - first) * step / warmup;
    return peak * (floor + (1 - floor) * half_wave(std::min((step - warmup) / steps, 1.0)));
  };
}

Rate read_cosine_restarts(OptionReader& reader) {
  const double first = read_first_rate(reader);
  const double steps = read_steps(reader, "first_decay_steps");
  const double stretch = read_number(reader, "t_mul", 2, kPositive);
  const double shrink = read_number(reader, "m_mul", 1, kNonNegative);
  const double floor = read_number(reader, "alpha", 0, kNonNegative);
  return [=](double step) {
    const double time = step / steps;
    double restarts = std::floor(time);
    double part = time - restarts;
    if (stretch != 1) {
      // The nudge keeps a logarithm's rounding from putting a restart one step late.
      restarts = std::floor(std::log1p(time * (stretch - 1)) / std::log(stretch) + 1e-12);
      const double length = std::pow(stretch, restarts);
      part = (time - (length - 1) / (stretch - 1)) / length;
    }
    return first * (floor + (1 - floor) * std::pow(shrink, restarts) * half_wave(part));
  };
}

struct ScheduleRow {
  std::string_view name;
  Rate (*read)(OptionReader&);
};

constexpr auto kSchedules = std::to_array<ScheduleRow>({
    {"CosineDecay", read_cosine},
    {"CosineDecayRestarts", read_cosine_restarts},
    {"ExponentialDecay", read_exponential},
    {"InverseTimeDecay", read_inverse_time},
    {"PiecewiseConstantDecay", read_piecewise},
    {"PolynomialDecay", read_polynomial},
});

}  // namespace

std::vector<std::string_view> schedule_names() { return names_in(kSchedules); }

Schedule read_schedule(const Config& config) {
  const Spec spec = Spec::parse(config);
  const ScheduleRow& row = find_named(kSchedules, spec, "schedule");
  Rate rate;
  Config options = read_options(spec, [&](OptionReader& reader) {
    rate = row.read(reader);
    std::string name(row.name);
    reader.text("name", name);
  });
  return {keras_spec("keras.optimizers.schedules", row.name, std::move(options)), std::move(rate)};
}

}  // namespace tahr::nn
