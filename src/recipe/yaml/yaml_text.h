#pragma once

#include <tahr/core/config.h>

#include <string>
#include <string_view>
#include <vector>

namespace tahr::recipe {

/// UTF-8 with "\n" line ends, from a file as any usual editor saves it.
std::string normalize_text(std::string_view bytes, const std::string& name);

/// The `${NAME}` and `${NAME:-default}` of one document. They are hidden from the YAML parser,
/// which would take their braces for a map, and filled in afterwards, so that no variable's value
/// can change the document's structure and none in a comment needs to be set.
class EnvironmentReferences {
 public:
  std::string hide(std::string_view text);
  std::string expand(std::string_view scalar, const std::string& origin) const;

 private:
  std::vector<std::string> references_;
};

/// What a scalar without quotes means: null, a truth value, a number, or else text.
Config plain_scalar(const std::string& text);

/// People quote numbers, and `"${EPOCHS}"` above all, so quoted numbers and true and false are read
/// as such.
Config quoted_scalar(const std::string& text);

/// Whether the key's value is a name or a path, whatever it looks like.
bool holds_text(std::string_view key);

/// Whether the key's items are names or paths, if its value is a list.
bool holds_texts(std::string_view key);

}  // namespace tahr::recipe
