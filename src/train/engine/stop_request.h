#pragma once

namespace tahr::train {

/// Whether request_stop() has been called since a run last obeyed it.
bool is_stop_requested();
void clear_stop_request();

}  // namespace tahr::train
