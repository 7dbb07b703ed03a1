#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "collective/operation.h"

namespace tahr::collective {

/// Seconds on a clock that never goes back.
inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// What a process knows of its peers' health: it answers their questions, passes on failures, and
/// finds which process is holding the rest up. Nothing is sent while all goes well. Apart from the
/// atomic members, it needs the Transport's lock.
class HealthMonitor {
 public:
  explicit HealthMonitor(Transport& transport);

  void poll();

  /// The first failure that was heard of, with its process's rank in the message.
  const std::exception_ptr& failure() const { return failure_; }

  /// Tells the other processes of `failure`, unless they know of one already. If `is_own`, this
  /// process's rank goes before its message.
  void announce(const std::exception_ptr& failure, bool is_own = true);

  void announce_reported();
  bool is_reported() const { return is_reported_; }

  void announce_leaving();
  bool have_all_left() const;

  /// Call while waiting, with the time at which the wait began, which it may move. Throws Error if
  /// a process has been silent or idle for `timeout`, or has left without doing its part.
  void check_wait(double& since, double timeout);

  bool is_silent(int rank) const { return peers_[rank].is_silent; }
  bool is_flushed() { return sends_.test(transport_); }
  void close();

  std::atomic<int64_t> operations = 0;  ///< The collective operations begun so far.
  std::atomic<int> busy_scopes = 0;     ///< While above 0, peers do not time this process out.
  std::atomic<double> last_progress = now();

 private:
  enum class Kind : int32_t { Question, Answer, Failure, BadInput, Reported, Leaving };

  struct Notice {
    Kind kind = Kind::Question;
    int64_t operations = 0;
    double idle_seconds = 0;
  };

  struct Peer {
    std::optional<Notice> answer;
    std::optional<int64_t> left_after;  // The count of operations after which it left.
    bool is_silent = false;
  };

  void listen();
  void read(int from, size_t bytes);
  void send(int to, Kind kind, const std::string& text = {});
  void send_to_all(Kind kind, const std::string& text = {});
  void judge_answers(double& since, double timeout);

  Transport& transport_;
  std::vector<Peer> peers_;
  std::string inbox_;
  Transport::Request listening_ = 0;
  Requests sends_;
  std::exception_ptr failure_;
  bool is_reported_ = false;
  bool has_left_ = false;
  double asked_at_ = 0;
};

}  // namespace tahr::collective
