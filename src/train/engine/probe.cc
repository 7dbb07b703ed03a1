#include "train/engine/probe.h"

#include <algorithm>
#include <numeric>

#include "data/loading/loader.h"
#include "data/sources/source.h"
#include "graph/extract.h"

namespace tahr::train {

Probe::Probe(const nn::Tape& tape, const nn::Tape::Ids& values, int64_t max_rows)
    : input_types_(tape.inputs()), backend_(backend::make_cpu_backend(1)) {
  std::vector<graph::Value> outputs;
  outputs.reserve(values.size());
  for (const nn::Tape::Id id : values) outputs.push_back(tape.value(id));
  program_ = backend_->compile(graph::extract(outputs.at(0).graph(), outputs), max_rows);
}

const std::vector<Tensor>& Probe::run(const Dataset& rows, int64_t begin, int64_t end) {
  const data::Schema& schema = rows.source().schema();
  data::Layout layout;
  for (size_t i = 0; i < std::min(input_types_.size(), schema.weight_field()); ++i) {
    const auto& [dtype, shape] = input_types_[i];
    (i < schema.input_count ? layout.inputs : layout.targets)
        .push_back({.shape = {shape.begin() + 1, shape.end()}, .dtype = dtype});
  }
  data::Loader loader(rows, data::conform(rows, std::move(layout)), {.batch_size = end - begin});
  loader.request(0, begin, end);
  const data::Batch& batch = *loader.next();
  Tensor places(DType::Int32, {batch.keys.shape()[0]});
  std::iota(places.values<int32_t>().begin(), places.values<int32_t>().end(), 0);
  std::vector<Tensor> arguments = {batch.keys, places};
  arguments.insert(arguments.end(), batch.inputs.begin(), batch.inputs.end());
  arguments.insert(arguments.end(), batch.targets.begin(), batch.targets.end());
  arguments.resize(2 + input_types_.size());
  return program_->run(arguments);
}

bool follows_from_row(const nn::Tape& tape, nn::Tape::Id value) {
  using graph::Op;
  const graph::Graph& graph = tape.value(value).graph();
  const std::vector<bool> needed = graph::ancestors(graph, {tape.value(value)});
  return std::ranges::none_of(graph.nodes(), [&](const graph::Node& node) {
    const bool pools_rows =
        !node.output().batched() && std::ranges::any_of(node.inputs, &graph::Value::batched);
    return needed[node.id] &&
           (node.op == Op::Variable || node.op == Op::RandomUniform || node.op == Op::RowCount ||
            node.output() == graph.inputs()[1] || pools_rows);
  });
}

}  // namespace tahr::train
