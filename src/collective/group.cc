#include "collective/group.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>

#include "collective/health_monitor.h"
#include "core/fail.h"

namespace tahr::collective {
namespace {

using namespace std::chrono_literals;

constexpr size_t kPieceBytes = size_t{16} << 20;  // So that each wait is short, on any link.
constexpr auto kPollInterval = 1ms;
constexpr auto kIdlePollInterval = 20ms;
constexpr double kSecondsToSpin = 0.1;

class Posted final : public Operation {
 public:
  explicit Posted(std::function<void(Transport&, int, Requests&)> post) : post_(std::move(post)) {}

  void begin(Transport& transport, int tag) override { post_(transport, tag, requests); }

 private:
  std::function<void(Transport&, int, Requests&)> post_;
};

}  // namespace

Group& alone() {
  static Group& group = *new Group;  // Never destroyed, since other statics' destructors use it.
  return group;
}

Group::BusyScope::BusyScope(Group& group) : group_(group) {
  if (group_.monitor_) ++group_.monitor_->busy_scopes;
}

Group::BusyScope::~BusyScope() {
  if (!group_.monitor_) return;
  group_.monitor_->last_progress = now();
  --group_.monitor_->busy_scopes;
}

Group::Group(std::unique_ptr<Transport> transport) : transport_(std::move(transport)) {
  if (!transport_) return;
  rank_ = transport_->rank();
  size_ = transport_->size();
  monitor_ = std::make_unique<HealthMonitor>(*transport_);
  poller_ = std::thread(&Group::poll_in_background, this);
}

Group::~Group() { stop_polling(); }

void Group::stop_polling() {
  if (!poller_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  wake_.notify_one();
  poller_.join();
}

// After a failure, the operations' memory may be freed, so MPI is then called only to report the
// failure.
void Group::poll() {
  try {
    monitor_->poll();
    if (monitor_->failure()) return;
    std::erase_if(active_, [&](Operation* operation) { return operation->advance(*transport_); });
  } catch (...) {
    monitor_->announce(std::current_exception());
  }
}

void Group::poll_in_background() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::unique_lock lock(mutex_);
  while (!is_closed_) {
    poll();
    wake_.wait_for(lock, active_.empty() ? kIdlePollInterval : kPollInterval);
  }
}

void Group::act(const std::function<void(Transport&)>& action) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) fail("this process has left its job");
  poll();
  if (monitor_->failure()) std::rethrow_exception(monitor_->failure());
  action(*transport_);
}

void Group::start(Operation& operation) {
  begin(operation);
  const std::lock_guard lock(mutex_);
  if (!active_.empty()) wake_.notify_one();
}

void Group::begin(Operation& operation) {
  act([&](Transport& transport) {
    constexpr int kTagPairs = (Transport::kMostTags - kFirstOperationTag) / 2;
    operation.begin(transport, kFirstOperationTag + 2 * (monitor_->operations++ % kTagPairs));
    monitor_->last_progress = now();
    if (!operation.advance(transport)) active_.push_back(&operation);
  });
}

void Group::wait(Operation& operation) {
  wait_until([&] { return std::ranges::count(active_, &operation) == 0; });
}

void Group::forget(Operation& operation, std::vector<std::shared_ptr<void>> memory) {
  const std::lock_guard lock(mutex_);
  if (std::erase(active_, &operation) > 0) std::ranges::move(memory, std::back_inserter(kept_));
}

void Group::wait_until(const std::function<bool()>& is_done) {
  const double start = now();
  double since = start;
  std::unique_lock lock(mutex_);
  while (!monitor_->failure() && !is_done()) {
    poll();
    if (is_done()) break;
    try {
      monitor_->check_wait(since, timeout_);
    } catch (const Error&) {
      monitor_->announce(std::current_exception(), /*is_own=*/false);
    }
    if (crowded_ || now() - start > kSecondsToSpin) {
      std::this_thread::sleep_for(30us);
    } else {
      std::this_thread::yield();
    }
  }
  monitor_->last_progress = now();
  if (monitor_->failure()) std::rethrow_exception(monitor_->failure());
}

