#include "support/interpreter.h"

#include "core/fail.h"
#include "graph/fused/fused_ops.h"
#include "graph/loops.h"
#include "support/interpreter/reference.h"

namespace tahr::test {
namespace {

using graph::Axes;
using graph::Node;
using graph::Op;
using graph::Range;
using graph::Window;

Array to_array(const Tensor& tensor) {
  const Tensor doubles = tensor.cast(DType::Float64);
  Array array(tensor.shape());
  std::ranges::copy(doubles.values<double>(), array.values.begin());
  return array;
}

class Interpreter {
 public:
  Interpreter(const graph::Graph& graph, std::span<const Tensor> inputs,
              const VariableValues& variables)
      : graph_(graph), inputs_(inputs), variables_(variables), results_(graph.nodes().size()) {
    if (inputs.size() != graph.inputs().size()) {
      fail("the graph has {} inputs, got {}", graph.inputs().size(), inputs.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (graph.inputs()[i].batched()) rows_ = inputs[i].shape().at(0);
    }
  }

  Evaluation run() {
    const std::vector<bool> live = graph_.live_nodes();
    for (const Node& node : graph_.nodes()) {
      if (!live[node.id]) continue;
      results_[node.id] = evaluate(node);
      check_shapes(node);
    }
    Evaluation evaluation{.margin = margin_.least};
    for (const graph::Value value : graph_.outputs()) evaluation.outputs.push_back(tensor(value));
    for (const auto& update : graph_.updates()) evaluation.updates.push_back(tensor(update.value));
    return evaluation;
  }

 private:
  const Array& array(graph::Value value) const { return results_[value.node().id][value.output()]; }

  Tensor tensor(graph::Value value) const {
    const Tensor doubles = Tensor::of(array(value).shape, array(value).values);
    return value.type().dtype == DType::Int32 ? doubles.cast(DType::Int32) : doubles;
  }

  void check_shapes(const Node& node) const {
    const std::vector<Array>& results = results_[node.id];
    if (results.size() != node.types.size()) {
      fail("{} has {} types for {} results", to_string(node.op), node.types.size(), results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Shape stated = node.types[i].with_rows(rows_);
      if (results[i].shape != stated || results[i].size() != element_count(stated)) {
        fail("{} (node {}) computes {}, but its type is {}", to_string(node.op), node.id,
             to_string(results[i].shape), to_string(stated));
      }
    }
  }

  Array read(const graph::Variable& variable) const {
    const auto given = variables_.find(&variable);
    return to_array(given == variables_.end() ? variable.value() : given->second);
  }

  std::vector<Array> scan(const Node& node, const reference::Arrays& in) {
    const graph::Loop& loop = *node.get<graph::LoopPtr>();
    std::vector<Array> results;
    results.reserve(node.types.size());
    for (size_t i = 0; i < node.types.size(); ++i) {
      results.push_back(i < loop.carried ? *in[i] : Array(node.types[i].with_rows(rows_)));
    }
    for (int64_t count = 0; loop.turns > 0 ? count < loop.turns : results[0][0] != 0; ++count) {
      const int64_t turn = loop.reverse ? loop.turns - 1 - count : count;
      std::vector<Tensor> inputs;
      for (size_t i = 0; i < in.size(); ++i) {
        const graph::Type& type = loop.body.inputs()[i].type();
        Array input = i < loop.carried ? results[i] : *in[i];
        if (i >= loop.carried && i < loop.carried + loop.sliced) {
          input = reference::slice(input, {type.batched() ? 1 : 0, turn, turn + 1});
        }
        inputs.push_back(Tensor::of(type.with_rows(rows_), input.values));
      }
      Interpreter body(loop.body, inputs, variables_);
      body.rows_ = rows_;
      const Evaluation made = body.run();
      margin_.least = std::min(margin_.least, made.margin);
      for (size_t i = 0; i < results.size(); ++i) {
        const Array result = to_array(made.outputs[i]);
        const int64_t size = loop.body.outputs()[i].type().size();
        for (int64_t k = 0; k < result.size(); ++k) {
          results[i][i < loop.carried ? k : (k / size * loop.turns + turn) * size + k % size] =
              result[k];
        }
      }
    }
    return results;
  }

  std::vector<Array> evaluate(const Node& node) {
    namespace ref = reference;
    ref::Arrays in;
    for (const graph::Value input : node.inputs) in.push_back(&array(input));
    const bool of_integers = !in.empty() && node.inputs.back().type().dtype == DType::Int32;
    if (is_elementwise(node.op)) {
      return {of_integers ? ref::integer_elementwise(node.op, in)
                          : ref::elementwise(node.op, in, margin_)};
    }

    const Shape shape = node.types[0].with_rows(rows_);
    switch (node.op) {
      case Op::Input: return {to_array(inputs_[node.get<int64_t>()])};
      case Op::Variable: return {read(*node.get<graph::VariablePtr>())};
      case Op::Constant: return {to_array(node.get<graph::ConstantData>().tensor)};
      case Op::RowCount: return {to_array(Tensor::of<int64_t>({}, {rows_}))};

      case Op::AllReduce:
      case Op::Mark:
      case Op::StopGradient: return {*in[0]};
      case Op::Cast:
        return {node.types[0].dtype == DType::Int32 ? ref::truncate(*in[0], margin_) : *in[0]};
      case Op::Reshape: {
        Array reshaped = *in[0];
        reshaped.shape = shape;
        return {reshaped};
      }
      case Op::Broadcast: return {ref::broadcast(*in[0], shape)};
      case Op::Transpose: return {ref::transpose(*in[0], node.get<Axes>())};
      case Op::Concat: return {ref::concat(in, node.get<int64_t>())};
      case Op::Slice: return {ref::slice(*in[0], node.get<Range>())};
      case Op::Pad: return {ref::pad(*in[0], node.get<Range>(), shape)};
      case Op::Reverse: return {ref::reverse(*in[0], node.get<int64_t>())};

      case Op::Sum: {
        const Array total = ref::sum(*in[0], node.get<Axes>());
        return {of_integers ? ref::wrap_around(total) : total};
      }
      case Op::Max: return {ref::max(*in[0], node.get<Axes>(), margin_)};
      case Op::Moments: return ref::moments(*in[0]);
      case Op::ArgMax: return {ref::argmax(*in[0], margin_)};
      case Op::TopK: return {ref::top_k(*in[0], node.get<int64_t>(), margin_)};
      case Op::Softmax: return {ref::softmax(*in[0])};
      case Op::LogSoftmax: return {ref::log_softmax(*in[0])};

      case Op::OneHot: return {ref::one_hot(*in[0], shape.back())};
      case Op::Gather: return {ref::gather(*in[0], *in[1])};
      case Op::ScatterAdd: return {ref::scatter_add(*in[0], *in[1], shape)};
      case Op::TakeAlong: return {ref::take_along(*in[0], *in[1])};
      case Op::TakeAlongGrad: return {ref::take_along_grad(*in[0], *in[1], shape)};
      case Op::RandomUniform: return {ref::random_uniform(*in[0], node.get<int64_t>(), shape)};

      case Op::MatMul: return {ref::matmul(*in[0], *in[1])};
      case Op::MatMulInputGrad: return {ref::matmul(*in[0], ref::transpose(*in[1], {1, 0}))};
      case Op::MatMulWeightGrad: return {ref::matmul_weight_grad(*in[0], *in[1])};
      case Op::BatchMatMul:
        return {ref::batch_matmul(*in[0], *in[1], node.get<graph::Transposes>())};
      case Op::Conv: return {ref::conv(*in[0], *in[1], node.get<Window>())};
      case Op::ConvInputGrad:
        return {ref::conv_input_grad(*in[0], *in[1], node.get<Window>(), shape)};
      case Op::ConvFilterGrad:
        return {ref::conv_filter_grad(*in[0], *in[1], node.get<Window>(), shape)};
      case Op::MaxPool: return ref::max_pool(*in[0], node.get<Window>(), margin_);
      case Op::MaxPoolGrad: return {ref::max_pool_grad(*in[0], *in[1], node.get<Window>(), shape)};
      case Op::Resize:
      case Op::ResizeGrad:
        return {ref::resize(*in[0], node.get<graph::Resampling>(), shape, node.op != Op::Resize)};
      case Op::Warp:
      case Op::WarpGrad:
        return {ref::warp(*in[0], *in[1], node.get<graph::Warping>(), node.op != Op::Warp)};
      case Op::Scan: return scan(node, in);
      case Op::Recurrent: return ref::recurrent(in, node.get<graph::Recurrence>(), margin_);
      case Op::RecurrentGrad:
        return ref::recurrent_grad(in, node.get<graph::RecurrenceGrad>(), margin_);
      default: fail("the interpreter has no rule for {}", to_string(node.op));
    }
  }

  const graph::Graph& graph_;
  std::span<const Tensor> inputs_;
  const VariableValues& variables_;
  std::vector<std::vector<Array>> results_;  // By node id.
  int64_t rows_ = 1;
  Margin margin_;
};

}  // namespace

Evaluation interpret(const graph::Graph& graph, std::span<const Tensor> inputs,
                     const VariableValues& variables) {
  return Interpreter(decomposed(graph), inputs, variables).run();
}

}  // namespace tahr::test
