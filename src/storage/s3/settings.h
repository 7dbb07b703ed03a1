#pragma once

#include <string>

#include "storage/s3/url.h"

namespace tahr::storage::s3 {

struct Credentials {
  std::string key_id;  ///< Empty if requests go unsigned.
  std::string secret;
  std::string token;
  std::string source;  ///< Where the credentials came from, for messages.
};

/// How to reach the store, as AWS's tools and TensorFlow spell it.
struct Settings {
  enum class Addressing { Automatic, Path, VirtualHost };

  Credentials credentials;
  std::string region = "us-east-1";
  std::string endpoint;  ///< Such as "http://localhost:9000". Empty for AWS.
  Addressing addressing = Addressing::Automatic;
  std::string ca_bundle;
  int attempts = 8;

  /// Reads the environment, and then the user's AWS credentials and config files. It asks no server
  /// and runs no program. Throws InputError if they are wrong, or give no credentials.
  static Settings read();

  /// `endpoint`, or AWS's for the region.
  std::string server() const;

  /// The HTTP or HTTPS address of an object or a bucket.
  std::string address(const Url& url) const;
};

bool is_region_name(std::string_view name);

}  // namespace tahr::storage::s3
