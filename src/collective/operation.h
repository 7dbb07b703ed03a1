#pragma once

#include <functional>
#include <vector>

#include "collective/transport.h"

namespace tahr::collective {

/// Tags below kFirstOperationTag are for messages that may come at any time.
enum Tag {
  kNoticeTag,
  kAskWeightsTag,
  kWeightsTag,
  kClaimTag,
  kGrantTag,
  kAskSliceTag,
  kSliceTag,
  kFirstOperationTag
};

/// The requests that one piece of work has under way.
class Requests {
 public:
  using OnArrival = std::function<void(const Transport::Arrival&)>;

  void add(Transport::Request request, OnArrival on_arrival = {}) {
    open_.push_back({request, std::move(on_arrival)});
  }

  /// Whether all requests are done, including any that an OnArrival added.
  bool test(Transport& transport) {
    for (size_t i = 0; i < open_.size();) {
      const std::optional<Transport::Arrival> arrival = transport.test(open_[i].request);
      if (!arrival) {
        ++i;
        continue;
      }
      const OnArrival on_arrival = std::move(open_[i].on_arrival);
      open_.erase(open_.begin() + static_cast<ptrdiff_t>(i));
      if (on_arrival) on_arrival(*arrival);
    }
    return open_.empty();
  }

 private:
  struct Open {
    Transport::Request request;
    OnArrival on_arrival;
  };

  std::vector<Open> open_;
};

/// Work between processes that goes on whenever it is polled, by any one thread.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Posts the first requests. `tag` and the one after it are this operation's own.
  virtual void begin(Transport& transport, int tag) = 0;

  /// Makes progress without waiting. Returns true when the operation is done.
  virtual bool advance(Transport& transport) { return requests.test(transport); }

 protected:
  Requests requests;
};

}  // namespace tahr::collective
