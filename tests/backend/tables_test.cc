// Large tables, whose gradients stay sparse.

#include <gtest/gtest.h>

#include "backend/against_interpreter.h"
#include "core/switches.h"
#include "graph/all_reduce.h"
#include "graph/gradients/gradient.h"

namespace tahr::test {
namespace {

using namespace graph;

enum class Rule { Sgd, Adagrad, Momentum, Decay, SquaresApart };

struct Step {
  Rule rule = Rule::Adagrad;
  bool is_tied = false;
};

// Some rows are looked up many times, and some indices are outside the table.
Value look_up(Builder& b, Value table) {
  const int64_t rows = table.shape()[0];
  const Shape shape = b.choose<Shape>({{kBatch}, {kBatch, b.pick(1, 9)}, {b.pick(1, 20)}});
  const int64_t low = b.choose<int64_t>({-2, rows - 9});
  return gather(table, b.indices(shape, low, b.coin() ? low + 10 : rows + 1));
}

Value clipped(Builder& b, Value gradient) {
  switch (b.pick(0, 2)) {
    case 0: return clip(gradient, -0.25, 0.25);
    case 1: return gradient * (0.5 / maximum(sqrt(sum(square(gradient))), 0.5));
    default: return gradient;
  }
}

Values table_step(Builder& b, const Step& step) {
  const int64_t width = b.choose<int64_t>({1, 3, 16, 33, 200});
  const int64_t rows = std::max<int64_t>(4100 / width, 400) + b.pick(0, 3000 / width);
  const Value table = b.variable({rows, width});
  Value loss = b.graph().scalar(0);
  for (int64_t uses = b.pick(1, 3); uses > 0; --uses) {
    const Value found = look_up(b, table);
    loss = loss + sum(square(found - b.data(found.shape())));
  }
  if (step.is_tied) {
    loss = loss + (b.coin() ? sum(square(table)) * 0.01
                            : sum(tanh(matmul(b.data({kBatch, rows}, normal(0.02)), table))));
  }
  Value gradient = gradients(loss, {table})[0];
  if (step.rule == Rule::SquaresApart) {
    const Value found = look_up(b, table);
    gradient = b.graph()
                   .add(Op::ScatterAdd, {concat({found, square(found)}, -1), found.input(1)}, {},
                        {DType::Float32, {rows, 2 * width}})
                   .output();
  }
  if (b.coin()) gradient = all_reduce(gradient, PayloadKind::TableGradient);
  Value squares;
  if (step.rule == Rule::SquaresApart) {
    squares = slice(gradient, 1, width, 2 * width);
    gradient = slice(gradient, 1, 0, width);
  }
  gradient = clipped(b, gradient);
  if (!squares) squares = square(gradient);
  const Value rate = b.state({}, uniform(0.01, 0.02));
  if (step.rule == Rule::Adagrad || step.rule == Rule::SquaresApart) {
    const Value slot = b.state(table.shape(), uniform(0.1, 1));
    b.update(slot, slot + squares);
    gradient = gradient / sqrt(slot + squares);
  } else if (step.rule == Rule::Momentum) {
    const Value slot = b.state(table.shape());
    gradient = slot * 0.9 + gradient;
    b.update(slot, gradient);
  }
  b.update(table, (step.rule == Rule::Decay ? table * 0.99 : table) - gradient * rate);
  return {loss};
}

void check(const Step& step, const std::string& kernel, uint64_t count) {
  const Case test_case = {"table", [&](Builder& b) { return table_step(b, step); }, Gradient::None};
  for (const uint64_t seed : seeds(100 * static_cast<int>(step.rule), count)) {
    const Trial trial = {.seed = seed,
                         .use = Use::Forward,
                         .rows = std::vector<int64_t>{1, 7, 40}[seed % 3],
                         .rewrite = false,
                         .kernel = kernel};
    if (!testing::Test::HasFailure()) expect_matches_interpreter(test_case, trial);
    if (!testing::Test::HasFailure()) expect_same_bits_on_any_threads(test_case, trial);
  }
}

TEST(Tables, RowsThatWouldNotMoveAreNotVisited) {
  check({Rule::Sgd}, "Sub, in the rows used", 16);
  check({Rule::Adagrad}, "Sub, in the rows used", 24);
  check({Rule::SquaresApart}, "Sub, in the rows used", 8);
}

TEST(Tables, OtherRulesTakeOnePass) {
  check({Rule::Momentum}, "sparse rows [", 12);
  check({Rule::Decay}, "sparse rows [", 6);
}

TEST(Tables, ATableThatIsAlsoUsedWholeMovesEverywhere) {
  check({.rule = Rule::Adagrad, .is_tied = true}, "add up by rows", 12);
}

TEST(Tables, EachPartCanBeSwitchedOff) {
  for (const auto& [name, kernel] : {std::pair{"sparse-rows", "ScatterAdd"},
                                     {"touched-rows", "sparse rows ["},
                                     {"update-in-place", "sparse rows ["},
                                     {"fuse-elementwise", "sparse rows ["},
                                     {"fuse-update", "expand rows"}}) {
    const ScopedDisable disabled(name);
    check({Rule::Adagrad}, kernel, 3);
    check({Rule::SquaresApart}, kernel, 3);
  }
}

}  // namespace
}  // namespace tahr::test
