#include "backend/xla/hlo/code.h"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace tahr::backend::xla::hlo {
namespace {

template <typename Item, typename Print>
std::string join(const std::vector<Item>& items, const Print& print) {
  std::string text;
  for (const Item& item : items) text.append(text.empty() ? "" : ", ").append(print(item));
  return text;
}

std::string types_of(const Arrays& arrays) {
  return join(arrays, [](Array array) { return to_string(array.type()); });
}

}  // namespace

std::string to_string(const Type& type) {
  constexpr std::array kNames = {"i1", "i32", "ui32", "bf16", "f32", "ui8"};
  std::string text = "tensor<";
  for (const int64_t length : type.shape) text += fmt::format("{}x", length);
  return text + kNames[static_cast<int>(type.element)] + ">";
}

std::string name_of(Array array) { return fmt::format("%{}", array.id()); }

std::string declaration_of(Array array) { return name_of(array) + ": " + to_string(array.type()); }

std::string return_line(std::string_view op, const Arrays& arrays) {
  return fmt::format("\"{}\"({}) : ({}) -> ()\n", op, join(arrays, name_of), types_of(arrays));
}

Array Code::parameter(const Type& type) {
  types_.push_back(type);
  return {this, array_count() - 1};
}

void Code::note_uses(const Arrays& arrays) {
  for (const Array array : arrays) {
    if (array.id() < first_inner_) uses_.push_back(array);
  }
}

std::string Code::print(const Region& region) {
  Arrays parameters;
  for (const Type& type : region.parameters) parameters.push_back(parameter(type));
  open_regions_.push_back(fmt::format("{{\n^bb0({}):\n", join(parameters, declaration_of)));
  const Arrays results = region.body(parameters);
  note_uses(results);
  std::string text = open_regions_.back() + return_line("stablehlo.return", results) + "}";
  open_regions_.pop_back();
  return text;
}

Arrays Code::emit(std::string_view op, const Arrays& operands, const std::vector<Type>& types,
                  std::string_view attributes, const std::vector<Region>& regions) {
  const bool is_outermost = open_regions_.empty();
  if (is_outermost) {
    first_inner_ = array_count();
    uses_.clear();
  }
  note_uses(operands);
  std::string text = fmt::format("\"{}\"({})", op, join(operands, name_of));
  if (!regions.empty()) {
    text += " (" + join(regions, [&](const Region& region) { return print(region); }) + ")";
  }
  if (!attributes.empty()) text += fmt::format(" {{{}}}", attributes);
  text += fmt::format(" : ({}) -> ({})\n", types_of(operands),
                      join(types, [](const Type& type) { return to_string(type); }));
  if (const auto twin = made_.find(text); is_outermost && twin != made_.end()) return twin->second;

  Arrays results;
  for (const Type& type : types) results.push_back(parameter(type));
  std::string line = join(results, name_of) + " = " + text;
  if (is_outermost) {
    instructions_.push_back({std::move(line), uses_, results});
    made_.emplace(std::move(text), results);
  } else {
    open_regions_.back() += line;
  }
  return results;
}

}  // namespace tahr::backend::xla::hlo
