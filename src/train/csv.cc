#include "train/csv.h"

namespace tahr::train {

std::string csv_text(std::string_view text, char separator) {
  const size_t first = text.find_first_not_of(' ');
  const bool is_formula =
      first != std::string_view::npos &&
      std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  // Semicolons and tabs too, since a spreadsheet may split on them whatever the separator.
  const bool needs_quotes =
      text.find_first_of(std::string("\"\r\n,;\t") + separator) != std::string_view::npos;
  std::string cell = is_formula ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return needs_quotes ? '"' + cell + '"' : cell;
}

}  // namespace tahr::train
