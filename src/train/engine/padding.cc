#include "train/engine/padding.h"

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "data/loading/loader.h"
#include "graph/extract.h"
#include "graph/ops.h"

namespace tahr::train {
namespace {

using graph::Node;
using graph::Op;
using graph::Value;

bool keeps_elements(const Node& node) { return node.op == Op::Cast || node.op == Op::Reshape; }

// The Selects that pass `input` on. None if the step also reads it in any other way, except to
// compare it with the value that marks padding.
std::vector<Value> gates_of(Value input, const std::vector<bool>& live) {
  std::set<Value> views = {input};
  const auto is_view = [&](Value value) { return views.contains(value); };
  std::vector<Value> gates;
  std::vector<Value> conditions;
  std::vector<int> comparisons;
  for (const Node& node : input.graph().nodes()) {
    if (!live[node.id] || std::ranges::none_of(node.inputs, is_view)) continue;
    if (keeps_elements(node)) {
      views.insert(node.output());
    } else if (node.op == Op::Equal) {
      comparisons.push_back(node.id);
    } else if (node.op == Op::Select && !is_view(node.inputs[0]) && !is_view(node.inputs[2]) &&
               node.types[0].shape == node.inputs[1].shape()) {
      gates.push_back(node.output());
      conditions.push_back(node.inputs[0]);
    } else {
      return {};
    }
  }
  const std::vector<bool> makes_mask = graph::ancestors(input.graph(), conditions);
  if (!std::ranges::all_of(comparisons, [&](int id) { return makes_mask[id]; })) return {};
  return gates;
}

// One field's masks, for a run of rows at a time.
class FieldMasks {
 public:
  FieldMasks(const graph::Graph& step, const std::vector<Value>& gates) {
    std::vector<Value> conditions;
    conditions.reserve(gates.size());
    for (const Value gate : gates) conditions.push_back(gate.input(0));
    graph::Graph spread = graph::extract(step, conditions);
    Value is_read = spread.scalar(0);
    for (size_t i = 0; i < gates.size(); ++i) {
      const Value open = broadcast(spread.outputs()[i], gates[i].shape());
      is_read = select(reshape(open, {graph::kBatch, gates[i].type().size()}), 1.0, is_read);
    }
    graph_ = graph::extract(spread, {is_read});
  }

  std::span<const float> of_row(const Dataset& rows, const data::Layout& layout, int64_t row) {
    if (!program_) {
      constexpr int64_t kValuesAtOnce = int64_t{1} << 16;
      int64_t values = 1;
      for (const Value input : graph_.inputs()) values += input.type().size();
      loader_.emplace(rows, layout, data::LoaderOptions{.batch_size = kValuesAtOnce / values + 1});
      backend_ = backend::make_cpu_backend(1);
      program_ = backend_->compile(graph_, loader_->max_rows());
    }
    if (row < first_ || row >= end_) {
      first_ = row;
      end_ = std::min(row + loader_->max_rows(), rows.size());
      loader_->request(0, first_, end_);
      const data::Batch& batch = *loader_->next();
      std::vector<Tensor> arguments = batch.inputs;
      arguments.insert(arguments.end(), batch.targets.begin(), batch.targets.end());
      arguments.resize(graph_.inputs().size(), batch.keys);
      masks_ = program_->run(arguments)[0].values<float>();
    }
    const int64_t width = graph_.outputs()[0].type().size();
    return masks_.subspan((row - first_) * width, width);
  }

 private:
  graph::Graph graph_;
  std::optional<data::Loader> loader_;
  std::unique_ptr<backend::Backend> backend_;
  std::unique_ptr<backend::Program> program_;
  int64_t first_ = 0;
  int64_t end_ = 0;
  std::span<const float> masks_;
};

}  // namespace

data::IsPadding find_padding(const graph::Graph& step, const Dataset& rows,
                             const data::Layout& layout) {
  const std::vector<bool> live = step.live_nodes();
  std::map<size_t, std::shared_ptr<FieldMasks>> fields;
  for (size_t i = 0; i < layout.inputs.size() + layout.targets.size(); ++i) {
    const std::vector<Value> gates = gates_of(step.inputs()[i], live);
    if (!gates.empty()) fields[i] = std::make_shared<FieldMasks>(step, gates);
  }
  if (fields.empty()) return {};
  return [fields = std::move(fields), rows, layout](size_t field, int64_t row, int64_t element) {
    const auto found = fields.find(field);
    return found != fields.end() && found->second->of_row(rows, layout, row)[element] == 0;
  };
}

}  // namespace tahr::train
