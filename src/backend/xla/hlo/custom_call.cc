#include "backend/xla/hlo/custom_call.h"

#include <fmt/format.h>

#include <algorithm>

namespace tahr::backend::xla::hlo {
namespace {

std::string layout(const Axes& minor_to_major) {
  return fmt::format("dense<[{}]> : tensor<{}xindex>", fmt::join(minor_to_major, ", "),
                     minor_to_major.size());
}

std::string row_major(const Type& type) {
  Axes axes = axes_from(0, std::ssize(type.shape));
  std::ranges::reverse(axes);
  return layout(axes);
}

}  // namespace

Arrays emit(Code& code, const CustomCall& call) {
  std::vector<std::string> operands;
  std::vector<std::string> results;
  std::vector<std::string> aliases;
  for (const Array operand : call.operands) operands.push_back(row_major(operand.type()));
  std::ranges::transform(call.results, std::back_inserter(results), row_major);
  for (const auto& [result, axes] : call.layouts) results[result] = layout(axes);
  aliases.reserve(call.aliases.size());
  for (const auto& [result, operand] : call.aliases) {
    aliases.push_back(
        fmt::format("#stablehlo.output_operand_alias<output_tuple_indices = [{}], "
                    "operand_index = {}, operand_tuple_indices = []>",
                    results.size() > 1 ? std::to_string(result) : "", operand));
  }
  return code.emit(
      "stablehlo.custom_call", call.operands, call.results,
      fmt::format("call_target_name = \"{}\", backend_config = {}, operand_layouts = [{}], "
                  "result_layouts = [{}], output_operand_aliases = [{}]",
                  call.target, in_quotes(call.config), fmt::join(operands, ", "),
                  fmt::join(results, ", "), fmt::join(aliases, ", ")));
}

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

}  // namespace tahr::backend::xla::hlo
