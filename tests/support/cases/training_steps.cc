// What a model's own training step needs: loops, and gradients of gradients.

#include "graph/gradients/gradient.h"
#include "graph/image_ops.h"
#include "graph/loops.h"
#include "support/cases.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

// A cell over a batch's steps, with a count and a sum that are no batches.
Values scan_case(Builder& b) {
  Graph& graph = b.graph();
  const int64_t turns = b.pick(1, 5);
  const int64_t units = b.width();
  const Course course = {.initial = {b.input({kBatch, units}), b.variable({units}),
                                     cast(graph.scalar(0), DType::Int32)},
                         .sequences = {b.input({kBatch, turns, units}), b.variable({turns, units})},
                         .turns = turns,
                         .reverse = b.coin(),
                         .unrolled = b.pick(0, 3) == 0};
  const Value kernel = b.weights({units, units});
  Turn turn;
  for (const Value x : course.initial) turn.carried.push_back(placeholder(graph, x.type()));
  turn.slices = {placeholder(graph, {DType::Float32, {kBatch, units}}),
                 placeholder(graph, {DType::Float32, {units}})};
  const Value count = cast(turn.carried[2], DType::Float32);
  const Value state = tanh(matmul(turn.carried[0], kernel * 0.5) + turn.slices[0] * turn.slices[1]);
  turn.next = {state, turn.carried[1] * 0.5 + mean(state, {0}), turn.carried[2] + 1};
  turn.kept = {state * count, turn.carried[1]};
  return scan(turn, course);
}

Values while_case(Builder& b) {
  Graph& graph = b.graph();
  const Course course = {.initial = {graph.scalar(1), graph.scalar(0), b.input(b.shape(2))}};
  Turn turn;
  for (const Value x : course.initial) turn.carried.push_back(placeholder(graph, x.type()));
  const Value count = turn.carried[1] + 1;
  turn.next = {greater(b.state({}, one_of({0.5, 2.5, 3.5})), count), count, sin(turn.carried[2])};
  return scan(turn, course);
}

Values shared_gather(Builder& b) {
  const int64_t entries = b.coin() ? b.width() : 300;
  return {gather(b.variable({entries, b.width()}),
                 b.indices(b.shape(b.pick(1, 2), false), -2, entries + 1))};
}

// The gradients of a function of `forward`'s results, which a test then differentiates again.
Case second_order(const std::string& name, Values (*forward)(Builder&)) {
  return {"gradient_of_" + name, [forward](Builder& b) {
            Value total = b.graph().scalar(0);
            for (const Value result : forward(b)) {
              if (result.type().dtype == DType::Float32) total = total + sum(sin(result));
            }
            Values found = gradients(total / b.graph().row_count(), b.sources());
            std::erase(found, Value());
            return found;
          }};
}

Values products(Builder& b) { return {dense(b, tanh(dense(b, b.input(b.shape(3)), 3)), 2)}; }

Values windows(Builder& b) {
  const Value x = b.input({kBatch, b.length(), b.length(), b.pick(1, 4)});
  const Value y = conv_layer(b, x, b.pick(1, 4), b.window(x.shape(), true));
  return {max_pool(y, b.window(y.shape(), false))};
}

Values look_ups(Builder& b) {
  const Value rows = gather(b.variable({5, 4}), b.indices({kBatch, 3}, 0, 4));
  return {take_along(rows, b.indices({kBatch, 3, 2}, 0, 3))};
}

Values resampling(Builder& b) {
  const Value x =
      resize(b.input({kBatch, 3, 4, 2}), {.length = 5, .interpolation = Interpolation::Linear});
  const Value motions = b.data({kBatch, kMotionSize}, uniform(0.1, 0.9));
  return {warp(x, motions, {.fill = Fill::Constant, .fill_value = 1})};
}

}  // namespace

std::vector<Case> training_step_cases() {
  return {{"scan", scan_case},
          {"while_loop", while_case, Gradient::None},
          {"shared_gather", shared_gather},
          second_order("products", products),
          second_order("windows", windows),
          second_order("look_ups", look_ups),
          second_order("resampling", resampling),
          second_order("scan", scan_case)};
}

}  // namespace tahr::test
