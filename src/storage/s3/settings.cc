#include "storage/s3/settings.h"

#include <charconv>

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/s3/credential_sources.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

constexpr int kMostAttempts = 100;

std::string read_endpoint(const Profile& profile) {
  const std::string endpoint =
      first_of({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"),
                variable("S3_ENDPOINT"), profile["s3.endpoint_url"], profile["endpoint_url"]});
  if (endpoint.empty()) return {};
  const bool lacks_tls =
      endpoint.find("://") == std::string::npos && is_off(variable("S3_USE_HTTPS"));
  return endpoint_address((lacks_tls ? "http://" : "") + endpoint, "the S3 endpoint");
}

Settings::Addressing read_addressing(const std::string& style) {
  if (style.empty() || style == "auto") return Settings::Addressing::Automatic;
  if (style == "path") return Settings::Addressing::Path;
  if (style == "virtual") return Settings::Addressing::VirtualHost;
  reject("AWS_S3_ADDRESSING_STYLE: expected auto, path or virtual, got {}", excerpt(style));
}

// A label may have no dot, which a certificate's wildcard would not cover.
bool is_host_label(std::string_view name) {
  constexpr size_t kLongestLabel = 63;
  return !name.empty() && name.size() <= kLongestLabel &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

}  // namespace

bool is_region_name(std::string_view name) { return is_host_label(lower_case(name)); }

std::string endpoint_address(std::string endpoint, std::string_view subject) {
  if (endpoint.find('@') != std::string::npos) {
    reject("{} must not hold a user or a password", subject);
  }
  if (endpoint.find("://") == std::string::npos) endpoint.insert(0, "https://");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if ((!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) ||
      !is_one_word(endpoint) || endpoint.find_first_of("?#") != std::string::npos) {
    reject("{} must be like https://HOST or http://HOST:PORT, got {}", subject,
           excerpt(endpoint.substr(0, endpoint.find('?'))));
  }
  return endpoint;
}

Settings Settings::read() {
  const Profile profile = Profile::read(
      first_of({variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE"), "default"}));
  Settings settings;
  settings.region = first_of({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"),
                              variable("S3_REGION"), profile["region"], settings.region});
  if (!is_region_name(settings.region)) {
    reject("AWS_REGION: expected a name such as us-east-1, got {}", excerpt(settings.region));
  }
  settings.endpoint = read_endpoint(profile);
  settings.addressing =
      read_addressing(first_of({variable("AWS_S3_ADDRESSING_STYLE"), profile["addressing_style"]}));
  settings.ca_bundle = first_of(
      {variable("AWS_CA_BUNDLE"), profile["ca_bundle"], storage::ca_bundle().value_or("")});
  const std::string attempts = first_of({variable("AWS_MAX_ATTEMPTS"), profile["max_attempts"]});
  const char* end = attempts.data() + attempts.size();
  if (std::from_chars(attempts.data(), end, settings.attempts).ptr != end ||
      settings.attempts < 1 || settings.attempts > kMostAttempts) {
    reject("AWS_MAX_ATTEMPTS: expected a number from 1 to {}, got {}", kMostAttempts,
           excerpt(attempts));
  }
  settings.credentials =
      std::make_shared<CredentialCache>(choose_credential_source(profile, settings));
  return settings;
}

std::string Settings::server() const { return endpoint.empty() ? aws_server("s3") : endpoint; }

std::string Settings::aws_server(std::string_view service) const {
  return fmt::format("https://{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

std::string Settings::address(const Url& url) const {
  std::string text = server();
  const std::string path = "/" + encode_path(url.key);
  if (addressing == Addressing::VirtualHost ||
      (addressing == Addressing::Automatic && endpoint.empty() && is_host_label(url.bucket))) {
    return text.insert(text.find("://") + 3, url.bucket + ".") + path;
  }
  return text + "/" + url.bucket + path;
}

}  // namespace tahr::storage::s3
