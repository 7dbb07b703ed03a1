#include "core/advice.h"

namespace tahr {
namespace {

bool is_in_python = false;

}  // namespace

std::string advice(std::string_view with_flags, std::string_view in_python) {
  return std::string(is_in_python ? in_python : with_flags);
}

void advise_in_python() { is_in_python = true; }

}  // namespace tahr
