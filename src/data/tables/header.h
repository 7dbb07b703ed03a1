#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tahr::data {

/// A key that is equal for names that differ only in letter case, spaces, hyphens and underscores.
std::string column_key(std::string_view name);

struct Header {
  char separator = ',';  ///< As storage::CsvParser takes it.
  int64_t row = 0;       ///< The first row of data, if the table has no header.
};

/// Tries each usual separator on the first rows, and passes over a title. `clues` are names that
/// the columns are likely to have.
Header find_header(std::string_view text, std::string_view name,
                   const std::vector<std::string>& clues, bool has_header);

}  // namespace tahr::data
