#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tahr::data {

/// Finds a class by its name, or else by its name in another letter case.
class ClassIndex {
 public:
  explicit ClassIndex(const std::vector<std::string>& names);

  std::optional<int32_t> find(const std::string& name) const;

 private:
  std::map<std::string, int32_t> exact_;
  std::map<std::string, std::optional<int32_t>> loose_;
};

/// The first names in quotes, for a message.
std::string list_names(const std::vector<std::string>& names);

}  // namespace tahr::data
