#pragma once

#include <exception>

#include "arguments.h"

namespace tahr::cli {

/// The reader of standard output has gone, as `head` does when it has its lines.
struct OutputClosed : std::exception {};

/// Throws InputError if the input is wrong, and Error if the run fails.
void execute(const Arguments& arguments);

}  // namespace tahr::cli
