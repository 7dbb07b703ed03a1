#include "train/reporting/csv.h"

#include <algorithm>
#include <array>

#include "storage/text/unicode.h"

namespace tahr::train {

std::string csv_text(std::string_view text, char separator) {
  // A spreadsheet may skip spaces first, and in East Asia it takes the full-width signs too.
  constexpr std::array kStarts = {"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
  const bool is_formula = text.find_first_of("\t\r\n") == text.find_first_not_of(' ') ||
                          std::ranges::any_of(kStarts, [&](const char* start) {
                            return storage::trimmed(text).starts_with(start);
                          });
  // Semicolons and tabs are quoted too, since a spreadsheet may split on them whatever the
  // separator.
  const bool needs_quotes =
      text.find_first_of(std::string("\"\r\n,;\t") + separator) != std::string_view::npos;
  std::string cell = is_formula && !storage::trimmed(text).empty() ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return needs_quotes ? '"' + cell + '"' : cell;
}

}  // namespace tahr::train
