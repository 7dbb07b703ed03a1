#include "recipe/yaml/yaml_text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "core/fail.h"
#include "storage/text/unicode.h"

namespace tahr::recipe {
namespace {

// Private-use characters, around the index of a hidden reference.
constexpr std::string_view kOpen = "\xEE\x80\x80";
constexpr std::string_view kClose = "\xEE\x80\x81";

// Undoes what copying from a web page or a chat adds: no-break spaces and Markdown's fences.
std::string without_paste_marks(std::string_view line) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  if (line.starts_with("```")) return "";
  std::string text;
  while (!line.empty()) {
    const bool separates =
        line.starts_with(kNoBreakSpace) &&
        (text.empty() || std::string_view(" :,-").find(text.back()) != std::string_view::npos);
    text += separates ? ' ' : line.front();
    line.remove_prefix(separates ? kNoBreakSpace.size() : 1);
  }
  return text;
}

// The length of the Python tuple of numbers that is the whole of the first value; 0 if it is none.
size_t tuple_length(std::string_view text) {
  const std::string_view run = text.substr(0, text.find_first_not_of("0123456789.-, ()None"));
  int depth = 0;
  for (size_t at = 0; at < run.size(); ++at) {
    if (run[at] == '(') ++depth;
    if (run[at] == ')') --depth;
    if (depth > 0) continue;
    const size_t next = text.find_first_not_of(' ', at + 1);
    const bool ends = next == std::string_view::npos ||
                      std::string_view(",}]#").find(text[next]) != std::string_view::npos;
    return ends && run.find(',') < at ? at + 1 : 0;
  }
  return 0;
}

// Keras's users write `(3, 3)`, which YAML would cut at the comma, or take for text.
std::string with_tuples_as_lists(std::string line) {
  char quote = 0;
  char previous = ':';
  for (size_t at = 0; at < line.size(); ++at) {
    const char c = line[at];
    if (quote != 0) {
      if (quote == '"' && c == '\\') ++at;
      if (c == quote) quote = 0;
    } else if (c == '"' || c == '\'') {
      quote = c;
    } else if (c == '(' && previous == ':' && (at == 0 || line[at - 1] == ' ')) {
      const std::span tuple(&line[at], tuple_length(std::string_view(line).substr(at)));
      std::ranges::replace(tuple, '(', '[');
      std::ranges::replace(tuple, ')', ']');
    }
    if (c != ' ') previous = c;
  }
  return line;
}

// The parser misreads some lines that are indented with tabs, and refuses comments that are.
std::string indented_with_spaces(const std::string& line, const std::string& name, size_t number) {
  const size_t start = line.find_first_not_of(" \t");
  if (start == std::string::npos) return "";
  if (line.find('\t') < start && line[start] != '#') {
    reject("{}:{}: the line is indented with a tab; YAML allows only spaces", name, number);
  }
  return std::string(start, ' ') + line.substr(start);
}

std::string look_up(std::string_view reference, const std::string& origin) {
  const size_t separator = reference.find(":-");
  const std::string name(reference.substr(0, separator));
  const auto is_name_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, is_name_letter)) {
    reject("{}: expected ${{NAME}} or ${{NAME:-default}}, got ${{{}}}", origin, reference);
  }
  if (reference.find('{') != std::string_view::npos) {
    reject("{}: the default of {} holds a brace, so its end is in doubt", origin, name);
  }
  const char* value = std::getenv(name.c_str());
  if (separator != std::string_view::npos && (value == nullptr || *value == '\0')) {
    return std::string(reference.substr(separator + 2));
  }
  if (value == nullptr) {
    reject("{}: the environment variable {} is not set; set it, or write ${{{}:-default}}", origin,
           name, name);
  }
  return value;
}

