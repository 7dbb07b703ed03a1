#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backend/cpu/kernels/strided_copy.h"
#include "backend/cpu/lower/rules.h"

namespace tahr::backend::cpu {
namespace {

// A part of the result, for one row if it is a batch, and where it comes from.
struct Piece {
  Value source;
  std::vector<StridedCopy::Axis> axes;
  int64_t from = 0;
  int64_t to = 0;
};

Shape strides_of(const graph::Type& type) {
  Shape strides = type.with_rows(1);
  int64_t stride = 1;
  for (auto axis = strides.rbegin(); axis != strides.rend(); ++axis) {
    stride *= std::exchange(*axis, stride);
  }
  return strides;
}

// The block `like`, at the start of both the source and the result.
Piece aligned_piece(Value source, const graph::Type& result, const graph::Type& like) {
  Piece piece = {source};
  const Shape lengths = like.with_rows(1);
  const Shape from = strides_of(source.type());
  const Shape to = strides_of(result);
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    piece.axes.push_back({lengths[axis], from[axis], to[axis]});
  }
  return piece;
}

std::vector<Piece> pieces_of(const Node& node) {
  const graph::Type& result = node.types[0];
  const Value x = node.inputs[0];
  if (node.op == Op::Concat) {
    std::vector<Piece> pieces;
    int64_t done = 0;
    for (const Value part : node.inputs) {
      pieces.push_back(aligned_piece(part, result, part.type()));
      const StridedCopy::Axis joined = pieces.back().axes[node.get<int64_t>()];
      pieces.back().to = std::exchange(done, done + joined.length * joined.to);
    }
    return pieces;
  }
  Piece piece = aligned_piece(x, result, node.op == Op::Pad ? x.type() : result);
  if (node.op == Op::Transpose) {
    const Shape from = strides_of(x.type());
    for (int axis = 0; axis < x.rank(); ++axis) {
      piece.axes[axis].from = from[node.get<graph::Axes>()[axis]];
    }
  } else if (node.op == Op::Reverse) {
    StridedCopy::Axis& axis = piece.axes[node.get<int64_t>()];
    piece.from = (axis.length - 1) * axis.from;
    axis.from = -axis.from;
  } else {
    const auto& range = node.get<graph::Range>();
    if (node.op == Op::Slice) piece.from = range.begin * piece.axes[range.axis].from;
    if (node.op == Op::Pad) piece.to = range.begin * piece.axes[range.axis].to;
  }
  return {piece};
}

// How many lines a row can be copied in, one by one: those of an image whose channels are cut or
// joined. Short lines are not worth it.
int64_t lines_of(const Node& node) {
  constexpr int64_t kLeastLineFloats = 256;
  const graph::Type& result = node.types[0];
  if (node.op == Op::Transpose || node.op == Op::Reverse || !result.batched()) return 1;
  const int64_t axis = node.op == Op::Concat ? node.get<int64_t>() : node.get<graph::Range>().axis;
  return axis > 1 && result.size() >= kLeastLineFloats * result.shape[1] ? result.shape[1] : 1;
}

void add_copies(Lowering& lowering, Op op, std::vector<Piece> pieces, const graph::Type& result,
                BufferId to, int64_t lines = 1) {
  struct Copy {
    StridedCopy strided;
    int64_t from, to, source_line;
  };
  const int64_t size = result.size();
  const bool batched = result.batched();
  KernelCall kernel_call = {
      .name = fmt::format("{} [{}]", to_string(op), size),
      .kind = batched ? KernelCall::Kind::Tile : KernelCall::Kind::Whole,
      .outputs = {to},
      .cycles = static_cast<double>(size),
      .steps = {lines},
  };
  std::vector<Copy> copies;
  for (Piece& piece : pieces) {
    if (lines > 1) piece.axes[1].length = 1;
    kernel_call.inputs.push_back(lowering.read(piece.source));
    copies.push_back({StridedCopy(piece.axes), piece.from, piece.to,
                      piece.source.batched() ? piece.source.type().size() / lines : 0});
  }
  kernel_call.run = [=](const Call& call) {
    for (int64_t line = call.begin; line < (batched ? call.end : 1); ++line) {
      float* out = call.out(0) + line * (size / lines);
      if (op == Op::Pad) std::fill_n(out, size / lines, 0.F);
      for (int i = 0; i < copies.size(); ++i) {
        const Copy& copy = copies[i];
        copy.strided.run(call.in(i) + line * copy.source_line + copy.from, out + copy.to);
      }
    }
  };
  lowering.add(std::move(kernel_call));
}

}  // namespace

void lower_broadcast(Lowering& lowering, Value value, const graph::Type& type, BufferId to) {
  const Shape lengths = type.with_rows(1);
  const Shape own_lengths = value.type().with_rows(1);
  const Shape from = strides_of(value.type());
  const Shape strides = strides_of(type);
  Piece piece = {value};
  for (int axis = 0; axis < lengths.size(); ++axis) {
    const int own = axis - (static_cast<int>(lengths.size()) - value.rank());
    const bool repeats = own < 0 || own_lengths[own] == 1;
    piece.axes.push_back({lengths[axis], repeats ? 0 : from[own], strides[axis]});
  }
  add_copies(lowering, Op::Broadcast, {piece}, type, to);
}

void lower_move(Lowering& lowering, const Node& node) {
  add_copies(lowering, node.op, pieces_of(node), node.types[0], lowering.write(node.output()),
             lines_of(node));
}

}  // namespace tahr::backend::cpu
