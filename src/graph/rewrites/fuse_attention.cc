// Finds attention in the products, transpositions and masks that layers or their users wrote.

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/fused/fused_ops.h"
#include "graph/lengths.h"
#include "graph/ops.h"
#include "graph/rewrites/fusing_rules.h"
#include "graph/rewrites/patterns.h"

namespace tahr::graph {
namespace {

// A score this far below another has a share of exactly zero.
constexpr float kOutOfSight = 1e6F;

bool is_far_below(Value x) { return constant_of(x).value_or(0) <= -100 * kOutOfSight; }

bool is_scalar(Value x) { return !x.batched() && x.type().size() == 1; }

Axes swapping_last_two(int rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

// The product of the lengths of the axes between the batch axis and the last two.
int64_t count_stacked(Value x) {
  return element_count({x.shape().begin() + 1, x.shape().end() - 2});
}

// Whether a transposition leaves alone the last axis, and the leading axes whose lengths multiply
// to `stacked`.
bool moves_only_rows(Value transposed, int64_t stacked) {
  const Axes& order = transposed.node().get<Axes>();
  int64_t count = 1;
  for (int axis = 1; axis < transposed.rank() && count < stacked && order[axis] == axis; ++axis) {
    count *= transposed.shape()[axis];
  }
  return count == stacked && order.back() == transposed.rank() - 1;
}

// If each head of the keys or values [batch, S, H, D] is repeated, returns them without the
// repeats; else empty.
Value unrepeated(Value x) {
  if (x.op() != Op::Reshape || x.input(0).op() != Op::Broadcast) return {};
  const Value source = x.input(0).input(0);
  Shape shape = x.input(0).shape();
  if (shape.size() != 5 || shape[1] != x.shape()[1] || shape[4] != x.shape()[3]) return {};
  shape[3] = 1;
  return source.shape() == shape ? reshape(source, {kBatch, shape[1], shape[2], shape[4]})
                                 : Value();
}

// Walks from the shares that mix the values back to the product of queries and keys. Each pass_*()
// steps over one optional part of the formula, and notes it for the Attention op.
class Matcher {
 public:
  explicit Matcher(Rewriter& rewriter) : rewriter_(rewriter) {}

  Value swapped(Value x) const {
    return rewriter_.improve(transpose(x, swapping_last_two(x.rank())));
  }

  // The factors of a BatchMatMul as they are multiplied.
  std::pair<Value, Value> factors_of(Value product) const {
    const auto [a, b] = product.node().get<Transposes>();
    return {a ? swapped(product.input(0)) : product.input(0),
            b ? swapped(product.input(1)) : product.input(1)};
  }

  // shares times values, as Attention. Empty if they are something else.
  Value match(Value shares, Value values) {
    x_ = shares;
    if (x_.op() == Op::Reshape && !step_to(0)) return {};
    shape_ = x_.shape();
    if (shape_.size() < 3 || shape_.back() != shares.shape().back()) return {};
    pass_dropout();
    const Value zeroing = is_mask(x_) ? x_.input(0) : Value();
    if ((zeroing && !step_to(1)) || x_.op() != Op::Softmax || !step_to(0)) return {};
    pass_mask();
    if (zeroing && zeroing != mask_) return {};
    attending_.zeroes = static_cast<bool>(zeroing);
    pass_biases();
    pass_cap();
    if (!pass_moves() || !find_operands(values)) return {};
    Shape result = shares.shape();
    result.back() = values.shape().back();
    return reshape(transpose(emit(), {0, 2, 1, 3}), result);
  }

 private:
  // Moves on to an input. False if the present value has other readers, since it would then be
  // computed twice, or if the input is broadcast.
  bool step_to(int input) {
    if (rewriter_.is_shared(x_) || x_.input(input).type().size() != x_.type().size() ||
        !x_.input(input).batched()) {
      return false;
    }
    x_ = x_.input(input);
    return true;
  }

  void pass_dropout() {
    if (!is_mask(x_) || x_.input(0).op() != Op::GreaterEqual || x_.input(1).op() != Op::Mul) return;
    const Value draws = x_.input(0).input(0);
    const std::optional<float> rate = constant_of(x_.input(0).input(1));
    const std::optional<float> boost = constant_of(x_.input(1).input(1));
    if (draws.op() != Op::RandomUniform || draws.shape() != shape_ || !rate || !boost ||
        !step_to(1) || !step_to(0)) {
      return;
    }
    attending_ = {.dropout = *rate, .boost = *boost, .stream = draws.node().get<int64_t>()};
    keys_ = draws.input(0);
  }

  void pass_mask() {
    if (x_.op() != Op::Select) return;
    const Value condition = x_.input(0);
    if (is_far_below(x_.input(2))) {
      if (step_to(1)) mask_ = condition;
    } else if (is_far_below(x_.input(1)) && step_to(2)) {
      mask_ = equal(condition, 0);
    }
  }

  static bool comes_from_product(Value x, int depth = 8) {
    if (x.op() == Op::BatchMatMul) return true;
    const bool passes = is_elementwise(x.op()) || x.op() == Op::Transpose || x.op() == Op::Reshape;
    return passes && depth > 0 && std::ranges::any_of(x.node().inputs, [&](Value input) {
             return input.batched() && input.type().size() == x.type().size() &&
                    comes_from_product(input, depth - 1);
           });
  }

  void pass_biases() {
    while (x_.op() == Op::Add || x_.op() == Op::Sub) {
      const int own = x_.op() == Op::Sub || comes_from_product(x_.input(0)) ? 0 : 1;
      const Value term = x_.op() == Op::Sub ? -x_.input(1) : x_.input(1 - own);
      if (!step_to(own)) return;
      bias_ = bias_ ? term + bias_ : term;
    }
  }

  void pass_cap() {
    if (x_.op() != Op::Mul) return;
    const int own = x_.input(0).op() == Op::Tanh ? 0 : 1;
    const float cap = constant_of(x_.input(1 - own)).value_or(0);
    if (x_.input(own).op() == Op::Tanh && cap != 0 && step_to(own) && step_to(0)) {
      attending_.cap = cap;
    }
  }

  bool pass_moves() {
    while (x_.op() != Op::BatchMatMul) {
      const int own = x_.op() == Op::Mul && is_scalar(x_.input(0)) ? 1 : 0;
      const bool scales =
          (x_.op() == Op::Mul || x_.op() == Op::Div) && is_scalar(x_.input(1 - own));
      if (!scales && x_.op() != Op::Transpose && x_.op() != Op::Reshape) return false;
      (scales ? scalings_ : moves_).push_back(x_);
      if (!step_to(own)) return false;
    }
    return !rewriter_.is_shared(x_);
  }

  // A stack of matrices with a row for each step, as [batch, steps, heads, depth].
  Value by_step(Value x) const {
    const Shape shape = {kBatch, count_stacked(x), x.shape()[x.rank() - 2], x.shape().back()};
    return rewriter_.improve(transpose(reshape(x, shape), {0, 2, 1, 3}));
  }

  // The queries go through the scores' moves, with their depth where the scores have the keys.
  bool find_operands(Value values) {
    auto [left, right] = factors_of(x_);
    query_ = left;
    key_ = swapped(right);
    if (!moves_.empty() && moves_.back().op() == Op::Transpose &&
        moves_.back().node().get<Axes>() == swapping_last_two(x_.rank())) {
      std::swap(query_, key_);
      moves_.pop_back();
    }
    const int64_t groups = count_stacked(key_);
    if (count_stacked(values) != groups) return false;
    for (auto move = moves_.rbegin(); move != moves_.rend(); ++move) {
      Shape shape = move->shape();
      if (shape.back() != shape_.back() || move->input(0).shape().back() != shape_.back()) {
        return false;
      }
      shape.back() = key_.shape().back();
      if (move->op() == Op::Transpose && !moves_only_rows(*move, groups)) return false;
      query_ = move->op() == Op::Reshape ? reshape(query_, shape)
                                         : transpose(query_, move->node().get<Axes>());
    }
    if (query_.rank() != std::ssize(shape_) || count_stacked(query_) % groups != 0) return false;
    query_ = by_step(query_);
    key_ = by_step(key_);
    value_ = by_step(values);
    return true;
  }

  // x with the four axes that Attention takes, and as few elements as it can have.
  Value as_extra(Value x) const {
    if (!x) return x;
    while (x.op() == Op::Broadcast) x = x.input(0);
    Shape shape = x.shape();
    shape.insert(shape.begin(), shape_.size() - shape.size(), 1);
    x = reshape(x, shape);
    if (count_stacked(x) > 1) std::copy(shape_.begin() + 1, shape_.end() - 2, shape.begin() + 1);
    x = broadcast(x, shape);
    return reshape(x, {shape[0], count_stacked(x), shape[shape.size() - 2], shape.back()});
  }

  // One constant factor is the op's own. Any other scales the queries.
  void scale_queries() {
    for (auto scaling = scalings_.rbegin(); scaling != scalings_.rend(); ++scaling) {
      const Value factor = scaling->input(is_scalar(scaling->input(1)) ? 1 : 0);
      const Value plain = factor.rank() > query_.rank() ? reshape(factor, {}) : factor;
      query_ = scaling->op() == Op::Mul ? query_ * plain : query_ / plain;
    }
    if (query_.op() != Op::Mul || query_.input(0).shape() != query_.shape()) return;
    if (const std::optional<float> scale = constant_of(query_.input(1))) {
      attending_.scale = *scale;
      query_ = query_.input(0);
    }
  }

  Value emit() {
    scale_queries();
    const Value key = unrepeated(key_);
    const Value value = unrepeated(value_);
    if (key && value && key.shape()[2] == value.shape()[2]) {
      key_ = key;
      value_ = value;
    }
    AttentionExtras extras = {as_extra(bias_), as_extra(mask_), keys_};
    // A mask that was added, as a huge negative bias, lets keys be skipped too.
    if (extras.bias && !extras.mask) {
      extras.mask = 1 - greater(max(extras.bias, {3}, Keep::Dims) - kOutOfSight, extras.bias);
    }
    return attention(query_, key_, value_, attending_, extras);
  }

  Rewriter& rewriter_;
  Value x_;      // Where the walk has come to.
  Shape shape_;  // The shape of the softmax.
  Attending attending_;
  Value keys_;  // The rows' keys for the draws of dropout.
  Value mask_;
  Value bias_;
  std::vector<Value> scalings_;  // Last first, as are the moves.
  std::vector<Value> moves_;
  Value query_;
  Value key_;
  Value value_;
};

}  // namespace

Value fuse_attention(Value value, Rewriter& rewriter) {
  if (value.op() != Op::BatchMatMul || !value.batched() || !is_known(value.input(0).shape()) ||
      !is_known(value.input(1).shape())) {
    return {};
  }
  Matcher matcher(rewriter);
  const auto [left, right] = matcher.factors_of(value);
  if (const Value mixed = matcher.match(left, right)) return mixed;
  const Value mixed = Matcher(rewriter).match(matcher.swapped(right), matcher.swapped(left));
  return mixed ? matcher.swapped(mixed) : mixed;
}

}  // namespace tahr::graph