void Group::exchange(void* data, size_t bytes, bool gives, bool takes, const Post& post) {
  for (size_t done = 0; transport_ && done < bytes; done += kPieceBytes) {
    const size_t count = std::min(kPieceBytes, bytes - done);
    Posted operation([&](Transport& transport, int tag, Requests& requests) {
      if (!gives && !takes) return;
      piece_.resize(std::max(piece_.size(), count / sizeof(int64_t) + 1));
      if (gives) std::memcpy(piece_.data(), static_cast<char*>(data) + done, count);
      post(transport, tag, piece_.data(), count, requests);
    });
    begin(operation);
    wait(operation);
    if (takes) std::memcpy(static_cast<char*>(data) + done, piece_.data(), count);
  }
}

void Group::maximum(std::span<int64_t> values) {
  exchange(values.data(), values.size_bytes(), true, true,
           [](Transport& transport, int /*tag*/, void* piece, size_t bytes, Requests& requests) {
             requests.add(transport.maximum(static_cast<int64_t*>(piece), bytes / sizeof(int64_t)));
           });
}

void Group::broadcast(void* data, size_t bytes, int root) {
  exchange(data, bytes, rank_ == root, rank_ != root,
           [&](Transport& transport, int /*tag*/, void* piece, size_t count, Requests& requests) {
             requests.add(transport.broadcast(piece, count, root));
           });
}

void Group::broadcast(std::string& text, int root) {
  size_t bytes = text.size();
  broadcast(&bytes, sizeof(bytes), root);
  text.resize(bytes);
  broadcast(text.data(), bytes, root);
}

void Group::transfer(void* data, size_t bytes, int from, int to) {
  if (from == to) return;
  exchange(data, bytes, rank_ == from, rank_ == to,
           [&](Transport& transport, int tag, void* piece, size_t count, Requests& requests) {
             requests.add(rank_ == from ? transport.send(to, tag, piece, count)
                                        : transport.receive(from, tag, piece, count));
           });
}

std::vector<std::string> Group::all_gather(const std::string& text) {
  std::vector<int64_t> sizes(size_);
  sizes[rank_] = std::ssize(text);
  maximum(sizes);
  std::string all(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), '\0');
  size_t offset = 0;
  for (int rank = 0; rank < size_; offset += sizes[rank++]) {
    if (rank == rank_) text.copy(all.data() + offset, text.size());
    transfer(all.data() + offset, sizes[rank], rank, 0);
  }
  broadcast(all.data(), all.size());
  std::vector<std::string> texts;
  offset = 0;
  for (int rank = 0; rank < size_; offset += sizes[rank++]) {
    texts.push_back(all.substr(offset, sizes[rank]));
  }
  return texts;
}

int64_t Group::bytes_sent() {
  const std::lock_guard lock(mutex_);
  return transport_ ? transport_->bytes_sent() : 0;
}

void Group::note_progress() {
  if (transport_) act([&](Transport&) { monitor_->last_progress = now(); });
}

void Group::poll_until(const std::function<bool()>& is_done, double seconds) {
  const double end = now() + seconds;
  try {
    for (monitor_->poll(); !is_done() && now() < end; monitor_->poll()) {
      std::this_thread::sleep_for(kPollInterval);
    }
  } catch (const std::runtime_error&) {
    return;  // The links to a dead process fail, and there is no one left to tell.
  }
}

std::exception_ptr Group::announce(const std::exception_ptr& failure) {
  const std::lock_guard lock(mutex_);
  if (!transport_ || is_closed_) return failure;
  monitor_->announce(failure);
  poll_until([&] { return monitor_->is_flushed(); }, 0.5);
  return monitor_->failure();
}

void Group::report_once(const std::function<void()>& print) {
  const std::lock_guard lock(mutex_);
  if (!transport_ || is_closed_) return print();
  const double patience = (monitor_->is_silent(0) ? 0 : 3) + 0.1 * rank_;
  if (!leads()) poll_until([&] { return monitor_->is_reported(); }, patience);
  if (monitor_->is_reported()) return;
  print();
  monitor_->announce_reported();
  poll_until([&] { return monitor_->is_flushed(); }, 0.5);
}

void Group::leave() {
  {
    const std::lock_guard lock(mutex_);
    if (!transport_ || is_closed_ || monitor_->failure()) return;
    monitor_->announce_leaving();
  }
  wait_until([&] { return monitor_->have_all_left() && monitor_->is_flushed(); });
  stop_polling();
  monitor_->close();
  transport_->close();
}

}  // namespace tahr::collective
