#include "storage/environment.h"

#include <fmt/core.h>

#include <cstdlib>
#include <random>

#include "storage/text/unicode.h"

namespace tahr::storage {
namespace {

// No store takes a shorter secret, and a shorter text would be found in innocent words.
constexpr size_t kShortestSecret = 8;

void drop_passwords(std::string& text) {
  for (size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
    at += 3;
    const std::string_view rest =
        std::string_view(text).substr(at, text.find_first_of(" \n\"'", at) - at);
    // A secret key may hold a slash, but it follows a colon, and is no number as a port is.
    const size_t colon = rest.find_first_of(":/");
    const size_t after_port = rest.find_first_not_of("0123456789", colon + 1);
    const bool has_password =
        colon != rest.npos && rest[colon] == ':' && after_port != rest.find('/');
    // A user's name alone may be a token.
    const size_t end = rest.rfind('@', has_password ? rest.npos : rest.find('/'));
    if (end != rest.npos) text.replace(at, end, "***");
  }
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<std::filesystem::path> user_path(const char* variable, std::string_view fallback) {
  if (const auto path = environment(variable)) return *path;
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / fallback;
  return std::nullopt;
}

std::optional<std::string> ca_bundle() {
  const std::optional<std::string> own = environment("CURL_CA_BUNDLE");
  return own ? own : environment("SSL_CERT_FILE");
}

std::string without_secrets(std::string text) {
  drop_passwords(text);
  for (const char* name :
       {"AWS_SESSION_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_CONTAINER_AUTHORIZATION_TOKEN"}) {
    // A secret that is mounted from a file keeps its newline, which YAML and JSON write as "\n".
    const std::string secret(trimmed(environment(name).value_or("")));
    if (secret.size() < kShortestSecret) continue;
    const std::string reference = fmt::format("${{{}}}", name);
    for (size_t at = 0; (at = text.find(secret, at)) != std::string::npos; at += reference.size()) {
      text.replace(at, secret.size(), reference);
    }
  }
  return text;
}

std::string unique_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace tahr::storage
