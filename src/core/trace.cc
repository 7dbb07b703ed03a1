#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/fail.h"
#include "core/trace_recording.h"

namespace tahr::trace {
namespace {

// The most steps whose times Record::communication keeps apart. Later steps add to the same slots.
constexpr int64_t kCommunicationSlots = 65536;

// The timeline's capacity is counted in eighths. Long spans may fill one eighth, and steps are
// thinned at four. Kernels are no longer recorded at six, so that a huge step keeps its outer
// spans, which end last.
constexpr size_t kLongSpanEighths = 1;
constexpr size_t kThinningEighths = 4;
constexpr size_t kKernelEighths = 6;
constexpr size_t kStepEighths = 7;

struct alignas(64) ThreadLog {
  std::mutex mutex;  // Contended only while the timeline is thinned or collected.
  ThreadRecord record;
  std::vector<Kind> kinds;  // By label, as far as this thread has met them.
  std::vector<bool> is_kernel;
};

struct State {
  std::mutex mutex;  // Locked before any thread's own mutex.
  std::map<Name, int> ids;
  std::vector<Name> names;
  std::vector<std::shared_ptr<ThreadLog>> logs;

  std::atomic<bool> is_recording = false;
  std::atomic<const ThreadLog*> first = nullptr;
  std::atomic<int64_t> origin = 0;
  std::atomic<size_t> eighth = 0;
  std::atomic<int64_t> step = -1;
  std::atomic<int64_t> turn = 0;
  std::atomic<bool> keeps_step = false;
  alignas(64) std::atomic<size_t> kept_spans = 0;
  std::atomic<size_t> kept_long_spans = 0;

  alignas(64) Record record;  // Only the first thread touches it.
};

State& state() {
  static State& all = *new State;  // Never destroyed, since threads may outlive main().
  return all;
}

thread_local Span* innermost = nullptr;

ThreadLog& own_log() {
  thread_local const std::shared_ptr<ThreadLog> log = [] {
    const std::lock_guard lock(state().mutex);
    return state().logs.emplace_back(std::make_shared<ThreadLog>());
  }();
  return *log;
}

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void learn_labels(ThreadLog& log) {
  const std::lock_guard lock(state().mutex);
  for (size_t id = log.kinds.size(); id < state().names.size(); ++id) {
    log.kinds.push_back(state().names[id].kind);
    log.is_kernel.push_back(!state().names[id].pass.empty());
  }
}

bool claim(std::atomic<size_t>& kept, size_t eighths) {
  if (kept++ < eighths * state().eighth) return true;
  --kept;
  return false;
}

// Strides are powers of two, so processes that thin at different times still share steps.
void thin_timeline(State& all) {
  const int64_t stride = all.record.stride *= 2;
  const std::lock_guard lock(all.mutex);
  for (const std::shared_ptr<ThreadLog>& log : all.logs) {
    const std::lock_guard own(log->mutex);
    all.kept_spans -= std::erase_if(log->record.timeline, [&](const Interval& interval) {
      return interval.step >= 0 && interval.turn % stride != 0;
    });
  }
}

}  // namespace

bool is_recording() { return state().is_recording; }

Label::Label(Kind kind, std::string_view name, std::string_view layer, std::string_view pass) {
  State& all = state();
  Name key{kind, std::string(name), std::string(layer), std::string(pass)};
  const std::lock_guard lock(all.mutex);
  const auto [entry, is_new] = all.ids.try_emplace(std::move(key), all.names.size());
  if (is_new) all.names.push_back(entry->first);
  id_ = entry->second;
}

void Span::open(Label label) {
  label_ = label.id();
  outer_ = std::exchange(innermost, this);
  start_ = now();
}

void Span::close() {
  const int64_t length = now() - start_;
  const int label = std::exchange(label_, -1);
  innermost = outer_;
  if (outer_ != nullptr) outer_->inner_ += length;
  State& all = state();
  if (!all.is_recording || start_ < all.origin) return;

  ThreadLog& log = own_log();
  if (label >= log.kinds.size()) learn_labels(log);
  const int64_t own_length = length - inner_;
  if (&log == all.first && detail::is_in_step) {
    all.record.in_steps[static_cast<size_t>(log.kinds[label])] += own_length;
    if (log.kinds[label] == Kind::Communication) {
      all.record.communication[all.turn % kCommunicationSlots] += own_length;
    }
  }

  const std::lock_guard lock(log.mutex);
  std::vector<Total>& totals = log.record.totals;
  if (label >= totals.size()) totals.resize(log.kinds.size());
  ++totals[label].count;
  totals[label].length += length;
  totals[label].own_length += own_length;
  const size_t room = log.is_kernel[label] ? kKernelEighths : kStepEighths;
  if (is_long_ ? claim(all.kept_long_spans, kLongSpanEighths)
               : all.keeps_step && claim(all.kept_spans, room)) {
    log.record.timeline.push_back(
        {label, is_long_ ? -1 : all.step.load(), start_ - all.origin, length, all.turn});
  }
}

LongSpan::LongSpan(std::string_view name) {
  if (!is_recording()) return;
  span_.is_long_ = true;
  span_.open(Label(Kind::Other, name));
}

StepSpan::StepSpan(int64_t number) {
  State& all = state();
  if (!all.is_recording || &own_log() != all.first || detail::is_in_step) return;
  const int64_t turn = all.record.steps++;
  if (turn < kCommunicationSlots) all.record.communication.push_back(0);
  while (all.kept_spans > kThinningEighths * all.eighth && all.record.stride <= turn) {
    thin_timeline(all);
  }
  all.step = number;
  all.turn = turn;
  all.keeps_step = turn % all.record.stride == 0;
  detail::is_in_step = true;
  static const Label label(Kind::Other, kStepName);
  span_.open(label);
}

StepSpan::~StepSpan() {
  if (span_.label_ < 0) return;
  span_.close();
  detail::is_in_step = false;
  state().keeps_step = false;
}

Recording::Recording(size_t most_spans) {
  State& all = state();
  const ThreadLog* none = nullptr;
  if (!all.first.compare_exchange_strong(none, &own_log())) {
    reject("a process can profile only one run at a time");
  }
  all.record = {};
  all.eighth = most_spans / 8;
  all.kept_spans = 0;
  all.kept_long_spans = 0;
  all.origin = now();
  all.is_recording = true;
}

Recording::~Recording() {
  if (!is_finished_) finish();
}

Record Recording::finish() {
  is_finished_ = true;
  State& all = state();
  all.is_recording = false;
  Record record = std::move(all.record);
  record.length = now() - all.origin;
  record.threads.resize(1);
  const std::lock_guard lock(all.mutex);
  record.names = all.names;
  for (const std::shared_ptr<ThreadLog>& log : all.logs) {
    const std::lock_guard own(log->mutex);
    ThreadRecord taken = std::exchange(log->record, {});
    if (log.get() == all.first) {
      record.threads[0] = std::move(taken);
    } else if (!taken.totals.empty()) {
      record.threads.push_back(std::move(taken));
    }
  }
  std::erase_if(all.logs, [](const auto& log) { return log.use_count() == 1; });
  all.first = nullptr;
  return record;
}

}  // namespace tahr::trace
