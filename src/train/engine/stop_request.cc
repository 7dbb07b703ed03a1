#include "train/engine/stop_request.h"

#include <tahr/train/fit.h>

#include <atomic>

namespace tahr {
namespace {

std::atomic<bool> stop_requested = false;
static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler sets it");

}  // namespace

void request_stop() { stop_requested = true; }

bool train::is_stop_requested() { return stop_requested; }

void train::clear_stop_request() { stop_requested = false; }

}  // namespace tahr
