// Lists of tokens, the moves between them, and the fused ops that take one token at a time.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/tokens/rules.h"
#include "backend/cpu/tokens/token_list.h"
#include "backend/cpu/tokens/tokenwise.h"

namespace tahr::backend::cpu {

void lower_list_tokens(Lowering& lowering, const Node& node) {
  const TokenList list = TokenList::of(node.output());
  lowering.add({
      .name = fmt::format("list tokens, up to {} of {}", node.get<int64_t>(), list.steps),
      .inputs = {lowering.read(node.inputs[0])},
      .outputs = {lowering.write(node.output())},
      .run = [=](const Call& call) { list.write(call.in(0), call.rows, call.out(0)); },
      .cycles = 2.0 * list.max_rows * list.steps,
  });
}

void lower_move_tokens(Lowering& lowering, const Node& node) {
  constexpr int64_t kTaskFloats = 32768;
  constexpr std::array kNames = {"pack", "unpack", "repack"};
  const auto how = static_cast<TokenMove>(node.get<int64_t>());
  const Value x = node.inputs[0];
  const TokenList layout = TokenList::of(node.inputs[1]);
  const int64_t steps = layout.steps;
  const int64_t size = how == TokenMove::Unpack ? x.type().size() : node.types[0].size();
  const int64_t row_stride = x.batched() ? x.type().size() : 0;
  const int64_t step_stride = how == TokenMove::Pack && x.shape()[1] > 1 ? size : 0;
  const int64_t most = how == TokenMove::Unpack
                           ? layout.max_rows * steps
                           : layout.max_rows * node.inputs.back().node().get<int64_t>();
  const int64_t tasks = std::clamp<int64_t>(most * size / kTaskFloats, 1, 64);
  lowering.add({
      .name = fmt::format("{} tokens [{}]", kNames.at(node.get<int64_t>()), size),
      .inputs = {lowering.read(x), lowering.read(node.inputs[1]),
                 lowering.read(node.inputs.back())},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            const TokenList from = layout.at(call.in(1));
            const TokenList to = layout.at(call.in(2));
            const int64_t count = how == TokenMove::Unpack ? from.rows() * steps : to.count();
            for (int64_t i = count * call.task / tasks; i < count * (call.task + 1) / tasks; ++i) {
              const int64_t place = how == TokenMove::Unpack ? i : to.places()[i];
              const int64_t offset = how == TokenMove::Pack
                                         ? place / steps * row_stride + place % steps * step_stride
                                         : from.tokens()[place] * size;
              if (offset < 0) {
                std::fill_n(call.out(0) + i * size, size, 0.F);
              } else {
                std::memcpy(call.out(0) + i * size, call.in(0) + offset, size * sizeof(float));
              }
            }
          },
      .tasks = tasks,
      .cycles = 4 * pass_cycles(most * size),
  });
}

void lower_normalize(Lowering& lowering, const Node& node) {
  const Value x = node.inputs[0];
  const auto how = node.get<graph::Normalizing>();
  const int64_t length = x.shape().back();
  const int64_t runs = x.type().size() / length;
  const bool batched = x.batched();
  KernelCall kernel_call = {
      .name = fmt::format("{} [{}]", to_string(node.op), length),
      .kind = call_kind(x),
      .outputs = {lowering.write(node.output())},
      .cycles = 4 * pass_cycles(x.type().size()) + 40.0 * runs,
      .overwrites = {{0, 0}},
  };
  for (const Value input : node.inputs) kernel_call.inputs.push_back(lowering.read(input));
  if (node.op == Op::Normalize) {
    kernel_call.outputs.push_back(lowering.write(node.output(1)));
    kernel_call.run = [=](const Call& call) {
      normalize(how, call.in(0), runs * (batched ? call.rows : 1), length, call.out(0),
                call.out(1));
    };
  } else {
    kernel_call.run = [=](const Call& call) {
      normalize_backward(how.centred, call.in(0), call.in(1), call.in(2),
                         runs * (batched ? call.rows : 1), length, call.out(0));
    };
  }
  lowering.add(std::move(kernel_call));
}

void lower_gelu(Lowering& lowering, const Node& node) {
  const Value x = node.inputs.back();
  const int64_t size = x.type().size();
  const bool batched = x.batched();
  const bool approximate = node.get<int64_t>() != 0;
  const bool is_gradient = node.op == Op::GeluGrad;
  lowering.add({
      .name = fmt::format("{} [{}]", to_string(node.op), size),
      .kind = call_kind(x),
      .inputs = {lowering.read(x), is_gradient ? lowering.read(node.inputs[0]) : kNone},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            gelu(approximate, call.in(0), call.in(1), size * (batched ? call.rows : 1),
                 call.out(0));
          },
      .cycles = 10 * pass_cycles(size),
      .is_cheap = batched && !is_gradient,
      .overwrites = {{0, is_gradient ? 1 : 0}},
  });
}

}  // namespace tahr::backend::cpu
