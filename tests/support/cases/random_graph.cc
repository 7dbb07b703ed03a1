#include <algorithm>
#include <cmath>

#include "support/cases.h"
#include "support/cases/parts.h"

namespace tahr::test {
namespace {

using namespace graph;

/// Grows a graph one op at a time. Each step keeps its result near 1, so that rounding stays small.
class Grower {
 public:
  explicit Grower(Builder& builder) : b_(builder), keys_(builder.keys()) {}

  Values grow() {
    constexpr int64_t kLargestRow = 3000;
    made_.push_back(source());
    for (int64_t left = b_.pick(3, 24); left > 0;) {
      const Value next = step(recent());
      if (!next) continue;
      if (next.type().size() <= kLargestRow) made_.push_back(next);
      --left;
    }
    Values results = {made_.back()};
    for (int64_t more = b_.pick(0, 3); more > 0; --more) results.push_back(b_.choose(made_));
    return results;
  }

 private:
  Value source() {
    const int64_t width = b_.pick(1, 17);
    switch (b_.pick(0, 3)) {
      case 0: return b_.input({kBatch, b_.width()});
      case 1: return b_.input({kBatch, b_.length(), width});
      case 2: return b_.input({kBatch, b_.length(), b_.length(), width});
      default: {
        const int64_t vocabulary = 1 + b_.width();
        const Value tokens = b_.padded_tokens(b_.length(), vocabulary);
        return gather(b_.variable({vocabulary, width}), tokens);
      }
    }
  }

  /// Mostly the newest value, which makes chains; otherwise any, which makes branches.
  Value recent() { return b_.pick(0, 3) > 0 ? made_.back() : b_.choose(made_); }

  static bool broadcasts(const Shape& from, const Shape& to) {
    const auto fits = [](int64_t a, int64_t b) { return a == b || a == 1; };
    return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
  }

  /// Another value that broadcasts to x's shape: an earlier one if there is one.
  Value partner(Value x) {
    Values fitting;
    for (const Value value : made_) {
      if (value != x && broadcasts(value.shape(), x.shape())) fitting.push_back(value);
    }
    if (!fitting.empty() && b_.pick(0, 3) > 0) return b_.choose(fitting);
    return b_.operand(narrowed(b_, x.shape()));
  }

  /// Empty if the step that was drawn does not apply to x.
  Value step(Value x) {
    switch (b_.pick(0, 9)) {
      case 0:
      case 1: return unary(x);
      case 2:
      case 3: return binary(x, partner(x));
      case 4: return x.rank() > (x.batched() ? 1 : 0) ? move(x) : Value();
      case 5: return x.rank() > 0 ? reduce(x) : Value();
      case 6: return b_.pick(0, 2) == 0 ? source() : remember(x);
      default: return x.batched() && x.rank() > 1 ? layer(x) : broadcast_to_batch(x);
    }
  }

  Value unary(Value x) {
    switch (b_.pick(0, 8)) {
      case 0: return relu(x);
      case 1: return tanh(x);
      case 2: return sigmoid(x);
      case 3: return erf(x);
      case 4: return -x;
      case 5: return exp(-square(x));
      case 6: return log1p(abs(x));
      case 7: return sqrt(square(x) + 1) - log(square(x) + 1);
      default: return x * 0.75 + 0.25;
    }
  }

  Value binary(Value x, Value y) {
    if (b_.coin()) std::swap(x, y);
    switch (b_.pick(0, 5)) {
      case 0: return x + y;
      case 1: return x - y * 0.5;
      case 2: return x * tanh(y);
      case 3: return x / (square(y) + 1);
      // The odd constants keep operands that are equal in exact arithmetic from tying.
      case 4: return maximum(x, y - 0.37);
      default: return select(greater(y, 0.13), x, y * 0.5);
    }
  }

  Value move(Value x) {
    const int axis = inner_axis(b_, x);
    switch (b_.pick(0, 5)) {
      case 0: return random_transpose(b_, x);
      case 1: return random_slice(b_, x);
      case 2: return pad(x, axis, b_.pick(0, 2), b_.pick(0, 2));
      case 3: return reverse(x, axis);
      case 4: return concat({x, broadcast(partner(x), x.shape())}, axis);
      default: break;
    }
    if (x.batched() && b_.coin()) return flatten(x);
    Shape shape = random_transpose(b_, x).shape();
    if (x.rank() < 4) shape.insert(shape.begin() + axis, 1);
    return reshape(x, shape);
  }

  Value reduce(Value x) {
    const Keep keep = b_.coin() ? Keep::Dims : Keep::No;
    const int first = x.batched() ? 1 : 0;
    if (x.rank() == first) return mean(x, {0}, keep);
    switch (b_.pick(0, 4)) {
      case 0: return mean(x, some_axes(b_, x, 0), keep);
      case 1: return max(x, some_axes(b_, x, first), keep);
      case 2: return x - 0.5 * mean(x, some_axes(b_, x, 0), Keep::Dims);
      case 3: return softmax(x);
      default: break;
    }
    // Without a share of x, the gradient of a shift would be nothing but rounding.
    return log_softmax(x) + 0.25 * x + 0.9 * std::log(static_cast<double>(x.shape().back()));
  }

  Value layer(Value x) {
    switch (b_.pick(0, 5)) {
      case 0: return dropout(x, keys_, 0.25, std::ssize(made_));
      case 1: return batch_norm(b_, x);
      case 2: return dense(b_, x, b_.coin() ? b_.width() : std::min<int64_t>(x.shape().back(), 40));
      default: break;
    }
    if (x.rank() == 3) {
      const RecurrentOutputs all = lstm(b_, x, b_.pick(1, 9), {.reverse = b_.coin()});
      made_.push_back(all.states[b_.pick(0, 1)]);
      return b_.coin() ? all.sequence : all.states[0];
    }
    if (x.rank() != 4) return relu(dense(b_, x, b_.width()));
    if (b_.pick(0, 2) == 0) return max_pool(x, b_.window(x.shape(), false));
    const Window common = {.size = {3, 3}, .padding = Padding::Same};
    const Window window = b_.coin() ? common : b_.window(x.shape(), b_.coin());
    const Value y = conv_layer(b_, x, b_.pick(1, 17), window);
    return b_.coin() ? relu(y) : y;
  }

  Value broadcast_to_batch(Value x) {
    if (x.batched()) return reshape(x, {kBatch, 1});
    if (x.rank() > 3) return {};
    Shape shape = x.shape();
    shape.insert(shape.begin(), kBatch);
    return x + b_.input(shape);
  }

  /// Reads a variable that this run also overwrites with something made from x.
  Value remember(Value x) {
    const Value summary = x.batched() ? mean(x, {0}) : x;
    const Value memory = b_.state(summary.shape());
    b_.update(memory, b_.coin() ? summary : 0.5 * (memory + summary));
    return b_.coin() ? memory : x - 0.5 * memory;
  }

  Builder& b_;
  Value keys_;
  Values made_;
};

}  // namespace

Case random_case() {
  return {"random", [](Builder& builder) { return Grower(builder).grow(); }};
}

}  // namespace tahr::test
