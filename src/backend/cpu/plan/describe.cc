#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "backend/cpu/plan/speed_up.h"
#include "core/memory.h"

namespace tahr::backend::cpu {
namespace {

std::string bytes_of(int64_t floats) {
  return format_bytes(static_cast<double>(floats) * sizeof(float));
}

std::string count_of(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

double sum_of(const std::vector<double>& seconds) {
  return std::accumulate(seconds.begin(), seconds.end(), 0.0);
}

std::string describe_speed_up(const Plan& plan, const Timings& timings) {
  const double alone = sum_of(predict_phases(plan, timings, 1));
  const auto on = [&](int cores) {
    return alone > 0 ? alone / sum_of(predict_phases(plan, timings, cores)) : 1;
  };
  return fmt::format(
      "Predicted speed-up: {:.2f} on 2 cores, {:.1f} on 8, {:.1f} on 32, {:.1f} on 64 (from {}; "
      "memory bandwidth is left out)\n",
      on(2), on(8), on(32), on(64), timings.tasks.empty() ? "estimated cycles" : "timed tasks");
}

}  // namespace

std::string describe(const Plan& plan, int threads, const Timings& timings) {
  const std::vector<Sources> settled = find_settled_calls(plan);
  const std::vector<double>& seconds = timings.calls;
  const double total = sum_of(seconds);
  const std::vector<double> on_one = predict_phases(plan, timings, 1);
  const std::vector<double> on_many = predict_phases(plan, timings, 32);
  std::string text;
  int number = 0;
  for (const Phase& phase : plan.phases) {
    text += fmt::format("Phase {}: ", ++number);
    text += phase.kind == KernelCall::Kind::Whole
                ? "whole arrays"
                : fmt::format(
                      "tiles of {}, in {}",
                      count_of(phase.tile_rows,
                               plan.calls[phase.calls[0]].tokens.list == kNone ? "row" : "token"),
                      count_of(phase.lanes, "lane"));
    text += fmt::format(" ({:.1f}% of the step on one core, {:.1f}% on 32)\n",
                        100 * on_one[number - 1] / sum_of(on_one),
                        100 * on_many[number - 1] / sum_of(on_many));
    for (const CallId id : phase.calls) {
      const KernelCall& kernel_call = plan.calls[id];
      if (total > 0) {
        text += fmt::format("{:6.1f}% {:9.1f} us", 100 * seconds[id] / total, 1e6 * seconds[id]);
      }
      text += "  " + kernel_call.name;
      if (kernel_call.tasks > 1) text += ", in " + count_of(kernel_call.tasks, "task");
      const int64_t bands = std::ranges::count(phase.visits, id, &Visit::call);
      if (bands > 1) text += ", in " + count_of(bands, "band");
      text += settled[id] ? " (kept until a variable changes)\n" : "\n";
    }
    for (const Plan::Bucket& bucket : plan.buckets) {
      if (bucket.ready + 1 != number) continue;
      text += fmt::format("  then send a bucket of {}, due after phase {}\n",
                          bytes_of(bucket.payload.size), bucket.due + 1);
    }
  }
  if (total > 0) text += fmt::format("All kernel calls: {:.1f} us of one core\n", 1e6 * total);
  return text + describe_speed_up(plan, timings) +
         fmt::format("Memory for {}, besides the variables: {} shared, and {} for each of {}\n",
                     count_of(plan.max_rows, "row"), bytes_of(plan.shared_size),
                     bytes_of(plan.thread_size), count_of(threads, "thread"));
}

}  // namespace tahr::backend::cpu
