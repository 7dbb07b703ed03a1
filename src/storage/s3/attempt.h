#pragma once

#include <memory>
#include <string>

#include "storage/s3/connection.h"

// One exchange, through libcurl.

namespace tahr::storage::s3 {

/// The handle keeps its connection open between attempts.
std::shared_ptr<void> make_curl_handle();

struct Attempt {
  enum class Fault { None, Unreachable, Broken, Permanent };

  Response response;
  Fault fault = Fault::None;
  std::string cause;  ///< The cause of a fault.
};

/// `received` is how much the request's sink has been given, before and after.
Attempt attempt(void* curl, const Settings& settings, const Credentials& credentials,
                const Request& request, uint64_t& received);

/// The way to a server, and how to sign for it.
struct Route {
  std::string address;
  std::string ca_bundle;  ///< Empty for the system's.
  bool is_local = false;  ///< If so, no proxy is used, and the server must answer at once.
  Credentials signer;
  std::string scope;  ///< The region and the service, such as "us-east-1:s3".
};

/// For a server that is not the store. The request's URL and query are not used.
Attempt attempt(void* curl, const Route& route, const Request& request);

}  // namespace tahr::storage::s3
