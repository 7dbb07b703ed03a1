#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace tahr::data {

/// Whether the model leaves out that element of a row of a field. Empty if it leaves out none.
using IsPadding = std::function<bool(size_t field, int64_t row, int64_t element)>;

}  // namespace tahr::data
