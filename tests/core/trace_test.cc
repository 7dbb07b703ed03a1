#include <gtest/gtest.h>
#include <tahr/core/error.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "core/trace_recording.h"

namespace tahr::trace {
namespace {

Total total_of(const Record& record, size_t thread, std::string_view name) {
  const size_t label = std::ranges::find(record.names, name, &Name::name) - record.names.begin();
  const std::vector<Total>& totals = record.threads.at(thread).totals;
  return label < totals.size() ? totals[label] : Total();
}

TEST(Trace, CountsTimeOnceAndOnlyInSteps) {
  Recording recording(1000);
  EXPECT_THROW(Recording(1000), InputError);
  {
    const Span ignored(Kind::Input, "outside");
  }
  {
    const StepSpan step(1);
    const Span outer(Kind::Compute, "outer");
    const Span inner(Kind::Waiting, "inner");
    std::thread([] { const Span span(Kind::Input, "aside"); }).join();
  }
  const Record record = recording.finish();
  EXPECT_EQ(total_of(record, 0, "outside").count, 0);
  EXPECT_EQ(total_of(record, 1, "aside").count, 1);
  const Total outer = total_of(record, 0, "outer");
  EXPECT_EQ(outer.length - outer.own_length, total_of(record, 0, "inner").length);
  EXPECT_EQ(record.in_steps[static_cast<size_t>(Kind::Input)], 0);
  EXPECT_EQ(std::accumulate(record.in_steps.begin(), record.in_steps.end(), int64_t{0}),
            total_of(record, 0, kStepName).length);
}

TEST(Trace, KeepsEvenlySpreadStepsWithinItsBound) {
  constexpr size_t kMostSpans = 400;
  const Label kernel(Kind::Compute, "kernel", "layer", "forward");
  for (const int64_t spans_in_step : {0, 7, 60, 190, 1000}) {
    Recording recording(kMostSpans);
    for (int64_t number = 0; number < 300; ++number) {
      const LongSpan outer("stage");
      const StepSpan step(number);
      for (int64_t i = 0; i < spans_in_step; ++i) const Span span(kernel);
    }
    const Record record = recording.finish();
    EXPECT_LE(record.threads[0].timeline.size(), kMostSpans);
    EXPECT_EQ(total_of(record, 0, "kernel").count, 300 * spans_in_step);
    int64_t next = 0;
    for (const Interval& span : record.threads[0].timeline) {
      if (record.names[span.label].name != kStepName) continue;
      EXPECT_EQ(span.step, next) << spans_in_step;
      next += record.stride;
    }
    EXPECT_GE(next, 300) << spans_in_step;
  }
}

}  // namespace
}  // namespace tahr::trace
