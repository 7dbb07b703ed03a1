#include "support/cases.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

Window three_by_three(Padding padding, int64_t stride = 1) {
  return {.size = {3, 3}, .strides = {stride, stride}, .padding = padding};
}

Window two_by_two() { return {.size = {2, 2}, .strides = {2, 2}}; }

Padding some_padding(Builder& b) { return b.coin() ? Padding::Same : Padding::Valid; }

/// Large enough for two 3x3 convolutions and a pool.
Value picture(Builder& b, int64_t channels) {
  return b.data({kBatch, 6 + b.length() / 2, 6 + b.length() / 2, channels});
}

Value embedding(Builder& b) {
  const int64_t vocabulary = 1 + b.width();
  const Value tokens = b.padded_tokens(b.length() + b.length(), vocabulary);
  return gather(b.variable({vocabulary, b.width()}), tokens);
}

Values perceptron(Builder& b) {
  Value x = b.data(b.shape(2));
  for (int64_t layer = b.pick(1, 3); layer > 0; --layer) x = relu(dense(b, x, b.width()));
  const Value logits = dense(b, x, 1 + b.width());
  return {cross_entropy(b, logits), softmax(logits), argmax(logits)};
}

Values shared_weights(Builder& b) {
  const int64_t units = b.width();
  const Value w = b.weights({units, units});
  const Value twice = tanh(matmul(tanh(matmul(b.input({kBatch, units}), w)), w));
  return {matmul(twice, transpose(w, {1, 0})), mean(square(w), {0, 1})};
}

Values dropout_case(Builder& b) {
  const Value keys = b.keys();
  const Value x = dropout(b.input(b.shape(b.pick(2, 4))), keys, 0.25, 0);
  return {dropout(relu(dense(b, x, b.width())), keys, 0.5, 1)};
}

Values conv_relu_pool(Builder& b) {
  const Value x = b.input({kBatch, 2 + b.length(), 2 + b.length(), b.width()});
  const Value features = conv_layer(b, x, b.width(), b.window(x.shape(), b.pick(0, 3) == 0));
  return {max_pool(relu(features), b.window(features.shape(), false))};
}

/// The value between the ReLU and the pool has a second reader.
Values pool_with_a_branch(Builder& b) {
  const Value x = picture(b, b.width());
  const Value features = relu(conv_layer(b, x, b.width(), three_by_three(some_padding(b))));
  return {max_pool(features, two_by_two()), mean(features, {1, 2})};
}

Values digit_net(Builder& b) {
  const Value keys = b.keys();
  Value x = picture(b, b.coin() ? 1 : 3) * 0.5;
  if (b.coin()) x = transpose(transpose(x, {0, 3, 1, 2}) + 0.25, {0, 2, 3, 1});
  x = relu(conv_layer(b, x, b.width(), three_by_three(some_padding(b))));
  if (b.coin()) x = dropout(x, keys, 0.25, 2);
  x = relu(conv_layer(b, x, b.width(), three_by_three(some_padding(b))));
  x = flatten(dropout(max_pool(x, two_by_two()), keys, 0.25, 0));
  x = dropout(relu(dense(b, x, b.width())), keys, 0.5, 1);
  return {cross_entropy(b, dense(b, x, 10))};
}

Values batch_norm_chain(Builder& b) {
  Value x = b.input(b.shape(b.pick(2, 4)), normal(2, 1));
  for (int64_t layer = b.pick(1, 3); layer > 0; --layer) {
    x = tanh(batch_norm(b, dense(b, x, b.width())));
  }
  return {x};
}

Values residual_net(Builder& b) {
  const int64_t filters = b.width();
  const Window same = three_by_three(Padding::Same);
  const Value stem = relu(batch_norm(b, conv_layer(b, picture(b, 3), filters, same)));
  Value x = relu(batch_norm(b, conv_layer(b, stem, filters, three_by_three(Padding::Same, 2))));
  x = batch_norm(b, conv_layer(b, x, filters, same));
  x = relu(x + conv_layer(b, stem, filters, {.strides = {2, 2}}));
  return {cross_entropy(b, dense(b, mean(x, {1, 2}), 5))};
}

Values two_inputs(Builder& b) {
  const Value words = mean(embedding(b), {1});
  const Value numbers = relu(dense(b, b.data(b.shape(2)), b.width()));
  const Value both = concat({words, numbers}, -1);
  return {sigmoid(dense(b, both, 1)), dense(b, both, b.width())};
}

Values embedding_dense(Builder& b) { return {dense(b, embedding(b), b.width())}; }

Values shared_embedding(Builder& b) {
  const int64_t vocabulary = 1 + b.width();
  const Value table = b.variable({vocabulary, b.width()});
  const Value first = gather(table, b.padded_tokens(b.length(), vocabulary));
  const Value second = gather(table, b.padded_tokens(b.length(), vocabulary));
  return {dense(b, first, b.width()), first, second, mean(square(table), {0, 1})};
}

