#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "core/trace.h"

// Switching spans on, and collecting them. Times are nanoseconds since the recording began.

namespace tahr::trace {

inline constexpr std::array<std::string_view, 5> kKindNames = {"input", "compute", "communication",
                                                               "waiting", "other"};

inline constexpr std::string_view kStepName = "step";

struct Name {
  Kind kind = Kind::Other;
  std::string name;
  std::string layer;
  std::string pass;

  auto operator<=>(const Name&) const = default;
};

struct Interval {
  int64_t label = 0;  ///< A place in Record::names.
  int64_t step = -1;  ///< As the run counts them; -1 for a long span.
  int64_t start = 0;
  int64_t length = 0;
  int64_t turn = 0;  ///< The steps before its own in this recording.
};

struct Total {
  int64_t count = 0;
  int64_t length = 0;
  int64_t own_length = 0;  ///< The length without the spans inside.
};

struct ThreadRecord {
  std::vector<Interval> timeline;
  std::vector<Total> totals;  ///< By label.
};

struct Record {
  std::vector<Name> names;
  std::vector<ThreadRecord> threads;  ///< The one that began the recording comes first.
  int64_t length = 0;
  int64_t steps = 0;
  int64_t stride = 1;  ///< The timeline keeps one step in every `stride`.

  /// The first thread's time in steps, by Kind.
  std::array<int64_t, kKindNames.size()> in_steps = {};

  /// The Communication part of `in_steps`, step by step. A long run's steps wrap round, and add up.
  std::vector<int64_t> communication;
};

/// Records the whole process while the object lives. Throws InputError if another Recording exists.
class Recording {
 public:
  /// The timeline holds at most `most_spans`, however long the run.
  explicit Recording(size_t most_spans);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Ends the recording. Spans that are still open are left out.
  Record finish();

 private:
  bool is_finished_ = false;
};

}  // namespace tahr::trace
