#include "support/cases.h"

#include <cstdlib>
#include <numeric>

#include "graph/gradients/gradient.h"
#include "graph/rewrites/rewrite.h"

namespace tahr::test {
namespace {

using graph::Graph;
using graph::Value;

/// Training takes means, so that one learning rate suits every size.
Value squared_error(Builder& builder, const Values& results, bool mean) {
  Value loss;
  for (const Value result : results) {
    if (result.type().dtype != DType::Float32) continue;
    Value term = sum(square(result - builder.data(result.shape())));
    if (mean) term = term / static_cast<double>(result.type().size());
    if (mean && result.batched()) term = term / builder.graph().row_count();
    loss = loss ? loss + term : term;
  }
  return loss;
}

void rewrite_in_place(Built& built, std::vector<Graph::Update>& updates, int64_t rows) {
  std::vector<Value*> places;
  places.reserve(built.results.size() + updates.size() + 1);
  for (Value& result : built.results) places.push_back(&result);
  for (Graph::Update& update : updates) places.push_back(&update.value);
  if (built.loss) places.push_back(&built.loss);
  Values values;
  values.reserve(places.size());
  for (const Value* place : places) values.push_back(*place);
  values = graph::rewrite(values, rows);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
}

void descend(Builder& builder, Value loss, bool momentum) {
  Values trained;
  for (const Value source : builder.sources()) {
    if (source.op() == graph::Op::Variable) trained.push_back(source);
  }
  const Values gradients = graph::gradients(loss, trained);
  const Value rate = builder.state({}, uniform(0.01, 0.02));
  const auto assign = [&](Value variable, Value value) {
    builder.graph().update(variable.node().get<graph::VariablePtr>(), value);
  };
  for (size_t i = 0; i < trained.size(); ++i) {
    if (!gradients[i]) continue;
    Value step = gradients[i];
    if (momentum) {
      const Value slot = builder.state(step.shape(), normal(0.01));
      step = 0.5 * slot + step;
      assign(slot, step);
    }
    assign(trained[i], trained[i] - rate * step);
  }
}

}  // namespace

std::vector<Case> all_cases() {
  std::vector<Case> cases = op_cases();
  for (Case& spatial : spatial_cases()) cases.push_back(std::move(spatial));
  for (Case& model : model_cases()) cases.push_back(std::move(model));
  for (Case& sequence : sequence_cases()) cases.push_back(std::move(sequence));
  for (Case& part : transformer_cases()) cases.push_back(std::move(part));
  for (Case& step : training_step_cases()) cases.push_back(std::move(step));
  return cases;
}

std::vector<uint64_t> seeds(uint64_t first, uint64_t count) {
  if (const char* only = std::getenv("TAHR_TEST_SEED")) return {std::stoull(only)};
  if (const char* effort = std::getenv("TAHR_TEST_EFFORT")) count *= std::stoull(effort);
  std::vector<uint64_t> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

std::string_view to_string(Use use) {
  switch (use) {
    case Use::Forward: return "forward";
    case Use::Gradients: return "gradients";
    case Use::Sgd: return "SGD";
    case Use::Momentum: break;
  }
  return "momentum";
}

Built build(Builder& builder, const Case& test_case, Use use, int64_t rewrite_rows) {
  // So that cases do not all get the same shapes from the same seeds.
  for (const char letter : test_case.name) {
    builder.random() = RandomStream(derive_key(builder.random().bits(), letter));
  }
  Graph& graph = builder.graph();
  Built built{.results = test_case.forward(builder)};
  if (use != Use::Forward)
    built.loss = squared_error(builder, built.results, use != Use::Gradients);
  std::vector<Graph::Update> updates = builder.updates();
  if (rewrite_rows > 0) rewrite_in_place(built, updates, rewrite_rows);

  for (const Graph::Update& update : updates) graph.update(update.variable, update.value);
  if (use != Use::Sgd || !built.loss) {
    for (const Value result : built.results) graph.add_output(result);
  }
  if (!built.loss) return built;
  if (use == Use::Gradients) {
    built.gradients = graph::gradients(built.loss, builder.sources());
    for (const Value gradient : built.gradients) {
      if (gradient) graph.add_output(gradient);
    }
  } else {
    graph.add_output(built.loss);
    descend(builder, built.loss, use == Use::Momentum);
  }
  return built;
}

}  // namespace tahr::test
