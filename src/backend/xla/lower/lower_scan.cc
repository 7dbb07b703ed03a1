#include <algorithm>

#include "backend/xla/lower/rules.h"
#include "graph/loops.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::Op;
using graph::Value;

Arrays lower_body(const Site& site, const graph::Graph& body, const Arrays& inputs) {
  Replica replica(site.replica.rows(), site.target.max_rows);
  for (const graph::Node& node : body.nodes()) {
    // As outside a loop, a weight gradient's later factor gets zeros in the spare rows.
    if (node.op == Op::MatMulWeightGrad || node.op == Op::ConvFilterGrad) {
      const Value gradient = std::max(node.inputs[0], node.inputs[1]);
      if (gradient.batched()) replica[gradient] = replica.real_rows(replica[gradient]);
    }
    Arrays arrays;
    if (node.op == Op::Input) {
      arrays = {inputs[node.get<int64_t>()]};
    } else if (node.op == Op::Constant) {
      arrays = {constant(replica.code(), node.get<graph::ConstantData>().tensor)};
    } else {
      arrays = lower_op({node, replica, site.arithmetic, site.target});
    }
    for (int i = 0; i < std::ssize(arrays); ++i) replica[node.output(i)] = arrays[i];
  }
  Arrays results;
  for (const Value output : body.outputs()) results.push_back(replica[output]);
  return results;
}

// x with an axis for the rows, as read_step() and write_step() want it.
Array with_rows(Array x, bool batched) {
  Shape shape = x.shape();
  if (!batched) shape.insert(shape.begin(), 1);
  return reshape(x, shape);
}

}  // namespace

Arrays lower_scan(const Site& site) {
  const graph::Node& node = site.node;
  const graph::Loop& loop = *node.get<graph::LoopPtr>();
  Code& code = site.replica.code();
  Arrays state;
  for (int i = 0; i < std::ssize(node.types); ++i) {
    const Value result = node.output(i);
    const Type type = {element_of(result.type().dtype), site.replica.shape_of(result)};
    state.push_back(i < loop.carried ? site.input(i)
                                     : with_rows(filled(code, type, 0), result.batched()));
  }
  const auto take_turn = [&](Array count, const Arrays& now) {
    const Array turn = loop.reverse ? static_cast<double>(loop.turns - 1) - count : count;
    Arrays inputs;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      Array input = i < loop.carried ? now[i] : site.input(i);
      if (i >= loop.carried && i < loop.carried + loop.sliced) {
        input = reshape(read_step(with_rows(input, node.inputs[i].batched()), turn),
                        site.replica.shape_of(loop.body.inputs()[i]));
      }
      inputs.push_back(input);
    }
    Arrays next = lower_body(site, loop.body, inputs);
    for (size_t i = loop.carried; i < next.size(); ++i) {
      next[i] = write_step(now[i], turn, next[i]);
    }
    return next;
  };
  if (loop.turns > 0) {
    state = repeat(loop.turns, state, take_turn);
  } else {
    std::vector<Type> types;
    for (const Array array : state) types.push_back(array.type());
    const auto goes_on = [](const Arrays& now) { return Arrays{compare(now[0], "NE", 0)}; };
    const auto body = [&](const Arrays& now) { return take_turn({}, now); };
    state = code.emit("stablehlo.while", state, types, {}, {{types, goes_on}, {types, body}});
  }
  for (int i = 0; i < std::ssize(state); ++i) {
    state[i] = reshape(state[i], site.replica.shape_of(node.output(i)));
  }
  return state;
}

}  // namespace tahr::backend::xla
