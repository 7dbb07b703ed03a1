#pragma once

#include <memory>
#include <string>

#include "storage/s3/credentials.h"
#include "storage/s3/url.h"

namespace tahr::storage::s3 {

/// How to reach the store, as AWS's tools and TensorFlow spell it.
struct Settings {
  enum class Addressing { Automatic, Path, VirtualHost };

  std::shared_ptr<CredentialCache> credentials;
  std::string region = "us-east-1";
  std::string endpoint;  ///< Such as "http://localhost:9000". Empty for AWS.
  Addressing addressing = Addressing::Automatic;
  std::string ca_bundle;
  int attempts = 8;

  /// Reads the environment, and then the user's AWS credentials and config files. It asks no server
  /// and runs no program. Throws InputError if they are wrong, or name no credentials.
  static Settings read();

  /// `endpoint`, or AWS's for the region.
  std::string server() const;

  /// The address of one of AWS's services, such as "s3", in the region.
  std::string aws_server(std::string_view service) const;

  /// The HTTP or HTTPS address of an object or a bucket.
  std::string address(const Url& url) const;
};

bool is_region_name(std::string_view name);

/// A server's address as users give it, with a scheme and no slash at its end. Throws InputError,
/// which starts with `subject`.
std::string endpoint_address(std::string endpoint, std::string_view subject);

}  // namespace tahr::storage::s3
