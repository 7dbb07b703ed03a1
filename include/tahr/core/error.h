#pragma once

#include <stdexcept>

namespace tahr {

/// A run failed. The command line exits with status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file, setting or argument is wrong. The command line exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace tahr
