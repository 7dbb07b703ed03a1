#include "fuzz.h"
#include "recipe/yaml/yaml.h"

void tahr::fuzz::check(std::string_view bytes) {
  const auto settings = unless_refused([&] { return recipe::parse_yaml(bytes, "recipe"); });
  if (!settings || !settings->is_map()) return;
  // As a run folder's resolved.yaml is written and read.
  const std::string written = recipe::to_yaml(*settings);
  const auto again = unless_refused([&] { return recipe::parse_yaml(written, "written"); });
  require(!again || *again == *settings, "a written recipe is never read as another");
}
