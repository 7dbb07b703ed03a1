#include "support/cases/transformers.h"

#include <cmath>

#include "graph/fused/fused_ops.h"
#include "graph/gradients/gradient.h"
#include "graph/ops.h"
#include "support/cases.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

Value places(Builder& b, const Shape& shape) {
  Tensor counted(DType::Float32, shape);
  for (int64_t i = 0; i < counted.size(); ++i) counted.values<float>()[i] = static_cast<float>(i);
  return b.graph().constant(counted);
}

/// [batch, steps]: 1 for a row's first tokens, of which there may be none.
Value real_tokens(Builder& b, int64_t steps) {
  return greater(b.data({kBatch, 1}, integers(0, steps)), places(b, {steps}));
}

/// [queries, keys]: each query sees `window` keys, up to the one at its own place.
Value band(Builder& b, int64_t queries, int64_t keys, int64_t window) {
  const Value gap = places(b, {queries, 1}) - places(b, {keys});
  return greater_equal(gap, 0) * greater(static_cast<double>(window), gap);
}

Value keep_tokens(Value tokens, Value x) {
  Shape shape = tokens.shape();
  shape.resize(x.rank(), 1);
  return select(reshape(tokens, shape), x, 0);
}

Value by_head(Value x) { return transpose(x, {0, 2, 1, 3}); }

Value in_heads(Value x, int64_t heads) {
  return reshape(x, {kBatch, x.shape()[1], heads, kUnknown});
}

Value repeat_heads(Value x, int64_t times) {
  const Shape& s = x.shape();
  const Value copies =
      broadcast(reshape(x, {kBatch, s[1], s[2], 1, s[3]}), {kBatch, s[1], s[2], times, s[3]});
  return in_heads(copies, s[2] * times);
}

/// Of [batch, steps, heads, depth], to [batch, steps, heads * depth].
Value attend(Value query, Value key, Value value, Value mask,
             const std::function<Value(Value)>& then) {
  const Value scores = batch_matmul(by_head(query), transpose(key, {0, 2, 3, 1})) * 0.3;
  const Value mixed = batch_matmul(then(softmax(select(mask, scores, -1e9))), by_head(value));
  return reshape(by_head(mixed), {kBatch, query.shape()[1], kUnknown});
}

Value layer_norm(Builder& b, Value x, bool centred) {
  if (centred) x = x - mean(x, {-1}, Keep::Dims);
  return x * (1 / sqrt(mean(square(x), {-1}, Keep::Dims) + 0.1)) *
         b.variable({x.shape().back()}, normal(0.1, 1));
}

Value feed_forward(Builder& b, Value x, bool approximate) {
  return dense(b, plain_gelu(dense(b, x, 2 * x.shape().back()), approximate), x.shape().back());
}

Value adapted(Builder& b, Value x, int64_t heads, int64_t depth) {
  const int64_t width = x.shape().back();
  const Value base = b.state({width, heads, depth}, normal(1 / std::sqrt(width)));
  const Value change = matmul(b.weights({width, heads, 1}), b.weights({1, depth}));
  return in_heads(matmul(x, reshape(base + 0.5 * change, {width, kUnknown})), heads);
}

Values normalized_gelu(Builder& b) {
  const Value x = b.input({kBatch, b.length(), b.width() + 2}, normal(2));
  return {normalize(x, {0.01F, b.coin()}), gelu(x, b.coin())};
}

/// A penalty on this gradient differentiates each fused op twice.
Values gradient_of_fused_ops(Builder& b) {
  const Value x = b.input({kBatch, 3, 2, 4});
  const Value h = gelu(normalize(x * b.variable({4}), {0.5F, b.coin()}), b.coin());
  const Value mask = reshape(real_tokens(b, 3), {kBatch, 1, 1, 3});
  const Value mixed = reshape(attention(h, x, h, {.scale = 0.5F}, {.mask = mask}), {kBatch, 3, 8});
  const Value labels = b.indices({kBatch, 3}, 0, 4);
  return gradients(sum(softmax_cross_entropy(mixed, labels, b.weights({8, 5}), {}, false).losses),
                   {x});
}

}  // namespace

