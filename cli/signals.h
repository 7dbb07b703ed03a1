#pragma once

#include <tahr/train/callback.h>

namespace tahr::cli {

/// From now on, SIGUSR1 makes a run save a checkpoint and stop.
void stop_on_user_signal();

/// SIGINT, SIGTERM, SIGHUP and SIGXCPU also make a run save and stop, once training begins: until
/// then there is nothing to lose. A second SIGINT ends the program at once.
CallbackPtr stop_on_signals();

}  // namespace tahr::cli
