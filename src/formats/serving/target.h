#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "formats/serving/fixed_values.h"
#include "formats/serving/listing.h"
#include "formats/serving/ref.h"
#include "graph/graph.h"
#include "nn/options/spec.h"

namespace tahr::formats::serving {

/// What goes before and after one axis.
struct Margins {
  Length before = 0;
  Length after = 0;
};

/// A window on a batch of sequences or images.
struct Sliding {
  graph::Window window;
  Lengths lengths;  ///< The input's lengths along the one or two sliding axes.
  int64_t channels = 0;

  int axes() const { return static_cast<int>(lengths.size()); }

  /// The padding, as numbers wherever it does not depend on an unknown length.
  Margins margins(int axis) const;
  bool has_known_margins() const;

  /// Whether the padding is unknown, and of a kind that runtimes do not all work out alike.
  bool needs_padding_first() const;
};

/// What follows a product. Runtimes fuse the three, if nothing stands between them.
struct Epilogue {
  Ref bias;  ///< A vector, or empty.
  std::optional<Function> activation;
};

/// One direction of a recurrent layer, from its input on. The weights are fixed values.
struct Direction {
  graph::Recurrence recurrence;
  graph::Value kernel;
  graph::Value recurrent_kernel;
  graph::Value bias;            ///< May be empty.
  graph::Value candidate_bias;  ///< Only for a Cell::Gru.
  Refs initial_states;          ///< Each [batch, H]. None for zeros.
};

/// A loop over axis 0 of `sequences`.
struct Loop {
  Refs states;
  Refs sequences;
  Refs weights;
  bool reverse = false;
  bool records = false;  ///< Whether the first state's value after each step is wanted.

  /// The next states, from the present ones, one step of each sequence, and the weights.
  std::function<Refs(const Refs&, const Refs&, const Refs&)> step;
};

/// A format's graph being written: the operations that a translation of Tahr's ops may use. Axes
/// are numbered as the tensors lie in that graph.
class Target {
 public:
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  const Listing& listing() const { return listing_; }
  FixedValues& fixed_values() { return fixed_values_; }

  /// New operations are named after this layer.
  void set_layer(const std::string& layer) { layer_ = layer; }

  /// `stem`, with a suffix if it is taken. No operation will get that name.
  std::string claim(const std::string& stem) { return names_.next(stem); }

  Ref fixed(graph::Value value);
  Ref constant(const Tensor& tensor);
  Ref scalar(double number, Element element);
  Ref index(int64_t number) { return scalar(static_cast<double>(number), index_element_); }
  Ref lengths(const Lengths& all);
  Ref reshape(const Ref& x, const Lengths& shape);

  /// 0, 1, ..., count - 1.
  Ref range(const Length& count);

  virtual bool has(const Function& function) const = 0;

  /// Whether runtimes compute the function correctly when it is applied to `x`. Otherwise its
  /// formula is spelt out.
  virtual bool is_safe(const Function& /*function*/, const Ref& /*x*/) const { return true; }

  /// `alpha` is LeakyRelu's.
  virtual Ref apply(const Function& function, const Refs& operands, std::optional<float> alpha) = 0;
  virtual Ref cast(const Ref& x, Element element) = 0;

  virtual Length length(const Ref& x, int axis) = 0;
  virtual Ref transpose(const Ref& x, const graph::Axes& permutation) = 0;
  virtual Ref concat(const Refs& parts, int axis) = 0;
  virtual Ref gather(const Ref& x, const Ref& indices, int axis) = 0;

  /// As in Python.
  virtual Ref slice(const Ref& x, int axis, const Length& start, const Length& stop,
                    int64_t step) = 0;

  /// With margins for every axis, and a scalar to fill them with: by default zero.
  virtual Ref pad(const Ref& x, const std::vector<Margins>& margins, const Ref& filling) = 0;

