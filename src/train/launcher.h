#pragma once

namespace tahr::train {

/// Throws InputError if a launcher started this process as one of several, each of which would do
/// all the work by itself.
void check_one_process();

}  // namespace tahr::train
