#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "collective/operation.h"
#include "collective/shares.h"

namespace tahr::collective {

class HealthMonitor;

/// The processes of a job. Rank 0 leads: it alone prints, reads checkpoints and writes.
///
/// Every process must make the same calls in the same order, from one thread at a time. A call
/// that waits throws if any process has failed, or has been silent for the timeout; the job cannot
/// go on after that. A thread of the group's own keeps started operations moving, since MPI does
/// nothing unless it is called.
class Group {
 public:
  /// Suspends the peers' timeout for this process while it answers health checks.
  class BusyScope {
   public:
    explicit BusyScope(Group& group);
    BusyScope(const BusyScope&) = delete;
    BusyScope& operator=(const BusyScope&) = delete;
    ~BusyScope();

   private:
    Group& group_;
  };

  /// Without a transport, the group is this process alone, and its calls do nothing.
  explicit Group(std::unique_ptr<Transport> transport = {});
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool leads() const { return rank_ == 0; }

  /// The runs of consecutive ranks that are on one host. At first each is alone on its own.
  const std::vector<IndexRange>& hosts() const { return hosts_; }
  void set_hosts(std::vector<IndexRange> hosts) { hosts_ = std::move(hosts); }

  /// What has been sent so far in point-to-point messages, which is how gradients and votes travel.
  int64_t bytes_sent();
  int64_t messages_sent();

  void set_timeout(double seconds) { timeout_ = seconds; }

  /// Whether waiting should yield the core, because processes outnumber cores.
  void set_crowded(bool crowded) { crowded_ = crowded; }

  /// Replaces each value with its greatest among the processes. Like all_gather(), it takes a
  /// logarithmic number of rounds.
  void maximum(std::span<int64_t> values);

  /// Returns once every process has called it.
  void barrier() {
    int64_t nothing = 0;
    maximum({&nothing, 1});
  }
  void broadcast(void* data, size_t bytes, int root = 0);
  void broadcast(std::string& text, int root = 0);
  std::vector<std::string> all_gather(const std::string& text);

  /// Copies `data` from one process to another. The rest take no part, but must call it too.
  void transfer(void* data, size_t bytes, int from, int to);

  void start(Operation& operation);
  void wait(Operation& operation);

  /// For an operation's destructor. After a failure MPI may still write to its memory, which the
  /// group then keeps.
  void forget(Operation& operation, std::vector<std::shared_ptr<void>> memory);

  /// For work that not every process joins. Both functions call back while holding the lock that
  /// operations run under.
  void act(const std::function<void(Transport&)>& action);
  void wait_until(const std::function<bool()>& is_done);

  /// Shows that this process is not stuck, during long work that needs no peer. Throws if any
  /// process has failed.
  void note_progress();

  /// Makes the other processes stop. Returns the failure that they are told of: the first, with its
  /// process's rank.
  std::exception_ptr announce(const std::exception_ptr& failure);

  /// After announce(), calls `print` on one process: the leader, if it is still able to.
  void report_once(const std::function<void()>& print);

  /// Waits for the other processes to finish too, and ends MPI. Does nothing after a failure.
  void leave();

 private:
  using Post = std::function<void(Transport&, int tag, void* piece, size_t bytes, Requests&)>;

  void exchange(void* data, size_t bytes, bool gives, bool takes, const Post& post);
  void begin(Operation& operation);
  void poll();
  void poll_until(const std::function<bool()>& is_done, double seconds);
  void poll_in_background();
  void stop_polling();

  std::unique_ptr<Transport> transport_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<IndexRange> hosts_ = {{0, 1}};
  double timeout_ = 300;
  bool crowded_ = false;

  std::mutex mutex_;
  std::unique_ptr<HealthMonitor> monitor_;
  std::vector<Operation*> active_;
  std::vector<int64_t> piece_;  // MPI never gets a caller's memory, which a failure would free.
  std::vector<std::shared_ptr<void>> kept_;
  bool is_closed_ = false;
  std::condition_variable wake_;
  std::thread poller_;
};

/// A group of only this process, whatever the launcher started.
Group& alone();

/// Runs `work`. If it throws, the other processes are made to stop too.
template <typename Work>
auto together(Group& group, const Work& work) {
  try {
    return work();
  } catch (...) {
    group.announce(std::current_exception());
    throw;
  }
}

}  // namespace tahr::collective
