#pragma once

#include <tahr/train/history.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

namespace tahr::train {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// "850us", "12ms", "4.2s", "3m07s" or "2h05m".
std::string format_duration(double seconds);

/// Writes to a stream whose reader may have stalled, as mpirun does while it ends a job. It gives
/// up waiting once the run is told to stop, so that the checkpoint is not held up. Returns the
/// number of bytes written, or -1 with errno set.
int64_t write_unless_stopping(int descriptor, std::string_view text);

/// Writes a line to standard error, in place of any bar that is showing. Like all output of this
/// header, it shows only on the leading process.
void print_message(std::string_view text);
void print_warning(std::string_view text);

/// Shows one pass over the data on standard error: a bar if that is a terminal, and a line at the
/// end whatever it is.
class ProgressBar {
 public:
  /// A bar that is not `visible` shows nothing.
  ProgressBar(std::string title, int64_t steps, bool visible);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// For a pass that goes on from a checkpoint.
  void begin_at(int64_t done) { first_ = done; }

  /// `seconds_waited` counts the time spent waiting for input, whose part is shown if it is large.
  void watch_input(std::function<double()> seconds_waited);

  /// Redraws at most ten times a second, so it is cheap to call after each step.
  void update(int64_t done, const Logs& logs);

  /// Replaces the bar with a final line, which stays.
  void finish(int64_t done, double seconds, const Logs& logs);

 private:
  std::string describe_waiting() const;

  std::string title_;
  int64_t steps_;
  bool visible_;
  bool animated_;
  Stopwatch clock_;
  int64_t first_ = 0;
  std::function<double()> seconds_waited_;
  double next_draw_ = 0;
  double first_step_seconds_ = 0;
};

}  // namespace tahr::train
