#pragma once

#include <memory>
#include <string>

#include "storage/s3/connection.h"

// One signed exchange, through libcurl.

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
Attempt attempt(void* curl, const Settings& settings, const Request& request, uint64_t& received);

}  // namespace tahr::storage::s3
