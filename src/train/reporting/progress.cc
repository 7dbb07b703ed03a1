#include "train/reporting/progress.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <tahr/collective/processes.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cmath>
#include <cstdlib>

#include "storage/environment.h"
#include "train/engine/stop_request.h"

namespace tahr::train {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr double kSecondsBetweenDraws = 0.1;

std::atomic<bool> bar_is_showing = false;

int64_t write_when_ready(int descriptor, std::string_view text) {
  constexpr int kMillisecondsBetweenChecks = 20;
  std::string_view rest = text;
  while (!rest.empty()) {
    pollfd stream{.fd = descriptor, .events = POLLOUT};
    ssize_t count = 0;
    if (poll(&stream, 1, kMillisecondsBetweenChecks) > 0) {
      // A pipe that is ready takes this much without blocking.
      count = write(descriptor, rest.data(), std::min<size_t>(rest.size(), PIPE_BUF));
      if (count < 0 && errno != EINTR && errno != EAGAIN) return -1;
    }
    if (count > 0) {
      rest.remove_prefix(count);
    } else if (is_stop_requested()) {
      break;
    }
  }
  return std::ssize(text) - std::ssize(rest);
}

// A closed standard error is no reason to end a run, so failures are passed over.
void show(std::string_view text, bool is_bar) {
  if (process_rank() != 0) return;
  const std::string all =
      fmt::format("{}{}", bar_is_showing.exchange(is_bar) ? kEraseLine : "", text);
  write_unless_stopping(STDERR_FILENO, all);
}

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string format_time_left(double seconds) {
  return seconds < 10 ? fmt::format("{:.0f}s", std::ceil(seconds)) : format_duration(seconds);
}

std::string draw_bar(size_t width, int64_t done, int64_t steps) {
  std::string bar(width, ' ');
  const auto filled = static_cast<size_t>(static_cast<double>(width) * done / steps);
  std::fill_n(bar.begin(), std::min(filled, width), '=');
  if (filled < width) bar[filled] = '>';
  return "[" + bar + "]";
}

}  // namespace

std::string format_duration(double seconds) {
  if (seconds < 999.5e-6) return fmt::format("{:.0f}us", seconds * 1e6);
  if (seconds < 9.95e-3) return fmt::format("{:.1f}ms", seconds * 1e3);
  if (seconds < 999.5e-3) return fmt::format("{:.0f}ms", seconds * 1e3);
  if (seconds < 9.95) return fmt::format("{:.1f}s", seconds);
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

int64_t write_unless_stopping(int descriptor, std::string_view text) {
  // A terminal, such as mpirun gives its processes, may block even when it is ready. Its flags are
  // the shell's too, so it is opened anew.
  const int terminal = isatty(descriptor) == 1
                           ? open(fmt::format("/proc/self/fd/{}", descriptor).c_str(),
                                  O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                           : -1;
  const int64_t count = write_when_ready(terminal >= 0 ? terminal : descriptor, text);
  const int error = errno;
  if (terminal >= 0) close(terminal);
  errno = error;
  return count;
}

void print_message(std::string_view text) {
  show(storage::without_secrets(std::string(text)) + "\n", false);
}

void print_warning(std::string_view text) { print_message(fmt::format("warning: {}", text)); }

ProgressBar::ProgressBar(std::string title, int64_t steps, bool visible)
    : title_(std::move(title)),
      steps_(steps),
      visible_(visible),
      animated_(visible && is_terminal()) {}

ProgressBar::~ProgressBar() {
  if (animated_) show("", false);
}

void ProgressBar::watch_input(std::function<double()> seconds_waited) {
  const double before = seconds_waited();
  seconds_waited_ = [before, total = std::move(seconds_waited)] { return total() - before; };
}

std::string ProgressBar::describe_waiting() const {
  constexpr double kLeastPart = 0.1;
  constexpr double kLeastSeconds = 0.2;
  const double waited = seconds_waited_ ? seconds_waited_() : 0;
  if (waited < std::max(kLeastSeconds, kLeastPart * clock_.seconds())) return {};
  return fmt::format(" ({:.0f}% waiting for input)", 100 * waited / clock_.seconds());
}

void ProgressBar::update(int64_t done, const Logs& logs) {
  if (!animated_) return;
  const double now = clock_.seconds();
  if (first_step_seconds_ == 0) first_step_seconds_ = now;
  if (now < next_draw_ && done < steps_) return;
  next_draw_ = now + kSecondsBetweenDraws;

  // The first step pays for cold memory, and would spoil the estimate.
  const double step = done > first_ + 1 ? (now - first_step_seconds_) / (done - first_ - 1) : now;
  const std::string head =
      fmt::format("{} {:>{}}/{}", title_, done, std::to_string(steps_).size(), steps_);
  const std::string metrics = to_string(logs);
  const std::string tail =
      fmt::format("{:>3} left {:>5}/step{}{}{}", format_time_left(step * (steps_ - done)),
                  format_duration(step), describe_waiting(), metrics.empty() ? "" : " - ", metrics);

  // A line that wraps cannot be redrawn: the bar is dropped first, then the last metrics.
  const size_t width = terminal_width() - 1;
  const auto room = static_cast<int64_t>(width - head.size() - tail.size()) - 4;
  std::string line =
      head + " " + draw_bar(std::clamp<int64_t>(room, 6, 24), done, steps_) + " " + tail;
  if (line.size() > width) line.resize(std::min(width, line.rfind(" - ", width)));
  show(line, true);
}

void ProgressBar::finish(int64_t done, double seconds, const Logs& logs) {
  if (!visible_) return;
  const std::string metrics = to_string(logs);
  print_message(fmt::format("{} - {} step{} - {} - {}/step{}{}{}", title_, done,
                            done == 1 ? "" : "s", format_duration(seconds),
                            format_duration(seconds / std::max<int64_t>(done, 1)),
                            describe_waiting(), metrics.empty() ? "" : " - ", metrics));
}

}  // namespace tahr::train
