#include <fmt/core.h>

#include <memory>

#include "backend/cpu/kernels/resample.h"
#include "backend/cpu/lower/rules.h"
#include "core/fail.h"
#include "graph/image_ops.h"

namespace tahr::backend::cpu {

void lower_resize(Lowering& lowering, const Node& node) {
  const auto& resampling = node.get<graph::Resampling>();
  const Shape& shape = node.inputs[0].shape();
  const int64_t from = shape[resampling.axis];
  const int64_t to = node.types[0].shape[resampling.axis];
  if (std::max(from, to) > (1 << 24)) {
    reject("resizing an axis from {} to {} is past the limit of 2^24", from, to);
  }
  const auto blend = std::make_shared<const Blend>(node.op == Op::Resize
                                                       ? Blend(resampling, from, to)
                                                       : Blend(resampling, to, from).transposed());
  const int64_t inner = element_count({shape.begin() + resampling.axis + 1, shape.end()});
  const int64_t outer = node.inputs[0].type().size() / (from * inner);
  lowering.add({
      .name = fmt::format("{} {} to {} [{}]", to_string(node.op), from, to, outer * inner),
      .kind = KernelCall::Kind::Tile,
      .inputs = {lowering.read(node.inputs[0])},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) { blend->run(call.in(0), call.rows * outer, inner, call.out(0)); },
      .cycles = 0.5 * static_cast<double>(outer * blend->terms() * (16 + inner)),
  });
}

void lower_warp(Lowering& lowering, const Node& node) {
  const Shape& shape = node.types[0].shape;
  const ImageWarp warp = {node.get<graph::Warping>(), shape[1], shape[2], shape[3]};
  const int64_t size = node.types[0].size();
  const auto kernel = node.op == Op::Warp ? &ImageWarp::forward : &ImageWarp::backward;
  lowering.add({
      .name = fmt::format("{} [{}x{}x{}]", to_string(node.op), shape[1], shape[2], shape[3]),
      .kind = KernelCall::Kind::Tile,
      .inputs = {lowering.read(node.inputs[0]), lowering.read(node.inputs[1])},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            for (int64_t row = 0; row < call.rows; ++row) {
              (warp.*kernel)(call.in(0) + row * size, call.in(1) + row * graph::kMotionSize,
                             call.out(0) + row * size);
            }
          },
      .cycles = static_cast<double>(shape[1] * shape[2] * 40 + 6 * size),
  });
}

}  // namespace tahr::backend::cpu
