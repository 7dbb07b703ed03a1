#include "storage/s3/settings.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestProfileFile = size_t{4} << 20;
constexpr int kMostAttempts = 100;

// One section of an INI file. The options under `s3 =` count as the section's own. inih cannot
// read these files: it cuts a section's title at 49 characters, with no switch for that, so
// profiles with long names would be lost or merged.
using Profile = std::map<std::string, std::string>;

Profile read_profile(const std::optional<fs::path>& file, const std::string& name) {
  Profile profile;
  if (std::error_code error; !file || !fs::is_regular_file(*file, error)) return profile;
  std::istringstream lines(read_text(*file, kLargestProfileFile));
  bool is_inside = false;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string_view line = trimmed(whole);
    if (line.starts_with('[')) {
      const std::string_view title = trimmed(line.substr(1, line.find(']') - 1));
      is_inside = (title.starts_with("profile ") ? trimmed(title.substr(8)) : title) == name;
    } else if (const size_t equals = line.find('='); is_inside && equals != std::string::npos) {
      profile[lower_case(trimmed(line.substr(0, equals)))] = trimmed(line.substr(equals + 1));
    }
  }
  return profile;
}

// Trimmed, because a secret that is mounted from a file often keeps its newline.
std::string variable(const char* name) {
  return std::string(trimmed(environment(name).value_or("")));
}

std::string first_of(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if_not(values, &std::string::empty);
  return found != values.end() ? *found : "";
}

bool is_off(const std::string& value) {
  const std::string word = lower_case(value);
  return word == "0" || word == "false" || word == "no" || word == "off";
}

bool is_one_word(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c < 127; });
}

Credentials read_credentials(const std::string& name, const std::optional<fs::path>& file,
                             Profile& profile) {
  if (const std::string flag = variable("AWS_NO_SIGN_REQUEST"); !flag.empty() && !is_off(flag)) {
    return {.source = "AWS_NO_SIGN_REQUEST"};
  }
  Credentials found{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                    variable("AWS_SESSION_TOKEN"), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"};
  if (found.key_id.empty() != found.secret.empty()) {
    reject("{} is not set, though its partner is",
           found.key_id.empty() ? "AWS_ACCESS_KEY_ID" : "AWS_SECRET_ACCESS_KEY");
  }
  if (found.key_id.empty()) {
    found = {
        profile["aws_access_key_id"], profile["aws_secret_access_key"],
        profile["aws_session_token"],
        fmt::format("the profile '{}' of {}", name, file.value_or("~/.aws/credentials").string())};
  }
  if (found.key_id.empty() || found.secret.empty()) {
    reject(
        "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or fill in {}. For a "
        "public bucket, set AWS_NO_SIGN_REQUEST=1",
        found.source);
  }
  if (!is_one_word(found.key_id) || !is_one_word(found.token)) {
    reject("{}: the access key or the session token has a space or a line end in it", found.source);
  }
  return found;
}

std::string read_endpoint(Profile& config) {
  std::string endpoint = first_of({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"),
                                   variable("S3_ENDPOINT"), config["endpoint_url"]});
  if (endpoint.empty()) return endpoint;
  if (endpoint.find('@') != std::string::npos) {
    reject("the S3 endpoint must not hold a user or a password");
  }
  if (endpoint.find("://") == std::string::npos) {
    endpoint.insert(0, is_off(variable("S3_USE_HTTPS")) ? "http://" : "https://");
  }
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if ((!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) ||
      !is_one_word(endpoint) || endpoint.find_first_of("?#") != std::string::npos) {
    reject("the S3 endpoint must be like https://HOST or http://HOST:PORT, got {}",
           excerpt(endpoint.substr(0, endpoint.find('?'))));
  }
  return endpoint;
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

Settings Settings::read() {
  const std::string name = first_of({variable("AWS_PROFILE"), "default"});
  const auto file = user_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
  Profile profile = read_profile(file, name);
  Profile config = read_profile(user_path("AWS_CONFIG_FILE", ".aws/config"), name);
  Settings settings{.credentials = read_credentials(name, file, profile)};
  for (const auto& [key, value] : profile) config[key] = value;

  settings.region = first_of({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"),
                              variable("S3_REGION"), config["region"], settings.region});
  if (!is_region_name(settings.region)) {
    reject("AWS_REGION: expected a name such as us-east-1, got {}", excerpt(settings.region));
  }
  settings.endpoint = read_endpoint(config);
  settings.addressing =
      read_addressing(first_of({variable("AWS_S3_ADDRESSING_STYLE"), config["addressing_style"]}));
  settings.ca_bundle = first_of({variable("AWS_CA_BUNDLE"), config["ca_bundle"],
                                 variable("CURL_CA_BUNDLE"), variable("SSL_CERT_FILE")});
  const std::string attempts = first_of({variable("AWS_MAX_ATTEMPTS"), config["max_attempts"]});
  const char* end = attempts.data() + attempts.size();
  if (std::from_chars(attempts.data(), end, settings.attempts).ptr != end ||
      settings.attempts < 1 || settings.attempts > kMostAttempts) {
    reject("AWS_MAX_ATTEMPTS: expected a number from 1 to {}, got {}", kMostAttempts,
           excerpt(attempts));
  }
  return settings;
}

std::string Settings::server() const {
  if (!endpoint.empty()) return endpoint;
  return fmt::format("https://s3.{}.amazonaws.com{}", region,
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