  /// The axes stay, with length 1.
  virtual Ref reduce(const Function& function, const Ref& x, int rank, const graph::Axes& axes) = 0;
  virtual Ref running_sum(const Ref& x, int axis) = 0;
  virtual Ref argmax(const Ref& x, int axis) = 0;

  /// The int32 places of the `k` largest along the last axis.
  virtual Ref top_k(const Ref& x, int64_t k) = 0;

  /// Picks elements along `last_axis`. The indices are in range, and have the other axes of x.
  virtual Ref take_along(const Ref& x, const Ref& indices, int last_axis) = 0;

  /// LayerNormalization of the last axis. Empty if the format has no operation for it.
  virtual Ref normalize(const Ref& /*x*/, const Ref& /*scale*/, const Ref& /*shift*/,
                        float /*epsilon*/) {
    return {};
  }

  /// x [..., depth] times a matrix. `shape` is the result's.
  virtual Ref product(const Ref& x, int64_t depth, const Ref& matrix, const Lengths& shape,
                      const Epilogue& epilogue) = 0;

  /// Whether the next four operations have their channels after the batch's axis, or else last.
  virtual bool channels_first() const = 0;
  virtual Ref convolve(const Ref& x, const Sliding& sliding, graph::Value filter,
                       const Epilogue& epilogue) = 0;

  /// The result has `channels`, and `tails` more places on each axis than the windows cover.
  virtual Ref convolve_transposed(const Ref& x, const Sliding& sliding, graph::Value filter,
                                  int64_t channels, std::array<int64_t, 2> tails,
                                  const Epilogue& epilogue) = 0;

  /// `function` is kMaximumOver or kMeanOver. Padding counts for neither.
  virtual Ref pool(const Function& function, const Ref& x, const Sliding& sliding) = 0;

  /// Resizes images to `extent`, by Nearest or Linear. `factors` are 0 unless `extent` is a
  /// multiple of the images' size.
  virtual Ref resize(const Ref& x, graph::Interpolation interpolation, const Lengths& extent,
                     std::array<int64_t, 2> factors) = 0;

  /// Returns the first state's value after each step, which is empty unless `loop.records`, and
  /// then the last states.
  virtual Refs loop(const Loop& loop) = 0;

  /// Whether recurrent() can express the cell. Otherwise the cell is spelt out in a loop.
  virtual bool has_operation_for(const graph::Recurrence& /*recurrence*/) const { return false; }

  /// One direction, or a forward and a backward one, on x [T, batch, features] with a mask
  /// [T, batch] or none. For each, the sequence [T, batch, H] and the last states.
  virtual std::vector<Refs> recurrent(const Ref& /*x*/, const Ref& /*mask*/,
                                      const std::vector<Direction>& /*directions*/) {
    return {};
  }

 protected:
  explicit Target(Element index_element) : index_element_(index_element) {}

  /// Adds the operation, named after `stem` or else its layer, unless an equal one exists already.
  const Operation& add(Operation operation, const std::string& stem = {});
  Ref add(std::string_view op, const Refs& inputs, Element result, Message attributes = {});

  /// Runs `action`, whose operations go into a listing of their own.
  Listing apart(const std::function<void()>& action);

  /// The type of `function`'s result.
  static Element result_of(const Function& function, const Refs& operands);
  static Element element_of(DType dtype);

  /// A tensor in the file: one of the model's weights, if it has a name.
  virtual Ref store(const Tensor& tensor, const std::string& weight_name) = 0;

  /// The numbers from `start` up to `limit` by `step`, which are all scalars.
  virtual Ref count(const Ref& start, const Ref& limit, const Ref& step) = 0;

 private:
  Element index_element_;
  Listing listing_;
  nn::UniqueNames names_;
  std::string layer_;
  FixedValues fixed_values_;
  std::map<graph::Value, Ref> stored_;
};

/// The name with only the characters that every reader takes in a node's name.
std::string plain_name(std::string name);

}  // namespace tahr::formats::serving
