#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

// Where a run's time goes. Unless a profile is being recorded, each span costs one test of a flag.
// Any thread may open spans, and they may nest.

namespace tahr::trace {

/// A span's time, less that of the spans inside it, counts as its kind.
enum class Kind : uint8_t { Input, Compute, Communication, Waiting, Other };

namespace detail {
inline std::atomic<bool> is_in_step = false;
}

bool is_recording();

/// A name that is looked up once, for spans that last only microseconds.
class Label {
 public:
  /// A kernel also has the `layer` that it works for, and its `pass`, such as "forward".
  Label(Kind kind, std::string_view name, std::string_view layer = {}, std::string_view pass = {});

  int id() const { return id_; }

 private:
  int id_;
};

/// Times its scope, if a training step is under way: Span span(Kind::Input, "read rows").
class Span {
 public:
  explicit Span(Label label) {
    if (detail::is_in_step.load(std::memory_order_relaxed)) open(label);
  }
  Span(Kind kind, std::string_view name) {
    if (detail::is_in_step.load(std::memory_order_relaxed)) open(Label(kind, name));
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  ~Span() {
    if (label_ >= 0) close();
  }

 private:
  friend class LongSpan;
  friend class StepSpan;

  Span() = default;
  void open(Label label);
  void close();

  int label_ = -1;
  bool is_long_ = false;
  int64_t start_ = 0;
  int64_t inner_ = 0;
  Span* outer_ = nullptr;
};

/// Times a long and rare part of a run, in a step or not: LongSpan span("compile").
class LongSpan {
 public:
  explicit LongSpan(std::string_view name);

 private:
  Span span_;
};

/// One training step. The timeline keeps the spans of evenly spread steps, and the totals cover all
/// steps.
class StepSpan {
 public:
  explicit StepSpan(int64_t number);
  StepSpan(const StepSpan&) = delete;
  StepSpan& operator=(const StepSpan&) = delete;
  ~StepSpan();

 private:
  Span span_;
};

}  // namespace tahr::trace
