#pragma once

#include <string_view>
#include <vector>

// The Keras classes that are supported, from the tables that implement them.

namespace tahr::nn {

std::vector<std::string_view> optimizer_names();
std::vector<std::string_view> schedule_names();
std::vector<std::string_view> loss_names();
std::vector<std::string_view> metric_names();  ///< Every loss is a metric too.
std::vector<std::string_view> initializer_names();
std::vector<std::string_view> regularizer_names();
std::vector<std::string_view> constraint_names();

template <typename Table>
std::vector<std::string_view> names_in(const Table& table) {
  std::vector<std::string_view> names;
  names.reserve(table.size());
  for (const auto& row : table) names.push_back(row.name);
  return names;
}

}  // namespace tahr::nn
