#pragma once

#include <tahr/core/error.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "storage/s3/settings.h"

namespace tahr::storage::s3 {

struct Request {
  const char* method = "GET";
  Url url;
  std::map<std::string, std::string> query;
  std::vector<std::string> headers;  ///< "Name: value". No name may start with another's.
  std::string_view body;
  std::string_view content_type = "application/octet-stream";

  /// Takes a successful answer's body in pieces, each with its place in the object. After a broken
  /// connection the rest is asked for. It may throw.
  std::function<void(uint64_t offset, std::string_view bytes)> sink;
};

struct Response {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By names in lower case.
  std::string body;
  std::string code;  ///< An error's code, such as "NoSuchKey".

  bool ok() const { return status / 100 == 2 && code.empty(); }
};

/// Signs requests, and repeats those that fail for a transient reason. For one thread at a time.
class Connection {
 public:
  explicit Connection(Settings settings);

  const Settings& settings() const { return settings_; }

  /// Returns any answer that is final, also a refusal. Throws Error when it has no attempts left,
  /// or InputError if the server has never answered.
  Response send(const Request& request, int most_attempts = 0);

  /// Throws InputError for a refusal, with the remedy.
  Response expect(const Request& request);
  [[noreturn]] void refuse(const Request& request, const Response& response) const;

  /// Has the next request fetch the credentials again.
  void mark_credentials_stale();

 private:
  bool renew_credentials(const Request& request);
  bool follow_region(const Response& response);
  std::string describe(const Response& response) const;

  Settings settings_;
  Credentials credentials_;  // Those of the last attempt.
  std::shared_ptr<void> curl_;
  bool has_answered_ = false;
};

}  // namespace tahr::storage::s3
