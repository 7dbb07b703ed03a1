#pragma once

#include "arguments.h"

namespace tahr::cli {

/// Throws InputError if the input is wrong, and Error if the run fails.
void execute(const Arguments& arguments);

}  // namespace tahr::cli