Values any_attention(Builder& b, int64_t queries, int64_t keys) {
  const int64_t groups = b.pick(1, 2);
  const int64_t heads = groups * b.pick(1, 2);
  const int64_t depth = b.choose<int64_t>({1, 5, 16, 18});
  Attending attending = {.scale = 0.4F, .cap = b.pick(0, 3) == 0 ? 3.F : 0.F, .zeroes = b.coin()};
  const auto pairs = [&] {
    return Shape{b.coin() ? kBatch : 1, b.coin() ? heads : 1, b.coin() ? queries : 1,
                 b.pick(0, 5) > 0 ? keys : 1};
  };
  AttentionExtras extras;
  if (b.pick(0, 2) == 0) extras.bias = b.operand(pairs());
  const int64_t masking = b.pick(0, 4);
  if (masking == 1) {
    const Shape shape = pairs();
    extras.mask =
        (shape[0] == kBatch ? b.data(shape, one_of({0, 1})) : b.state(shape, one_of({0, 1})));
  }
  if (masking > 1) extras.mask = reshape(real_tokens(b, keys), {kBatch, 1, 1, keys});
  if (masking > 2) extras.mask = extras.mask * band(b, queries, keys, b.pick(1, keys));
  if (b.pick(0, 2) == 0) {
    extras.keys = b.keys();
    attending.dropout = 0.25F;
    attending.boost = 1.25F;
    attending.stream = 3;
  }
  const Value query = b.input({kBatch, queries, heads, depth}) * b.variable({depth});
  const Value key = b.input({kBatch, keys, groups, depth});
  const Value y =
      attention(query, key, b.input({kBatch, keys, groups, b.pick(1, 20)}), attending, extras);
  return {b.coin() ? y : keep_tokens(b.data({kBatch, queries}, one_of({0, 1, 1})), y)};
}

Values any_cross_entropy(Builder& b, int64_t steps, int64_t classes) {
  const int64_t depth = b.pick(2, 20);
  const bool transposed = b.coin();
  const Value x = b.input({kBatch, steps, depth});
  const Value labels = b.indices({kBatch, steps}, -1, classes - 1);
  const Value w =
      b.variable(transposed ? Shape{classes, depth} : Shape{depth, classes}, normal(0.5));
  const auto [losses, top] =
      softmax_cross_entropy(x, labels, w, b.coin() ? b.variable({classes}) : Value(), transposed);
  const Value scored = b.data({kBatch, steps}, one_of({0, 1, 1}));
  return {keep_tokens(scored, losses), b.coin() ? top : keep_tokens(scored, top)};
}

Values handwritten_attention(Builder& b) {
  const int64_t steps = b.pick(2, 7);
  const int64_t groups = b.pick(1, 2);
  const int64_t served = b.pick(1, 3);
  const int64_t heads = groups * served;
  const int64_t depth = b.pick(2, 6);
  const Value query = b.input({kBatch, steps, heads, depth});
  const Value key = b.input({kBatch, steps, groups, depth});
  const Value value = b.input({kBatch, steps, groups, depth});
  const Value causal = band(b, steps, steps, steps);
  const Value each_key = by_head(repeat_heads(key, served));
  const Value each_value = by_head(repeat_heads(value, served));
  switch (b.pick(0, 3)) {
    case 0: {  // Keras puts the keys first, and zeroes what is masked.
      const Value mask = reshape(real_tokens(b, steps), {kBatch, 1, 1, steps});
      const Value scores =
          transpose(batch_matmul(each_key, transpose(query * 0.5, {0, 2, 3, 1})), {0, 1, 3, 2});
      const Value shares = select(mask, softmax(select(mask, scores, -1e9)), 0);
      return {by_head(batch_matmul(dropout(shares, b.keys(), 0.25, 1), each_value))};
    }
    case 1: {  // A learned bias, and a mask that is added.
      const Value scores = batch_matmul(by_head(query), each_key, {.b = true}) / std::sqrt(depth);
      const Value shares =
          softmax(scores + b.variable({heads, steps, steps}) + (1 - causal) * -1e9);
      return {batch_matmul(each_value, shares, {true, true})};
    }
    case 2: {  // Gemma groups its queries, and caps its scores.
      const Shape grouped = {kBatch, groups, steps * served, kUnknown};
      const Value rows =
          transpose(reshape(query, {kBatch, steps, groups, served, depth}), {0, 2, 1, 3, 4});
      const Value products = batch_matmul(reshape(rows, grouped), transpose(key, {0, 2, 3, 1}));
      const Value scores =
          transpose(reshape(products, {kBatch, groups, steps, served, steps}), {0, 1, 3, 2, 4});
      const Value shares = softmax(select(causal, tanh(scores / 3) * 3, -1e9));
      const Value mixed = batch_matmul(reshape(shares, grouped), by_head(value));
      return {transpose(reshape(mixed, {kBatch, groups, served, steps, depth}), {0, 3, 1, 2, 4})};
    }
    default: {  // One head, and a learned scale.
      const auto flat = [&](Value x) { return reshape(x, {kBatch, steps, kUnknown}); };
      const Value scores = b.variable({}) * batch_matmul(flat(key), flat(value), {.b = true});
      return {batch_matmul(softmax(select(1 - causal, -1e9, scores)), flat(query))};
    }
  }
}

