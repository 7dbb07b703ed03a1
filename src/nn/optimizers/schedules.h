#pragma once

#include <tahr/core/config.h>

#include <functional>

namespace tahr::nn {

/// A learning rate that is a function of the number of steps already taken.
struct Schedule {
  Config config;  ///< As a Keras file holds it.
  std::function<double(double step)> rate;
};

/// Throws InputError for an unknown or unsupported schedule or option.
Schedule read_schedule(const Config& config);

}  // namespace tahr::nn
