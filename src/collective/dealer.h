#pragma once

#include <memory>
#include <optional>

#include "collective/group.h"
#include "collective/shares.h"

namespace tahr::collective {

/// Deals out numbered pieces of work, each once and in order, to processes as they ask. The leader
/// keeps the count. Every process must make a Dealer, and take() until it is done.
class Dealer final : private Operation {
 public:
  /// Work that is cut short ends at a multiple of `granule`.
  Dealer(Group& group, IndexRange work, int64_t granule);
  ~Dealer() override;

  /// Asks for up to `wanted` more pieces, unless a request is pending, and returns any that have
  /// come. With `must_have`, waits for some or for the end. `stop` ends the work early on every
  /// process.
  IndexRange take(int64_t wanted, bool must_have, bool stop);

  bool is_done() const { return is_done_; }

  /// Waits for the other processes, and returns where the work ended.
  int64_t finish();

 private:
  struct Claim {
    int64_t wanted = 0;
    int64_t stop = 0;
  };

  struct Mail {
    Claim heard;
    Claim sent;
    IndexRange granted;
  };

  void begin(Transport& transport, int tag) override;
  bool advance(Transport& transport) override;
  IndexRange grant(const Claim& claim);

  Group& group_;
  IndexRange left_;
  int64_t granule_;
  std::shared_ptr<Mail> mail_ = std::make_shared<Mail>();
  std::optional<Transport::Request> listening_;
  int still_asking_ = 0;
  bool has_asked_ = false;
  bool has_answer_ = false;
  bool is_done_ = false;
};

}  // namespace tahr::collective
