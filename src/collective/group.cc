#include "collective/group.h"

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>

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

// Exchanges that follow one another, each with up to one message each way.
class Swaps final : public Operation {
 public:
  static constexpr int kNoOne = -1;

  struct Swap {
    int to = kNoOne;
    std::span<const std::byte> sent;
    int from = kNoOne;
    std::span<std::byte> received;
    std::function<void()> then;
  };

  void add(Swap swap) { swaps_.push_back(std::move(swap)); }

  void begin(Transport& /*transport*/, int tag) override { tag_ = tag; }

  bool advance(Transport& transport) override {
    for (; requests.test(transport); ++posted_) {
      if (posted_ > 0 && swaps_[posted_ - 1].then) swaps_[posted_ - 1].then();
      if (posted_ == swaps_.size()) return true;
      const auto& [to, sent, from, received, then] = swaps_[posted_];
      if (from != kNoOne) {
        requests.add(transport.receive(from, tag_, received.data(), received.size()));
      }
      if (to != kNoOne) requests.add(transport.send(to, tag_, sent.data(), sent.size()));
    }
    return false;
  }

 private:
  std::vector<Swap> swaps_;
  size_t posted_ = 0;
  int tag_ = 0;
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
  for (int rank = 1; rank < size_; ++rank) hosts_.push_back({rank, rank + 1});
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

// Recursive doubling, so neighbours on a host go first. The ranks past a power of two take part
// through a deputy.
void Group::maximum(std::span<int64_t> values) {
  if (!transport_) return;
  act([&](Transport&) { piece_.resize(std::max(piece_.size(), 2 * values.size())); });
  const std::span own(piece_.data(), values.size());
  const std::span theirs(piece_.data() + values.size(), values.size());
  std::ranges::copy(values, own.begin());
  Swaps swaps;
  const auto add = [&](int to, int from) {
    swaps.add({to, std::as_bytes(own), from, std::as_writable_bytes(theirs), [&own, &theirs, from] {
                 for (size_t i = 0; i < own.size() && from != Swaps::kNoOne; ++i) {
                   own[i] = std::max(own[i], theirs[i]);
                 }
               }});
  };
  const auto paired = static_cast<int>(std::bit_floor<unsigned>(size_));
  if (rank_ >= paired) {
    add(rank_ - paired, rank_ - paired);
  } else {
    const bool is_deputy = rank_ + paired < size_;
    if (is_deputy) add(Swaps::kNoOne, rank_ + paired);
    for (int distance = 1; distance < paired; distance *= 2)
      add(rank_ ^ distance, rank_ ^ distance);
    if (is_deputy) add(rank_ + paired, Swaps::kNoOne);
  }
  begin(swaps);
  wait(swaps);
  std::ranges::copy(own, values.begin());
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

// Bruck's algorithm: a process holds the texts from its own on, and each round doubles their
// number.
std::vector<std::string> Group::all_gather(const std::string& text) {
  if (!transport_) return {text};
  std::vector<int64_t> sizes(size_);
  sizes[rank_] = std::ssize(text);
  maximum(sizes);
  std::vector<size_t> offsets = {0};
  for (int i = 0; i < size_; ++i) offsets.push_back(offsets[i] + sizes[(rank_ + i) % size_]);
  piece_.resize(std::max(piece_.size(), offsets.back() / sizeof(int64_t) + 1));
  const std::span all = std::as_writable_bytes(std::span(piece_));
  std::memcpy(all.data(), text.data(), text.size());
  Swaps swaps;
  for (int held = 1; held < size_; held *= 2) {
    const int count = std::min(held, size_ - held);
    swaps.add({.to = (rank_ + size_ - held) % size_,
               .sent = all.first(offsets[count]),
               .from = (rank_ + held) % size_,
               .received = all.subspan(offsets[held], offsets[held + count] - offsets[held])});
  }
  begin(swaps);
  wait(swaps);
  std::vector<std::string> texts(size_);
  for (int i = 0; i < size_; ++i) {
    texts[(rank_ + i) % size_].assign(reinterpret_cast<const char*>(all.data()) + offsets[i],
                                      offsets[i + 1] - offsets[i]);
  }
  if (all.size() > 2 * kPieceBytes) piece_ = std::vector<int64_t>();
  return texts;
}

int64_t Group::messages_sent() {
  const std::lock_guard lock(mutex_);
  return transport_ ? transport_->messages_sent() : 0;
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
