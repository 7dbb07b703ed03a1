#pragma once

#include <string>
#include <string_view>

namespace tahr::storage::s3 {

bool is_url(std::string_view text);

struct Url {
  std::string bucket;
  std::string key;  ///< With no slash at either end. Empty for the whole bucket.

  /// Reads "s3://BUCKET/KEY" as a path, so that "a//b/../c/" is "a/c". Throws InputError.
  static Url parse(std::string_view text);

  Url operator/(std::string_view name) const;

  /// The prefix of the keys under this URL.
  std::string prefix() const { return key.empty() ? key : key + '/'; }
  std::string text() const { return "s3://" + bucket + (key.empty() ? "" : "/") + key; }
};

/// Percent-encodes all but letters, digits and "-._~", as signatures require.
std::string encode(std::string_view text);

/// As encode(), but slashes stay.
std::string encode_path(std::string_view key);

/// The reverse of encode(), for a listing, in which a plus sign stands for a space.
std::string decode(std::string text);

}  // namespace tahr::storage::s3
