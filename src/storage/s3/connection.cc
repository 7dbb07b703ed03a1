#include "storage/s3/connection.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <pugixml.hpp>
#include <random>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "storage/s3/attempt.h"

namespace tahr::storage::s3 {
namespace {

constexpr double kFirstPause = 0.2;
constexpr double kLongestPause = 20;
constexpr size_t kLongestMessage = 300;

// A server that has never answered is more likely misaddressed than briefly down.
constexpr int kAttemptsToReach = 3;

std::string error_field(const Response& response, const char* name) {
  if (response.body.find("<Error") == std::string::npos) return {};
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  return document.child("Error").child_value(name);
}

std::string header(const Response& response, const char* name) {
  const auto found = response.headers.find(name);
  return found != response.headers.end() ? found->second : "";
}

// The end of a multipart upload may fail with the status 200, so the code counts too.
bool is_transient(const Response& response) {
  const long status = response.status;
  const std::string& code = response.code;
  return status == 408 || status == 429 || (status >= 500 && status != 501) ||
         code == "InternalError" || code == "SlowDown" || code == "RequestTimeout" ||
         code == "IncompleteBody" || code == "BadDigest" || code == "XAmzContentSHA256Mismatch" ||
         code == "ConditionalRequestConflict" || code == "OperationAborted";
}

// The answer to a HEAD has no code, and an expired token gets the status 400.
bool may_be_about_keys(const Response& response) {
  return response.status == 401 || response.status == 403 ||
         response.code.find("Token") != std::string::npos ||
         (response.status == 400 && response.code.empty());
}

// The pause is random, so that processes that failed together do not retry together.
void pause(int failures, const Response& response) {
  std::random_device random;
  const double longest = std::min(std::ldexp(kFirstPause, failures - 1), kLongestPause);
  const double drawn = std::uniform_real_distribution(longest / 2, longest)(random);
  const double asked = std::strtol(header(response, "retry-after").c_str(), nullptr, 10);
  std::this_thread::sleep_for(
      std::chrono::duration<double>(std::clamp(asked, drawn, kLongestPause)));
}

std::string remedy(const Request& request, const Response& response, const Settings& settings) {
  const std::string& code = response.code;
  if (code == "NoSuchBucket") return fmt::format("there is no bucket '{}'", request.url.bucket);
  if (code == "RequestTimeTooSkewed") return "this machine's clock is wrong";
  if (code == "InvalidAccessKeyId") return "the access key is unknown";
  if (code == "SignatureDoesNotMatch") return "the secret key is wrong";
  if (code == "ExpiredToken") return "the session token has expired";
  if (response.status == 401 || response.status == 403) return "access is denied";
  if (response.status / 100 == 3) {
    return fmt::format("the bucket is not in the region {}, or not", settings.region);
  }
  return response.status == 404 ? "it is not found" : "the request was refused";
}

}  // namespace

Connection::Connection(Settings settings)
    : settings_(std::move(settings)), curl_(make_curl_handle()) {}

Response Connection::send(const Request& request, int most_attempts) {
  if (most_attempts == 0) most_attempts = settings_.attempts;
  uint64_t received = 0;
  uint64_t furthest = 0;
  bool has_moved = false;
  bool was_refused = false;
  for (int failures = 0;;) {
    renew_credentials(request);
    Attempt tried = attempt(curl_.get(), settings_, credentials_, request, received);
    Response& response = tried.response;
    response.code = error_field(response, "Code");
    if (tried.fault == Attempt::Fault::None) {
      has_answered_ = true;
      if (!response.ok() && follow_region(response) && !std::exchange(has_moved, true)) continue;
      if (may_be_about_keys(response) && !std::exchange(was_refused, true)) {
        mark_credentials_stale();
        if (renew_credentials(request)) continue;
      }
      if (!is_transient(response)) return response;
      tried.cause = describe(response);
    }
    failures = received > furthest ? 1 : failures + 1;
    furthest = std::max(furthest, received);
    const bool is_absent = !has_answered_ && tried.fault == Attempt::Fault::Unreachable;
    if (tried.fault == Attempt::Fault::Permanent || failures >= most_attempts ||
        (is_absent && failures >= kAttemptsToReach)) {
      const std::string text =
          fmt::format("{}: no good answer from {} in {} attempt{}: {}", request.url.text(),
                      settings_.server(), failures, failures == 1 ? "" : "s", tried.cause);
      if (has_answered_) throw Error(text);
      throw InputError(text);
    }
    pause(failures, response);
  }
}

// Returns whether the credentials have changed.
bool Connection::renew_credentials(const Request& request) {
  try {
    const Credentials before = std::exchange(credentials_, settings_.credentials->current());
    return credentials_ != before;
  } catch (const InputError& error) {
    reject("{}: {}", request.url.text(), error.what());
  }
}

// A refusal names the bucket's region. No address that a server gives is ever followed.
bool Connection::follow_region(const Response& response) {
  std::string region = header(response, "x-amz-bucket-region");
  if (region.empty()) region = error_field(response, "Region");
  if (!is_region_name(region) || region == settings_.region) return false;
  settings_.region = region;
  return true;
}

// Gives only the code and the message: the rest of an error repeats the request, with its token.
std::string Connection::describe(const Response& response) const {
  std::string text = fmt::format("HTTP {}", response.status);
  if (!response.code.empty()) text += ", " + response.code;
  if (const std::string message = error_field(response, "Message"); !message.empty()) {
    text += ": " + message;
  }
  for (const std::string& secret : {credentials_.token, credentials_.secret, credentials_.key_id}) {
    for (size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos;) {
      text.replace(at, secret.size(), "***");
      at += 3;
    }
  }
  return text.substr(0, kLongestMessage);
}

void Connection::mark_credentials_stale() { settings_.credentials->mark_stale(credentials_); }

Response Connection::expect(const Request& request) {
  Response response = send(request);
  if (!response.ok()) refuse(request, response);
  return response;
}

void Connection::refuse(const Request& request, const Response& response) const {
  reject("{}: {} at {} ({}){}", request.url.text(), remedy(request, response, settings_),
         settings_.server(), describe(response),
         may_be_about_keys(response)
             ? "; the credentials come from " + settings_.credentials->source()
             : "");
}

}  // namespace tahr::storage::s3
