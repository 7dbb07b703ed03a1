#include "storage/text/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/files/file.h"

namespace tahr::storage {
namespace {

using Json = nlohmann::json;

// nlohmann-json knows no NaN or Infinity, so they reach it as numbers of the same length, which
// keeps its columns right. Every other number's "E" is put in lower case, so that none is mistaken.
constexpr std::string_view kNanNumber = "0E0";
constexpr std::string_view kInfinityNumber = "0E-00000";

// Prepares the text for nlohmann-json, and applies the limits, before anything is built.
std::string prepare(std::string_view text, std::string_view name, bool limits_size) {
  if (limits_size && text.size() > kLargestJson) {
    reject("{}: is larger than the limit of {} for JSON", name, format_bytes(kLargestJson));
  }
  std::string prepared(text);
  size_t values = 0;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto disguise = [&](std::string_view word, std::string_view number) {
      if (text.substr(at).starts_with(word)) prepared.replace(at, word.size(), number);
    };
    switch (text[at]) {
      case '"':
        for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
        break;
      case 'E': prepared[at] = 'e'; break;
      case 'N': disguise("NaN", kNanNumber); break;
      case 'I': disguise("Infinity", kInfinityNumber); break;
      case '[':
      case '{': ++depth; [[fallthrough]];
      case ',': ++values; break;
      case ']':
      case '}': --depth; break;
      case '\0': reject("{}: is not valid JSON: it holds binary data", name);
      default: break;
    }
    if (depth > kDeepestJson) reject("{}: is nested more than {} levels deep", name, kDeepestJson);
    if (limits_size && values > kMostJsonValues) {
      reject("{}: holds more than {} values", name, kMostJsonValues);
    }
  }
  return prepared;
}

// As in Python, a repeated key keeps its first place and takes its last value.
Config::Map merge_repeated_keys(Config::Map entries) {
  Config::Map merged;
  merged.reserve(entries.size());  // So that the views in `places` stay valid.
  std::unordered_map<std::string_view, size_t> places;
  for (auto& entry : entries) {
    if (const auto found = places.find(entry.first); found != places.end()) {
      merged[found->second].second = std::move(entry.second);
    } else {
      merged.push_back(std::move(entry));
      places.emplace(merged.back().first, merged.size() - 1);
    }
  }
  return merged;
}

// Builds a Config from the parser's events.
class Builder {
 public:
  explicit Builder(std::string_view name) : name_(name) {}

  Config take() { return std::move(root_); }

  bool null() { return add(Config()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*bytes*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return add(static_cast<double>(value));
    return add(static_cast<int64_t>(value));
  }

  bool number_float(double value, const std::string& text) {
    if (text.find('E') == std::string::npos) return add(value);
    if (text == kNanNumber) return add(std::numeric_limits<double>::quiet_NaN());
    if (std::string_view(text).substr(text[0] == '-' ? 1 : 0) != kInfinityNumber) {
      reject("{}: is not valid JSON: a number runs into NaN or Infinity", origin());
    }
    return add(std::copysign(std::numeric_limits<double>::infinity(), value));
  }

  bool start_array(size_t /*size*/) { return start(false); }
  bool start_object(size_t /*size*/) { return start(true); }

  bool key(std::string& text) {
    open_.back().key = std::move(text);
    return true;
  }

  bool end_array() { return end(std::move(open_.back().items)); }
  bool end_object() { return end(merge_repeated_keys(std::move(open_.back().entries))); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) {
    // The library's text starts with a code in brackets, and may end with any amount of the input.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    reject("{}: is not valid JSON: {}", name_,
           cause.substr(0, cause.find("; last read")).substr(0, 200));
  }

 private:
  struct Container {
    bool is_map = false;
    std::string path;
    std::string key;
    Config::List items;
    Config::Map entries;
  };

  // The path of the next value. Every value carries one, so a long path keeps only its end.
  std::string path() const {
    constexpr size_t kLongest = 120;
    if (open_.empty()) return {};
    const Container& parent = open_.back();
    std::string text = parent.is_map ? parent.path + (parent.path.empty() ? "" : ".") +
                                           parent.key.substr(0, kLongest)
                                     : fmt::format("{}[{}]", parent.path, parent.items.size());
    if (text.size() > kLongest) text = "..." + text.substr(text.size() - kLongest);
    return text;
  }

  std::string origin() const {
    return open_.empty() ? std::string(name_) : fmt::format("{}: {}", name_, path());
  }

  bool start(bool is_map) {
    open_.push_back({.is_map = is_map, .path = path()});
    return true;
  }

  bool end(Config container) {
    open_.pop_back();
    return add(std::move(container));
  }

  bool add(Config value) {
    value.set_origin(origin());
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Container& parent = open_.back(); parent.is_map) {
      parent.entries.emplace_back(std::move(parent.key), std::move(value));
    } else {
      parent.items.push_back(std::move(value));
    }
    return true;
  }

  std::string_view name_;
  std::vector<Container> open_;
  Config root_;
};

std::string quoted_text(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string float_text(double value, JsonStyle style) {
  if (!std::isfinite(value)) {
    if (!style.python_numbers) return "null";
    if (std::isnan(value)) return "NaN";
    return value > 0 ? "Infinity" : "-Infinity";
  }
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string scalar_text(const Config& value, JsonStyle style) {
  if (value.is_null()) return "null";
  if (value.is_bool()) return value.as_bool() ? "true" : "false";
  if (value.is_int()) return std::to_string(value.as_int());
  if (value.is_number()) return float_text(value.as_number(), style);
  return quoted_text(value.as_string());
}

void append(std::string& out, const Config& value, JsonStyle style, size_t depth) {
  if (!value.is_list() && !value.is_map()) {
    out += scalar_text(value, style);
    return;
  }
  const auto new_line = [&](size_t level) {
    if (style.indent > 0) out.append("\n").append(level * style.indent, ' ');
  };
  const bool is_map = value.is_map();
  const size_t count = is_map ? value.as_map().size() : value.as_list().size();
  out += is_map ? '{' : '[';
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) out += ',';
    new_line(depth + 1);
    if (is_map) out += quoted_text(value.as_map()[i].first) + (style.indent > 0 ? ": " : ":");
    append(out, is_map ? value.as_map()[i].second : value.as_list()[i], style, depth + 1);
  }
  if (count > 0) new_line(depth);
  out += is_map ? '}' : ']';
}

Config parse(std::string_view text, std::string_view name, bool limits_size) {
  Builder builder(name);
  if (!Json::sax_parse(prepare(text, name, limits_size), &builder)) {
    reject("{}: is not valid JSON", name);
  }
  return builder.take();
}

}  // namespace

Config parse_json(std::string_view text, std::string_view name) { return parse(text, name, true); }

Config parse_own_json(std::string_view text, std::string_view name) {
  return parse(text, name, false);
}

Config read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path, kLargestJson), path.string());
}

std::string to_json(const Config& config, JsonStyle style) {
  std::string text;
  append(text, config, style, 0);
  return text;
}

}  // namespace tahr::storage
