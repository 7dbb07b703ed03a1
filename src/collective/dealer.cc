#include "collective/dealer.h"

#include <algorithm>
#include <utility>

#include "core/trace.h"

namespace tahr::collective {

Dealer::Dealer(Group& group, IndexRange work, int64_t granule)
    : group_(group), left_(work), granule_(granule) {
  if (group_.size() > 1) group_.start(*this);
}

Dealer::~Dealer() { group_.forget(*this, {mail_}); }

// Grants shrink towards the end, so that all processes finish at about the same time.
IndexRange Dealer::grant(const Claim& claim) {
  if (claim.stop != 0) left_.end = (left_.begin + granule_ - 1) / granule_ * granule_;
  const int64_t fair = std::max<int64_t>(1, left_.size() / (4 * group_.size()));
  const int64_t begin = left_.begin;
  left_.begin += std::min({claim.wanted, fair, left_.size()});
  return {begin, left_.begin};
}

void Dealer::begin(Transport& /*transport*/, int /*tag*/) {
  still_asking_ = group_.leads() ? group_.size() - 1 : 0;
}

bool Dealer::advance(Transport& transport) {
  while (still_asking_ > 0) {
    if (!listening_) {
      listening_ = transport.receive(Transport::kAnyone, kClaimTag, &mail_->heard, sizeof(Claim));
    }
    const std::optional<Transport::Arrival> claim = transport.test(*listening_);
    if (!claim) break;
    listening_.reset();
    const auto granted = std::make_shared<IndexRange>(grant(mail_->heard));
    if (granted->size() == 0) --still_asking_;
    requests.add(transport.send(claim->from, kGrantTag, granted.get(), sizeof(IndexRange)),
                 [granted](const Transport::Arrival&) {});
  }
  return requests.test(transport) && still_asking_ == 0 && is_done_;
}

IndexRange Dealer::take(int64_t wanted, bool must_have, bool stop) {
  if (is_done_) return {};
  const Claim claim{std::max<int64_t>(wanted, 1), stop ? 1 : 0};
  if (wanted <= 0 && !must_have && !stop) return {};
  if (group_.size() == 1) {
    const IndexRange granted = grant(claim);
    is_done_ = granted.size() == 0;
    return granted;
  }
  group_.act([&](Transport& transport) {
    if (has_asked_) return;
    has_asked_ = true;
    if (group_.leads()) {
      mail_->granted = grant(claim);
      has_answer_ = true;
      return;
    }
    mail_->sent = claim;
    requests.add(transport.receive(0, kGrantTag, &mail_->granted, sizeof(IndexRange)),
                 [this](const Transport::Arrival&) { has_answer_ = true; });
    requests.add(transport.send(0, kClaimTag, &mail_->sent, sizeof(Claim)));
  });
  const trace::Span span(trace::Kind::Waiting, "claim the next share");
  IndexRange granted;
  group_.wait_until([&] {
    if (!std::exchange(has_answer_, false)) return !must_have || !has_asked_;
    has_asked_ = false;
    granted = mail_->granted;
    is_done_ = granted.size() == 0;
    return true;
  });
  return granted;
}

int64_t Dealer::finish() {
  if (group_.size() > 1) group_.wait(*this);
  int64_t end = left_.end;
  group_.broadcast(&end, sizeof(end));
  return end;
}

}  // namespace tahr::collective
