#pragma once

#include <string>
#include <string_view>

// Users' text goes into a page only through escape().

namespace tahr::recipe {

/// Safe as an element's content and as a quoted attribute. Secrets are taken out.
std::string escape(std::string_view text);

/// "1,234,567"
std::string with_commas(double count);

/// The number with about four digits.
std::string brief_number(double value);

/// A titled box. `title` is text, and `body` HTML.
std::string card(std::string_view title, std::string_view body, std::string_view style = {});

extern const std::string_view kReportStyle;

}  // namespace tahr::recipe
