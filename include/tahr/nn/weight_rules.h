#pragma once

#include <tahr/core/config.h>

#include <cstdint>
#include <string>
#include <vector>

// How weights start, and how they are penalised and bounded. Each function returns what a recipe
// would hold, such as {MaxNorm: {max_value: 3}}.

namespace tahr {

/// Any initializer, regularizer, constraint, loss or metric, by its Keras name and options:
/// with_options("RandomNormal", {{"stddev", 0.1}}).
Config with_options(const std::string& name, Config::Map options);

Config L1(double l1 = 0.01);
Config L2(double l2 = 0.01);
Config L1L2(double l1, double l2);

struct MaxNormOptions {
  double max_value = 2;
  std::vector<int64_t> axis = {0};
};
Config MaxNorm(const MaxNormOptions& options = {});

}  // namespace tahr