Values embedding_lstm(Builder& b) {
  const Value last = lstm(b, embedding(b), b.width()).states[0];
  return {sigmoid(dense(b, last, 1))};
}

Values embedding_lstm_options(Builder& b) {
  const RecurrentOutputs all = lstm(b, embedding(b), b.width(), random_recurrence(b));
  return b.choose<Values>({{all.sequence},
                           {all.states[0]},
                           {all.states[1]},
                           {all.states[0], all.states[1]},
                           {all.sequence, all.states[0], all.states[1]}});
}

Values bidirectional(Builder& b) {
  const Value x = embedding(b);
  const int64_t units = b.width();
  const RecurrentOutputs forward = lstm(b, x, units);
  const RecurrentOutputs backward = lstm(b, x, units, {.reverse = true});
  return {dense(b, concat({forward.states[0], backward.states[0]}, -1), 1)};
}

Values stacked_lstm(Builder& b) {
  Value x = embedding(b);
  if (b.coin()) x = dropout(x, b.keys(), 0.25, 0);
  x = lstm(b, x, b.width(), {.reverse = b.coin()}).sequence;
  return {batch_norm(b, lstm(b, x, b.width()).states[0])};
}

Values swapped_state(Builder& b) {
  const Shape shape = b.shape(b.pick(1, 2), false);
  const Value first = b.state(shape);
  const Value second = b.state(shape);
  const Value third = b.state(shape);
  b.update(first, second);
  b.update(second, b.coin() ? first : third);
  b.update(third, b.coin() ? first : first - second * 0.5);
  return {first, second + third};
}

/// Updates that cannot be done in place, element by element.
Values rearranged_state(Builder& b) {
  const int64_t side = b.width();
  const Value turned = b.state({side, side});
  const Value mirrored = b.state({side, side});
  const Value squared = b.state({side, side}, normal(0.2));
  const Value centred = b.state({side, side});
  b.update(turned, transpose(turned, {1, 0}) * 0.5);
  b.update(mirrored, reverse(mirrored, b.pick(0, 1)) + turned);
  b.update(squared, matmul(squared, squared));
  b.update(centred, centred - slice(centred, 0, 0, 1) + mean(centred, {1}, Keep::Dims));
  return {matmul(b.input({kBatch, side}), turned)};
}

/// Two variables take one value, and others take values that nothing computes.
Values copied_state(Builder& b) {
  const Shape shape = {b.width()};
  const Value total = sum(b.data({kBatch, shape[0]}), {0});
  const Value kept = b.state(shape);
  b.update(b.state(shape), total);
  b.update(b.state(shape), total);
  b.update(b.state(shape), b.data(shape));
  b.update(b.state({}), b.graph().row_count());
  b.update(b.state({}), b.graph().scalar(3));
  b.update(kept, kept);
  return {total};
}

/// Adam, then a MaxNorm constraint, on a gradient that is given.
Values adam_step(Builder& b) {
  const Shape shape = b.shape(b.pick(1, 4), false);
  const Value gradient = b.data(shape);
  const Value w = b.state(shape);
  const Value m = b.state(shape);
  const Value v = b.state(shape, uniform(0.5, 1));
  const Value count = b.state({}, integers(0, 20));
  const Value t = count + 1;
  const Value next_m = m + (gradient - m) * 0.125;
  const Value next_v = v + (square(gradient) - v) * 0.25;
  const Value rate = 0.1 * sqrt(1 - pow(0.75, t)) / (1 - pow(0.875, t));
  Value next_w = w - rate * next_m / (sqrt(next_v) + 1e-7);
  if (b.coin()) {
    const Value norm = sqrt(sum(square(next_w), {0}, Keep::Dims));
    next_w = next_w * minimum(norm, 1) / (norm + 1e-7);
  }
  b.update(count, t);
  b.update(m, next_m);
  b.update(v, next_v);
  b.update(w, next_w);
  return {};
}

}  // namespace

std::vector<Case> model_cases() {
  return {
      {"perceptron", perceptron},
      {"shared_weights", shared_weights},
      {"dropout", dropout_case},
      {"conv_relu_pool", conv_relu_pool},
      {"pool_with_a_branch", pool_with_a_branch},
      {"digit_net", digit_net},
      {"batch_norm_chain", batch_norm_chain},
      {"residual_net", residual_net},
      {"two_inputs", two_inputs},
      {"embedding_dense", embedding_dense},
      {"shared_embedding", shared_embedding},
      {"embedding_lstm", embedding_lstm},
      {"embedding_lstm_options", embedding_lstm_options},
      {"bidirectional", bidirectional},
      {"stacked_lstm", stacked_lstm},
      {"swapped_state", swapped_state, Gradient::None},
      {"rearranged_state", rearranged_state, Gradient::None},
      {"copied_state", copied_state, Gradient::None},
      {"adam_step", adam_step, Gradient::None},
  };
}

}  // namespace tahr::test
