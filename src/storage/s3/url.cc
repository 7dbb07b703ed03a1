#include "storage/s3/url.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <new>

#include "core/fail.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

constexpr std::string_view kScheme = "s3://";
constexpr size_t kLongestBucket = 255;
constexpr size_t kLongestKey = 1024;

struct CurlFree {
  void operator()(char* text) const { curl_free(text); }
};
using CurlText = std::unique_ptr<char, CurlFree>;

bool is_letter_or_digit(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

bool is_bucket_name(std::string_view name) {
  const auto fits = [](char c) {
    return is_letter_or_digit(c) || c == '-' || c == '.' || c == '_';
  };
  return !name.empty() && name.size() <= kLongestBucket && is_letter_or_digit(name[0]) &&
         std::ranges::all_of(name, fits);
}

}  // namespace

bool is_url(std::string_view text) { return text.starts_with(kScheme); }

Url Url::parse(std::string_view text) {
  if (!is_url(text)) reject("an S3 URL starts with {}", kScheme);
  std::string_view rest = text.substr(kScheme.size());
  Url url{.bucket = std::string(rest.substr(0, rest.find('/')))};
  if (url.bucket.find_first_of(":@") != std::string::npos) {
    // The URL is not quoted, since it may hold a secret.
    reject(
        "an S3 URL is s3://BUCKET/KEY, with no keys, host or port in it; those go in "
        "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL");
  }
  if (!is_bucket_name(url.bucket)) {
    reject("{}: expected s3://BUCKET/KEY, and {} is no bucket's name", text, excerpt(url.bucket));
  }
  for (rest.remove_prefix(url.bucket.size()); !rest.empty();) {
    const std::string_view name = rest.substr(1, rest.find('/', 1) - 1);
    rest.remove_prefix(name.size() + 1);
    if (name == "..") {
      if (url.key.empty()) reject("{}: '..' leads out of the bucket", text);
      const size_t slash = url.key.rfind('/');
      url.key.resize(slash == std::string::npos ? 0 : slash);
    } else if (!name.empty() && name != ".") {
      url = url / name;
    }
    if (url.key.size() > kLongestKey) {
      reject("s3://{}: a key may have {} bytes, and this one has more", url.bucket, kLongestKey);
    }
  }
  return url;
}

Url Url::operator/(std::string_view name) const { return {bucket, prefix().append(name)}; }

std::string encode(std::string_view text) {
  const std::string terminated(text);  // With a length of 0, libcurl looks for the end itself.
  const CurlText encoded(
      curl_easy_escape(nullptr, terminated.c_str(), static_cast<int>(text.size())));
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

std::string encode_path(std::string_view key) {
  std::string path;
  for (size_t slash = key.find('/'); slash != std::string_view::npos; slash = key.find('/')) {
    path += encode(key.substr(0, slash)) + '/';
    key.remove_prefix(slash + 1);
  }
  return path + encode(key);
}

std::string decode(std::string text) {
  std::ranges::replace(text, '+', ' ');
  int size = 0;
  const CurlText decoded(
      curl_easy_unescape(nullptr, text.c_str(), static_cast<int>(text.size()), &size));
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(size)};
}

}  // namespace tahr::storage::s3
