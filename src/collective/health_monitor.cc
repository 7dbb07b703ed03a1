#include "collective/health_monitor.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/advice.h"
#include "core/fail.h"

namespace tahr::collective {
namespace {

constexpr size_t kLongestText = 24'000;
constexpr double kSecondsToAnswer = 2;

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 16;
  std::string text;
  for (size_t i = 0; i < std::min(ranks.size(), kMostNamed); ++i) {
    text += fmt::format("{}rank {}", i > 0 ? ", " : "", ranks[i]);
  }
  if (ranks.size() > kMostNamed) text += fmt::format(" and {} more", ranks.size() - kMostNamed);
  return text;
}

}  // namespace

HealthMonitor::HealthMonitor(Transport& transport)
    : transport_(transport), peers_(transport.size()), inbox_(sizeof(Notice) + kLongestText, '\0') {
  listen();
}

void HealthMonitor::listen() {
  listening_ = transport_.receive(Transport::kAnyone, kNoticeTag, inbox_.data(), inbox_.size());
}

void HealthMonitor::poll() {
  while (const std::optional<Transport::Arrival> arrival = transport_.test(listening_)) {
    read(arrival->from, arrival->bytes);
    listen();
  }
  sends_.test(transport_);
}

void HealthMonitor::read(int from, size_t bytes) {
  Notice notice;
  std::memcpy(&notice, inbox_.data(), sizeof(notice));
  const std::string text = inbox_.substr(sizeof(notice), bytes - sizeof(notice));
  switch (notice.kind) {
    case Kind::Question: send(from, Kind::Answer); break;
    case Kind::Answer: peers_[from].answer = notice; break;
    case Kind::Failure:
    case Kind::BadInput:
      if (failure_) break;
      failure_ = notice.kind == Kind::BadInput ? std::make_exception_ptr(InputError(text))
                                               : std::make_exception_ptr(Error(text));
      break;
    case Kind::Reported: is_reported_ = true; break;
    case Kind::Leaving: peers_[from].left_after = notice.operations; break;
  }
}

void HealthMonitor::send(int to, Kind kind, const std::string& text) {
  const Notice notice{kind, operations, busy_scopes > 0 ? 0 : now() - last_progress};
  auto bytes =
      std::make_shared<std::string>(reinterpret_cast<const char*>(&notice), sizeof(notice));
  bytes->append(text, 0, kLongestText);
  sends_.add(transport_.send(to, kNoticeTag, bytes->data(), bytes->size()),
             [bytes](const Transport::Arrival&) {});
}

void HealthMonitor::send_to_all(Kind kind, const std::string& text) {
  for (int rank = 0; rank < transport_.size(); ++rank) {
    if (rank == transport_.rank() || peers_[rank].is_silent) continue;
    try {
      send(rank, kind, text);
    } catch (const std::runtime_error&) {
      peers_[rank].is_silent = true;  // Its link has failed, and the others must still be told.
    }
  }
}

void HealthMonitor::announce(const std::exception_ptr& failure, bool is_own) {
  if (failure_) return;
  const std::string origin = is_own ? fmt::format("rank {}: ", transport_.rank()) : "";
  try {
    std::rethrow_exception(failure);
  } catch (const InputError& error) {
    failure_ = std::make_exception_ptr(InputError(origin + error.what()));
    send_to_all(Kind::BadInput, origin + error.what());
  } catch (const std::exception& error) {
    failure_ = std::make_exception_ptr(Error(origin + error.what()));
    send_to_all(Kind::Failure, origin + error.what());
  } catch (...) {
    announce(std::make_exception_ptr(Error("an exception ended its part of the run")));
  }
}

void HealthMonitor::announce_reported() { send_to_all(Kind::Reported); }

void HealthMonitor::announce_leaving() {
  has_left_ = true;
  peers_[transport_.rank()].left_after = operations;
  send_to_all(Kind::Leaving);
}

bool HealthMonitor::have_all_left() const {
  return std::ranges::all_of(peers_, [](const Peer& peer) { return peer.left_after.has_value(); });
}

void HealthMonitor::check_wait(double& since, double timeout) {
  for (size_t rank = 0; rank < peers_.size() && !has_left_; ++rank) {
    if (peers_[rank].left_after.value_or(INT64_MAX) < operations) {
      fail("rank {} has ended, and the others still need it", rank);
    }
  }
  const double time = now();
  if (time < since + timeout) return;
  if (asked_at_ < since + timeout) {
    asked_at_ = time;
    for (Peer& peer : peers_) peer.answer.reset();
    send_to_all(Kind::Question);
  } else if (time > asked_at_ + kSecondsToAnswer) {
    judge_answers(since, timeout);
  }
}

void HealthMonitor::judge_answers(double& since, double timeout) {
  std::vector<int> silent;
  std::vector<int> behind;
  double least_idle = timeout;
  for (int rank = 0; rank < transport_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (rank == transport_.rank() || (has_left_ && peer.left_after)) continue;
    peer.is_silent = !peer.answer;
    if (peer.is_silent) {
      silent.push_back(rank);
      continue;
    }
    least_idle = std::min(least_idle, peer.answer->idle_seconds);
    if (peer.answer->operations < operations) behind.push_back(rank);
  }
  const std::string remedy = advice("--timeout", "The argument timeout") + " sets how long to wait";
  if (!silent.empty()) {
    fail("no answer from {} for {:g} s: stopped, dead or cut off. {}", name_ranks(silent), timeout,
         remedy);
  }
  // A process that has finished waits for the rest without a timeout, whatever the application has
  // them do.
  if (least_idle < timeout || has_left_) {
    since = has_left_ ? now() : asked_at_ - least_idle;
    return;
  }
  if (behind.empty()) fail("a transfer has not ended in {:g} s. {}", timeout, remedy);
  fail("no progress by {} for {:g} s: alive, but stuck. {}", name_ranks(behind), timeout, remedy);
}

void HealthMonitor::close() { transport_.cancel(listening_); }

}  // namespace tahr::collective
