#pragma once

#include <functional>
#include <string_view>

#include "nn/options/option_reader.h"
#include "nn/weights/weight.h"

namespace tahr::nn {

using WeightTest = std::function<bool(const Weight&)>;

/// Reads an option that lists regular expressions. A weight passes the test if one is found in its
/// path, such as "dense/bias", or in the path's last part.
WeightTest read_weight_patterns(OptionReader& reader, std::string_view key);

}  // namespace tahr::nn
