#include "core/switches.h"

#include <cstdlib>

namespace tahr {
namespace {

// The list of disabled names, each of which stands between commas.
std::string& disabled() {
  static std::string list = [] {
    const char* names = std::getenv("TAHR_DISABLE");
    std::string text = "," + std::string(names != nullptr ? names : "") + ",";
    std::erase(text, ' ');
    return text;
  }();
  return list;
}

bool is_listed(std::string_view name) {
  return disabled().find("," + std::string(name) + ",") != std::string::npos;
}

}  // namespace

bool enabled(std::string_view name) { return !is_listed(name) && !is_listed("all"); }

ScopedDisable::ScopedDisable(std::string_view names) : before_(disabled()) {
  disabled().append(names).append(",");
}

ScopedDisable::~ScopedDisable() { disabled() = std::move(before_); }

}  // namespace tahr
