#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

namespace tahr::storage::s3 {

struct Credentials {
  using Clock = std::chrono::system_clock;

  std::string key_id;  ///< Empty if requests go unsigned.
  std::string secret;
  std::string token;
  Clock::time_point expires = Clock::time_point::max();

  bool operator==(const Credentials&) const = default;
};

/// Returns them. Throws InputError if they could not stand in a header.
Credentials checked(Credentials credentials);

/// Where credentials come from.
struct CredentialSource {
  std::string name;                    ///< For messages. It holds no secret.
  std::function<Credentials()> fetch;  ///< Throws InputError.
};

/// A source's latest credentials, which threads share. Errors are InputError, and name the source.
class CredentialCache {
 public:
  explicit CredentialCache(CredentialSource source) : source_(std::move(source)) {}

  const std::string& source() const { return source_.name; }

  /// Fetches them at first, and again shortly before they expire. Those that are still valid
  /// outlast a source that fails.
  Credentials current();

  /// Has current() ask the source again, unless another thread has replaced `used` already.
  void mark_stale(const Credentials& used);

 private:
  void fetch();

  const CredentialSource source_;
  std::mutex mutex_;
  std::optional<Credentials> latest_;
  Credentials::Clock::time_point renewal_;
};

}  // namespace tahr::storage::s3
