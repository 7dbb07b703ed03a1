#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hdf5/hdf5_handle.h"

namespace tahr::formats {

/// The strings of an attribute, of fixed or variable length, in the file whose bytes are `image`.
/// None if it holds something else, or is damaged.
std::optional<std::vector<std::string>> read_strings(hid_t attribute, std::string_view image);

/// The strings of variable length that an attribute's raw bytes, `places`, point to.
std::optional<std::vector<std::string>> look_up_strings(std::string_view places,
                                                        std::string_view image);

}  // namespace tahr::formats
