#include "storage/s3/credentials.h"

#include <algorithm>

#include "core/fail.h"
#include "storage/s3/profile.h"

namespace tahr::storage::s3 {
namespace {

using Clock = Credentials::Clock;

// AWS's servers have a role's next credentials ready this long before the last ones expire.
constexpr Clock::duration kRenewalMargin = std::chrono::minutes(5);
constexpr Clock::duration kPauseAfterFailure = std::chrono::seconds(30);

}  // namespace

Credentials checked(Credentials credentials) {
  if (!is_one_word(credentials.key_id) || !is_one_word(credentials.token)) {
    reject("the access key or the session token has a space or a line end in it");
  }
  return credentials;
}

Credentials CredentialCache::current() {
  const std::lock_guard lock(mutex_);
  if (latest_ && Clock::now() < renewal_) return *latest_;
  try {
    fetch();
  } catch (const InputError&) {
    if (!latest_ || Clock::now() >= latest_->expires) throw;
    renewal_ = std::min(Clock::now() + kPauseAfterFailure, latest_->expires);
  }
  return *latest_;
}

void CredentialCache::mark_stale(const Credentials& used) {
  const std::lock_guard lock(mutex_);
  if (latest_ == used) renewal_ = {};
}

void CredentialCache::fetch() {
  try {
    Credentials fetched = checked(source_.fetch());
    renewal_ = fetched.expires - std::min(kRenewalMargin, (fetched.expires - Clock::now()) / 2);
    latest_ = std::move(fetched);
  } catch (const InputError& error) {
    reject("no credentials from {}: {}", source_.name, error.what());
  }
}

}  // namespace tahr::storage::s3