template <typename Number, typename... Base>
std::optional<Number> parse_all(std::string_view text, Base... base) {
  Number number{};
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  const std::from_chars_result result = std::from_chars(begin, end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<Config> parse_number(std::string text) {
  if (text.starts_with('+')) text.erase(0, 1);
  const size_t first = text.starts_with('-') ? 1 : 0;
  if (text.find_first_of("0123456789.") != first) return std::nullopt;
  std::erase(text, '_');
  const std::string_view digits = text;
  if (digits.starts_with("0x")) return parse_all<int64_t>(digits.substr(2), 16);
  if (const auto whole = parse_all<int64_t>(digits)) return *whole;
  if (const auto real = parse_all<double>(digits)) return *real;

  const size_t slash = digits.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const auto above = parse_all<double>(storage::trimmed(digits.substr(0, slash)));
  const auto below = parse_all<double>(storage::trimmed(digits.substr(slash + 1)));
  if (!above || !below || *below == 0) return std::nullopt;
  return *above / *below;
}

}  // namespace

std::string normalize_text(std::string_view bytes, const std::string& name) {
  const std::optional<std::string> decoded = storage::decode_text(std::string(bytes), name);
  const auto is_control = [](unsigned char c) { return c < ' ' && std::isspace(c) == 0; };
  if (!decoded || std::ranges::any_of(*decoded, is_control) ||
      !storage::is_interchangeable(*decoded) || decoded->find(kOpen) != std::string::npos) {
    reject("{}: expected YAML text, got binary data", name);
  }
  std::string text;
  std::string_view rest = *decoded;
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    text += indented_with_spaces(with_tuples_as_lists(without_paste_marks(line)), name, number);
    text += '\n';
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest.size()));
  }
  // With a line end after it, the parser would let an unclosed quote swallow the rest of the file.
  text.erase(text.find_last_not_of(" \n") + 1);
  return text;
}

std::string EnvironmentReferences::hide(std::string_view text) {
  std::string hidden;
  for (size_t start = 0; (start = text.find("${")) != std::string_view::npos;) {
    const bool escaped = start > 0 && text[start - 1] == '$';
    const size_t end = escaped ? start + 1 : text.find_first_of("}\n", start);
    if (end == std::string_view::npos) break;
    if (escaped) {
      hidden.append(text.substr(0, start)).append("{");
    } else if (text[end] == '\n') {
      hidden += text.substr(0, end + 1);
    } else {
      hidden += fmt::format("{}{}{}{}", text.substr(0, start), kOpen, references_.size(), kClose);
      references_.emplace_back(text.substr(start + 2, end - start - 2));
    }
    text.remove_prefix(end + 1);
  }
  return hidden.append(text);
}

std::string EnvironmentReferences::expand(std::string_view scalar,
                                          const std::string& origin) const {
  std::string text;
  for (size_t start = 0; (start = scalar.find(kOpen)) != std::string_view::npos;) {
    text += scalar.substr(0, start);
    scalar.remove_prefix(start + kOpen.size());
    const size_t end = scalar.find(kClose);
    const auto index = parse_all<size_t>(scalar.substr(0, end));
    if (end == std::string_view::npos || !index || *index >= references_.size()) {
      reject("{}: the character U+E000 is not allowed", origin);
    }
    text += look_up(references_[*index], origin);
    scalar.remove_prefix(end + kClose.size());
  }
  return text.append(scalar);
}

Config plain_scalar(const std::string& text) {
  std::string word = text;
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word.empty() || word == "~" || word == "null" || text == "None") return {};
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  if (word == ".inf" || word == "+.inf") return std::numeric_limits<double>::infinity();
  if (word == "-.inf") return -std::numeric_limits<double>::infinity();
  return parse_number(word).value_or(text);
}

Config quoted_scalar(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  return parse_number(text).value_or(text);
}

bool holds_texts(std::string_view key) {
  return key == "label" || key == "features" || key == "categorical" || key == "ignore";
}

bool holds_text(std::string_view key) {
  constexpr std::array kKeys = {"name",       "model",  "weights",  "data",     "source",
                                "validation", "output", "filename", "filepath", "separator",
                                "text",       "to",     "export",   "log_dir"};
  return holds_texts(key) || std::ranges::find(kKeys, key) != kKeys.end();
}

}  // namespace tahr::recipe
