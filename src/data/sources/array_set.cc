#include "data/sources/array_set.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "core/fail.h"
#include "data/preprocessing/class_index.h"
#include "data/sources/file_names.h"
#include "data/sources/sources.h"

namespace tahr::data {
namespace {

enum class Kind { Input, Target, Weight };

constexpr std::string_view kWeightKey = "sample_weight";

struct Role {
  Part part = Part::Train;
  Kind kind = Kind::Input;
  unsigned index = 0;

  auto operator<=>(const Role&) const = default;
};

// Reads "x" or "y", then an optional number, then an optional part: "x", "y1", "X_train", "x0_val".
// "sample_weight" takes a part, but no number.
std::optional<Role> role_of(std::string_view key) {
  Role role;
  std::string_view suffix;
  if (key.starts_with(kWeightKey)) {
    role.kind = Kind::Weight;
    suffix = key.substr(kWeightKey.size());
  } else if (key.starts_with('x') || key.starts_with('y')) {
    role.kind = key[0] == 'y' ? Kind::Target : Kind::Input;
    const char* end = key.data() + key.size();
    suffix = {std::from_chars(key.data() + 1, end, role.index).ptr, end};
  } else {
    return std::nullopt;
  }
  if (suffix == "_val" || suffix == "_valid" || suffix == "_validation") {
    role.part = Part::Val;
  } else if (suffix == "_test") {
    role.part = Part::Test;
  } else if (!suffix.empty() && suffix != "_train") {
    return std::nullopt;
  }
  return role;
}

std::string list_arrays(const ArraySet& set) {
  std::vector<std::string> names(set.arrays.size());
  std::ranges::transform(set.arrays, names.begin(), &StoredArray::name);
  return names.empty() ? "no arrays" : list_names(names);
}

using Roles = std::map<Role, const StoredArray*>;

// One letter added, dropped or changed, or two swapped.
bool is_one_edit_from(std::string_view a, std::string_view b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  a = {in_a, a.end()};
  b = {in_b, b.end()};
  for (; !a.empty() && !b.empty() && a.back() == b.back(); b.remove_suffix(1)) a.remove_suffix(1);
  const bool is_swap = a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0];
  return is_swap || (a.size() <= 1 && b.size() <= 1);
}

// The name that a key without a role was likely meant to be, unless an array has that role.
std::optional<std::string> meant_name(std::string key, const Roles& roles) {
  std::erase_if(key, [](char c) { return c == '_' || c == '-' || c == ' '; });
  // Each pair is a spelling without underscores, and the name that it stands for.
  using Spellings = std::initializer_list<std::pair<std::string, std::string>>;
  const Spellings stems = {{"x", "x"},
                           {"y", "y"},
                           {"labels", "y"},
                           {"sampleweight", "sample_weight"},
                           {"sampleweights", "sample_weight"},
                           {"weight", "sample_weight"}};
  const Spellings parts = {{"", ""},          {"train", "_train"},    {"val", "_val"},
                           {"valid", "_val"}, {"validation", "_val"}, {"test", "_test"}};
  for (const auto& [stem, stem_name] : stems) {
    for (const auto& [part, part_name] : parts) {
      std::string name = stem_name + part_name;
      const std::string spelt = stem + part;
      // "height" and "zval" are words of their own, and so is any name of one letter.
      const bool is_typo =
          spelt.size() > 1 && key.starts_with(spelt[0]) && is_one_edit_from(key, spelt);
      const bool is_close = is_typo || (!part.empty() && key == part + stem);
      if (is_close && !roles.contains(role_of(name).value_or(Role()))) return name;
    }
  }
  return std::nullopt;
}

Roles assign_roles(const ArraySet& set) {
  Roles roles;
  for (const StoredArray& array : set.arrays) {
    const std::string key = ascii_lower(array.key);
    const std::optional<Role> role = role_of(key);
    if (!role && key.find(kWeightKey) != std::string::npos) {
      reject(
          "{}: holds '{}', but weights are named sample_weight, sample_weight_val or "
          "sample_weight_test, and serve all outputs",
          set.name, array.name);
    }
    if (role && !roles.emplace(*role, &array).second) {
      reject("{}: holds both '{}' and '{}'; keep one", set.name, roles[*role]->name, array.name);
    }
  }
  if (roles.empty()) {
    reject("{}: expected the arrays x and y, or x_train and y_train, or x0, x1, ...; it holds {}",
           set.name, list_arrays(set));
  }
  for (const StoredArray& array : set.arrays) {
    if (has_role(array.key)) continue;
    if (const std::optional<std::string> meant = meant_name(ascii_lower(array.key), roles)) {
      reject(
          "{}: holds '{}', which would go unused; rename it {}, or if it is something else, "
          "to something less like that",
          set.name, array.name, *meant);
    }
  }
  for (const auto& [role, array] : roles) {
    if (role.index > 0 && !roles.contains({role.part, role.kind, role.index - 1})) {
      reject("{}: holds '{}' but no {}{}; the numbers count from 0", set.name, array->name,
             role.kind == Kind::Target ? 'y' : 'x', role.index - 1);
    }
    if (!roles.contains({.part = role.part})) {
      reject("{}: holds the {} '{}' without their inputs; it holds {}", set.name,
             role.kind == Kind::Target ? "labels" : "weights", array->name, list_arrays(set));
    }
  }
  return roles;
}

struct PartPlan {
  SourceNames names;
  std::vector<const StoredArray*> arrays;
  size_t input_count = 0;
  bool weighted = false;  // Whether the last array holds weights.
};

std::map<Part, PartPlan> plan_parts(const ArraySet& set) {
  std::map<Part, PartPlan> plans;
  for (const auto& [role, array] : assign_roles(set)) {
    PartPlan& plan = plans[role.part];
    plan.names.name = set.name;
    plan.names.class_names = set.class_names;
    plan.names.field_names.push_back(array->name);
    plan.arrays.push_back(array);
    plan.input_count += role.kind == Kind::Input ? 1 : 0;
    plan.weighted = role.kind == Kind::Weight;
  }
  return plans;
}

}  // namespace

bool has_role(std::string_view key) { return role_of(ascii_lower(key)).has_value(); }

DatasetParts read_parts(const ArraySet& set, std::span<const Part> first_of) {
  std::map<Part, PartPlan> plans = plan_parts(set);
  if (!first_of.empty()) {
    const auto wanted =
        std::ranges::find_if(first_of, [&](Part part) { return plans.contains(part); });
    if (wanted == first_of.end()) return {};
    std::erase_if(plans, [&](const auto& entry) { return entry.first != *wanted; });
  }
  for (const auto& [part, plan] : plans) {
    std::vector<Shape> shapes;
    shapes.reserve(plan.arrays.size());
    for (const StoredArray* array : plan.arrays) shapes.push_back(array->shape());
    check_array_shapes(plan.names, shapes);
  }
  DatasetParts parts;
  for (const auto& [part, plan] : plans) {
    std::vector<RowStorePtr> arrays;
    arrays.reserve(plan.arrays.size());
    for (const StoredArray* array :
         std::span(plan.arrays).first(plan.arrays.size() - plan.weighted)) {
      arrays.push_back(array->open ? array->open() : tensor_store(array->read()));
    }
    const Dataset rows(store_source(plan.names, std::move(arrays), plan.input_count));
    part_of(parts, part) = plan.weighted ? rows.weighted(plan.arrays.back()->read()) : rows;
  }
  return parts;
}

}  // namespace tahr::data
