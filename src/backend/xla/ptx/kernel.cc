#include "backend/xla/ptx/kernel.h"

#include <fmt/format.h>

#include "backend/xla/hlo/custom_call.h"

namespace tahr::backend::xla::ptx {

Register Kernel::new_register(Kind kind) {
  return fmt::format("%{}{}", static_cast<char>(kind), names_++);
}

std::string Kernel::label() {
  std::string name = fmt::format("place{}", names_++);
  body_ += name + ":\n";
  return name;
}

Register Kernel::shared_memory(int64_t bytes) {
  const std::string name = fmt::format("memory{}", names_++);
  append(".shared .align 16 .b8", fmt::format("{}[{}]", name, bytes));
  return compute("mov.u32", name);
}

Register Kernel::parameter(std::string_view side, size_t position) {
  const Register generic =
      compute<Kind::Pointer>("ld.param.u64", fmt::format("[{}{}]", side, position));
  return compute<Kind::Pointer>("cvta.to.global.u64", generic);
}

Register Kernel::input(hlo::Array array) {
  size_t position = 0;
  while (position < inputs_.size() && inputs_[position].id() != array.id()) ++position;
  if (position == inputs_.size()) inputs_.push_back(array);
  return parameter("input", position);
}

Register Kernel::output(const Shape& shape) {
  outputs_.push_back({.shape = shape});
  return parameter("output", outputs_.size() - 1);
}

Register Kernel::output_from(hlo::Array start) {
  aliases_.emplace_back(outputs_.size(), inputs_.size());
  inputs_.push_back(start);
  return output(start.shape());
}

// An old version and target, which every driver that runs the plug-in compiles for its own GPU.
std::string Kernel::print(int64_t threads) const {
  std::vector<std::string> parameters;
  parameters.reserve(inputs_.size() + outputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    parameters.push_back(fmt::format(".param .u64 input{}", i));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    parameters.push_back(fmt::format(".param .u64 output{}", i));
  }
  return fmt::format(
      ".version 7.0\n.target sm_60\n.address_size 64\n"
      ".visible .entry {0}({1})\n.maxntid {2}, 1, 1\n.minnctapersm 1\n{{\n"
      ".reg .b32 %w<{3}>;\n.reg .b64 %d<{3}>;\n.reg .pred %p<{3}>;\n{4}ret;\n}}\n",
      name_, fmt::join(parameters, ", "), threads, names_, body_);
}

hlo::Arrays Kernel::launch(int64_t blocks, int64_t threads) const {
  const std::string config = fmt::format(
      "{{name = {}, kernel_type = \"ptx\", kernel_data = {}, grid_x = {}, grid_y = 1, grid_z = 1, "
      "block_x = {}, block_y = 1, block_z = 1, shared_mem_bytes = 0}}",
      hlo::in_quotes(name_), hlo::in_quotes(print(threads)), blocks, threads);
  return emit(code_, hlo::CustomCall{.target = "__gpu$xla.gpu.ptx",
                                     .config = config,
                                     .operands = inputs_,
                                     .results = outputs_,
                                     .aliases = {aliases_.begin(), aliases_.end()}});
}

}  // namespace tahr::backend::xla::ptx
