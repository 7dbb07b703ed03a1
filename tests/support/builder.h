#pragma once

#include <vector>

#include "graph/ops.h"
#include "support/interpreter.h"
#include "support/tensors.h"

namespace tahr::test {

using Values = std::vector<graph::Value>;

enum class Size {
  Small,  ///< For finite differences, and for batches of many rows.
  Large,  ///< Crosses the widths of vectors.
  Wide,   ///< Hundreds of channels on short axes, to cross the blocks of kernels and tasks.
};

/// Inputs, and what the interpreter makes of them with the variables as they were.
struct Sample {
  std::vector<Tensor> inputs;
  Evaluation expected;
};

/// A graph being built from seeded choices, which knows how to draw inputs for itself.
class Builder {
 public:
  explicit Builder(uint64_t seed, Size size = Size::Small)
      : random_(derive_key(seed, 0)), size_(size) {}

  graph::Graph& graph() { return graph_; }
  RandomStream& random() { return random_; }

  int64_t pick(int64_t low, int64_t high) { return low + random_.below(high - low + 1); }
  bool coin() { return pick(0, 1) == 1; }
  template <typename T>
  T choose(const std::vector<T>& options) {
    return options[random_.below(std::ssize(options))];
  }

  int64_t length();  ///< For an axis of time or space. Sometimes 1.
  int64_t width();   ///< For the last axis. Sometimes 1, sometimes a whole number of vectors.

  /// `rank` axes, the first of which is kBatch if `batched`.
  Shape shape(int rank, bool batched = true);
  Shape any_shape();  ///< Batched or not, with up to four axes.

  /// A window that fits `image`, which is [batch, H, W, C].
  graph::Window window(const Shape& image, bool dilated);

  // Gradients are taken with respect to these three.
  graph::Value input(const Shape& shape, Distribution distribution = normal());
  graph::Value variable(const Shape& shape, const Distribution& distribution = normal());
  graph::Value operand(const Shape& shape, const Distribution& distribution = normal());

  /// A variable scaled by its fan-in, which is all axes but the last.
  graph::Value weights(const Shape& shape);

  // Gradients are not taken with respect to these.
  graph::Value data(const Shape& shape, Distribution distribution = normal());
  graph::Value state(const Shape& shape, const Distribution& distribution = normal());
  graph::Value indices(const Shape& shape, int64_t low, int64_t high);
  graph::Value keys();

  /// Int32 [batch, steps]. Rows start with any number of zeros, from none to all.
  graph::Value padded_tokens(int64_t steps, int64_t vocabulary);

  /// Asks that `variable`, from variable() or state(), become `value`. build() carries it out.
  void update(graph::Value variable, graph::Value value);

  const Values& sources() const { return sources_; }
  const std::vector<graph::VariablePtr>& variables() const { return variables_; }
  const std::vector<graph::Graph::Update>& updates() const { return updates_; }

  /// Gives every variable new values from its distribution.
  void assign_variables();

  std::vector<Tensor> draw_inputs(int64_t rows);

  /// Draws again, a few times at most, while Evaluation::margin is under `margin`.
  Sample sample(int64_t rows, double margin = 1e-5);

 private:
  graph::Value add_input(const graph::Type& type, Distribution distribution);

  graph::Graph graph_;
  RandomStream random_;
  Size size_;
  std::vector<std::function<Tensor(RandomStream&, int64_t rows)>> input_makers_;
  std::vector<graph::VariablePtr> variables_;
  std::vector<Distribution> variable_distributions_;
  std::vector<graph::Graph::Update> updates_;
  Values sources_;
};

}  // namespace tahr::test
