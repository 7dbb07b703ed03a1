#include "nn/model/call_arguments.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "nn/layer_impl.h"
#include "nn/ops/constant.h"

namespace tahr::nn {
namespace {

/// The keywords of the inputs, in the order of their positions.
constexpr auto kInputKeywords =
    std::to_array<std::string_view>({"inputs", "sequences", "query", "value", "key"});

/// Puts the constants among the positional arguments, and by their keywords.
void add_constants(const Config& flags, graph::Graph& graph, Arguments& arguments) {
  for (const auto& [keyword, value] : flags.as_map()) {
    if (keyword == kOperandsFlag) {
      arguments.inputs = mix_constants(graph, value.as_list(), arguments.inputs);
      for (int64_t i = 0; i < std::ssize(value.as_list()); ++i) {
        if (!value.as_list()[i].is_null()) arguments.masks.emplace(arguments.masks.begin() + i);
      }
    } else if (is_array(value)) {
      arguments.tensors.emplace_back(keyword, graph.constant(read_constant(value)));
    } else {
      arguments.flags[keyword] = value;
    }
  }
}

}  // namespace

bool is_input_keyword(std::string_view keyword) {
  return std::ranges::count(kInputKeywords, keyword) > 0;
}

Arguments arguments_of(const Call& call, Results given) {
  if (given.values.empty()) reject("it has no input");
  given.masks.resize(given.values.size());
  const auto positional = std::ssize(given.values) - std::ssize(call.keywords);
  Arguments arguments = {{given.values.begin(), given.values.begin() + positional},
                         {given.masks.begin(), given.masks.begin() + positional}};
  if (!call.flags.is_null()) add_constants(call.flags, given.values[0].graph(), arguments);
  for (const std::string_view keyword : kInputKeywords) {
    for (size_t i = 0; i < call.keywords.size(); ++i) {
      if (call.keywords[i] != keyword) continue;
      arguments.inputs.push_back(given.values[positional + i]);
      arguments.masks.push_back(given.masks[positional + i]);
    }
  }
  for (size_t i = 0; i < call.keywords.size(); ++i) {
    if (!is_input_keyword(call.keywords[i]))
      arguments.tensors.emplace_back(call.keywords[i], given.values[positional + i]);
  }
  return arguments;
}

Values Arguments::all(std::string_view keyword) const {
  Values values;
  for (const auto& [key, value] : tensors) {
    if (key == keyword) values.push_back(value);
  }
  return values;
}

graph::Value Arguments::find(std::string_view keyword) const {
  const Values values = all(keyword);
  if (values.size() > 1) reject("its {} must be one tensor, got {}", keyword, values.size());
  return values.empty() ? graph::Value() : values[0];
}

bool Arguments::flag(std::string_view keyword) const {
  const Config* given = flags.find(keyword);
  return given != nullptr && given->as_bool();
}

}  // namespace tahr::nn