Values language_model(Builder& b, int64_t steps, int64_t width) {
  constexpr int64_t kWords = 67;
  const int64_t depth = width / 2;
  const Value table = b.variable({kWords, width}, normal(1 / std::sqrt(width)));
  const Value real = real_tokens(b, steps);
  const Value mask = reshape(real, {kBatch, 1, 1, steps}) * band(b, steps, steps, steps);
  const Value angles = places(b, {1, steps, 1, depth}) * 0.1;
  const auto turn = [&](Value x) {
    const Value halves = concat({-slice(x, 3, depth / 2, depth), slice(x, 3, 0, depth / 2)}, 3);
    return x * cos(angles) + halves * sin(angles);
  };
  Value x = gather(table, b.indices({kBatch, steps}, 0, kWords - 1));
  for (int block = 0; block < 2; ++block) {
    const Value h = layer_norm(b, x, false);
    const Value query = turn(adapted(b, h, 2, depth));
    const Value key = repeat_heads(turn(adapted(b, h, 1, depth)), 2);
    const Value value = repeat_heads(adapted(b, h, 1, depth), 2);
    x = x + matmul(attend(query, key, value, mask, std::identity()),
                   b.state({2 * depth, width}, normal(1 / std::sqrt(width))));
    if (block == 0) x = x + feed_forward(b, x, true);
  }
  const Value logits = b.coin() ? matmul(x, transpose(table, {1, 0})) : dense(b, x, kWords);
  const Value labels = b.indices({kBatch, steps}, 0, kWords - 1);
  const Value losses = -sum(one_hot(labels, kWords) * log_softmax(logits), {-1});
  const Value scored = real * b.data({kBatch, steps}, one_of({0, 1, 2}));
  return {keep_tokens(scored, losses * scored) * 0.1,
          keep_tokens(scored, equal(argmax(logits), labels))};
}

Values text_classifier(Builder& b, int64_t steps, int64_t width) {
  const Value real = real_tokens(b, steps);
  const Value mask = reshape(real, {kBatch, 1, 1, steps});
  const Value keys = b.keys();
  int64_t stream = 0;
  const auto drop = [&](Value x) { return dropout(x, keys, 0.25, stream++); };
  Value x = gather(b.variable({700, width}), b.indices({kBatch, steps}, 0, 699));
  x = drop(x + b.variable({steps, width}));
  for (int block = 0; block < 2; ++block) {
    const auto project = [&] { return in_heads(dense(b, x, width / 2 * 2), 2); };
    const Value query = project();
    const Value key = project();
    x = layer_norm(b, x + drop(dense(b, attend(query, key, project(), mask, drop), width)), true);
    if (block == 0) x = x + feed_forward(b, x, false);
  }
  const Value pooled =
      b.coin() ? slice(x, 1, 0, 1) : mean(x * reshape(real, {kBatch, steps, 1}), {1});
  return {dense(b, flatten(pooled), 2)};
}

std::vector<Case> transformer_cases() {
  return {
      {"fused_attention",
       [](Builder& b) {
         const int64_t steps = b.length();
         return any_attention(b, steps, b.coin() ? steps : b.length());
       }},
      {"fused_cross_entropy",
       [](Builder& b) {
         const int64_t steps = b.length();
         return any_cross_entropy(b, steps, b.width() + 1);
       }},
      {"fused_normalize_and_gelu", normalized_gelu},
      {"fused_gradient", gradient_of_fused_ops},
      {"handwritten_attention", handwritten_attention},
      {"language_model", [](Builder& b) { return language_model(b, b.pick(2, 6), 8); }},
      {"text_classifier", [](Builder& b) { return text_classifier(b, b.pick(2, 6), 6); }},
  };
}

}  // namespace tahr::test
