#include "data/tables/features/column.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/config_check.h"
#include "core/fail.h"
#include "storage/text/unicode.h"

namespace tahr::data {
namespace {

using Kind = Column::Kind;

struct KindNames {
  std::string_view kind;
  const char* values_key;
};

constexpr auto kKinds = std::to_array<KindNames>({{"number", "missing"},
                                                  {"category", "values"},
                                                  {"date", "parts"},
                                                  {"text", "words"},
                                                  {"identifier", "values"},
                                                  {"unused", "values"}});

Column column_in(const Config& entry) {
  const auto* names = std::ranges::find(kKinds, entry.at("kind").as_string(), &KindNames::kind);
  if (names == kKinds.end()) reject_at(entry, "a saved column is of an unknown kind");
  Column column{entry.at("name").as_string(), static_cast<Kind>(names - kKinds.begin())};
  if (const Config* values = entry.find(names->values_key)) {
    for (const Config& value : values->as_list()) column.values.push_back(value.as_string());
  }
  if (const Config* value = entry.find("median")) column.median = value->as_number();
  if (const Config* value = entry.find("flag")) column.has_flag = value->as_bool();
  if (const Config* value = entry.find("log_scale")) column.log_scale = value->as_number();
  if (const Config* value = entry.find("unit")) column.unit = value->as_string();
  if (const Config* value = entry.find("order")) column.order = value->as_string();
  if (const Config* value = entry.find("reason")) column.reason = value->as_string();
  if (!std::isfinite(static_cast<float>(column.median.value_or(0) + column.log_scale))) {
    reject_at(entry, "a saved column has a number that is not finite");
  }
  return column;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// A heading that says how the column is encoded. Columns with the same heading share a line.
std::string heading_of(const Column& column) {
  switch (column.kind) {
    case Kind::Number: return "numbers";
    case Kind::Category: return "categories";
    case Kind::Date: return "dates";
    case Kind::Text: return "text";
    case Kind::Identifier: return "identifiers, left out";
    case Kind::Unused: break;
  }
  return "left out";
}

std::string details_of(const Column& column) {
  std::vector<std::string> details;
  if (column.kind == Kind::Category)
    details.push_back(column.values.empty() ? "its values hardly repeat"
                                            : counted(column.values.size(), "value"));
  if (column.kind == Kind::Text) details.push_back(counted(column.values.size(), "word"));
  if (column.kind == Kind::Date) {
    if (column.order == "dmy") details.emplace_back("day first");
    if (column.order == "mdy") details.emplace_back("month first");
    details.push_back(fmt::format("as {}", fmt::join(column.values, ", ")));
  }
  if (!column.unit.empty()) details.push_back("in " + storage::excerpt(column.unit));
  if (column.log_scale != 0) details.emplace_back("with its logarithm");
  if (column.kind == Kind::Number) {
    for (const std::string& word : column.values) {
      details.push_back(storage::excerpt(word) + " is a gap");
    }
  }
  if (column.has_flag) {
    details.push_back(column.kind == Kind::Number
                          ? fmt::format("gaps get {:g} and a flag", column.median.value_or(0))
                          : "gaps get a flag");
  }
  if (!column.reason.empty()) details.push_back(column.reason);
  return details.empty() ? "" : fmt::format(" ({})", fmt::join(details, "; "));
}

}  // namespace

int64_t width_of_part(const std::string& part) {
  if (part == "month") return 12;
  if (part == "weekday") return 7;
  return part == "hour" ? 24 : 1;
}

std::vector<bool> Column::quantities() const {
  std::vector<bool> features;
  if (kind == Kind::Number) features.assign(log_scale != 0 ? 2 : 1, true);
  if (kind == Kind::Category) features.assign(values.size() + 1, false);
  if (kind == Kind::Text) features.assign(values.size(), false);
  if (kind == Kind::Date) {
    for (const std::string& part : values) {
      features.insert(features.end(), width_of_part(part), width_of_part(part) == 1);
    }
  }
  if (has_flag && is_input()) features.push_back(false);
  return features;
}

int64_t feature_count(const std::vector<Column>& columns) {
  int64_t count = 0;
  for (const Column& column : columns) count += std::ssize(column.quantities());
  return count;
}

bool are_plain(const std::vector<Column>& columns) {
  return std::ranges::all_of(columns,
                             [](const Column& one) { return one.is_plain() || !one.is_input(); });
}

Config to_config(const std::vector<Column>& columns) {
  Config::List list;
  for (const Column& column : columns) {
    const KindNames& names = kKinds[static_cast<size_t>(column.kind)];
    Config& entry =
        list.emplace_back(Config::Map{{"name", column.name}, {"kind", std::string(names.kind)}});
    if (!column.unit.empty()) entry["unit"] = column.unit;
    if (!column.order.empty()) entry["order"] = column.order;
    if (!column.reason.empty()) entry["reason"] = column.reason;
    if (column.median) entry["median"] = *column.median;
    if (column.log_scale != 0) entry["log_scale"] = column.log_scale;
    if (column.has_flag) entry["flag"] = true;
    if (column.values.empty()) continue;
    entry[names.values_key] = Config::List(column.values.begin(), column.values.end());
  }
  return list;
}

std::vector<Column> columns_in(const Config& list) {
  std::vector<Column> columns;
  if (list.is_null()) return columns;
  for (const Config& entry : list.as_list()) columns.push_back(column_in(entry));
  return columns;
}

std::string describe(const std::vector<Column>& columns) {
  constexpr size_t kLineWidth = 110;
  constexpr size_t kMostListed = 200;
  std::vector<const Column*> sorted;
  sorted.reserve(columns.size());
  for (const Column& column : columns) sorted.push_back(&column);
  std::ranges::stable_sort(sorted, {}, &Column::kind);
  std::string text;
  size_t listed = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    const bool is_first = i == 0 || sorted[i]->kind != sorted[i - 1]->kind;
    listed = is_first ? 1 : listed + 1;
    if (listed > kMostListed + 1) continue;
    const std::string item =
        listed > kMostListed ? "..." : storage::excerpt(sorted[i]->name) + details_of(*sorted[i]);
    if (is_first) {
      text += fmt::format("\n  {}: ", heading_of(*sorted[i]));
    } else {
      text += text.size() - text.rfind('\n') + item.size() > kLineWidth ? ",\n    " : ", ";
    }
    text += item;
  }
  return fmt::format("{} from {}:{}", counted(feature_count(columns), "feature"),
                     counted(columns.size(), "column"), text);
}

}  // namespace tahr::data
