#pragma once

#include <map>
#include <vector>

#include "formats/serving/target.h"

namespace tahr::formats::serving {

/// A value in the target, whose axes may lie there in another order. They stay in it until an
/// operation needs a different one, so a run of convolutions or of recurrent layers is transposed
/// once at each end, and Transpose itself writes nothing.
struct Placed {
  Ref ref;
  graph::Axes order;  ///< For each axis of `ref`, the value's axis.
  Shape shape;        ///< The value's shape, in its own order of axes.

  /// Where the value's `axis` lies in `ref`.
  int place_of(int64_t axis) const;
  Length length(int axis) const;
  Ref arranged(const graph::Axes& wanted) const;

  /// `to` must have at most one unknown length, or else just this value's.
  Placed reshaped(const Shape& to) const;
};

/// 0, 1, ..., rank - 1.
graph::Axes natural_order(size_t rank);

/// What the ops that have been translated so far have become.
class Translation {
 public:
  Translation(Target& target, std::map<graph::Value, int> uses)
      : target_(target), uses_(std::move(uses)) {}

  Target& target() const { return target_; }
  bool is_fixed(graph::Value value) const { return target_.fixed_values().contains(value); }
  bool is_ready(graph::Value value) const { return placed_.contains(value) || is_fixed(value); }

  /// How often each needed value is read.
  const std::map<graph::Value, int>& uses() const { return uses_; }

  Placed placed(graph::Value value);
  Ref arranged(graph::Value value, const graph::Axes& order);

  /// The value as booleans: true where it is not zero.
  Ref condition(graph::Value value, const graph::Axes& order);

  /// The order that `value` has, unless its last axis is not last there.
  graph::Axes order_keeping_last(graph::Value value);

  /// The order in which `operands` best meet in a result of `shape`.
  graph::Axes common_order(const std::vector<graph::Value>& operands, const Shape& shape);

  /// The size of the request's batch.
  Length rows() const { return placed_.begin()->second.length(0); }

  /// A comparison's `ref` may stay boolean.
  void set(graph::Value value, Ref ref, graph::Axes order);
  void set(graph::Value value, Ref ref) { set(value, std::move(ref), natural_order(value.rank())); }

 private:
  Target& target_;
  std::map<graph::Value, int> uses_;
  std::map<graph::Value, Placed> placed_;
};

// Each of these translates the ops of its name.

void translate_move(Translation& translation, const graph::Node& node);
void translate_stand_in(Translation& translation, const graph::Node& node);
void translate_resize(Translation& translation, const graph::Node& node);
void translate_recurrent(Translation& translation, const graph::Node& node);

/// Makes `result` the Conv or ConvInputGrad `node`, with its epilogue.
void translate_convolution(Translation& translation, const graph::Node& node,
                           const Epilogue& epilogue, graph::Value result);

/// Makes `result` the maxima or the means of the windows of `node`. False if the target cannot.
bool translate_pooling(Translation& translation, const graph::Node& node, const Function& function,
                       graph::Value result);

/// The order in which the target's windows take sequences or images of `rank` axes.
graph::Axes image_order(const Target& target, int rank);

}  // namespace tahr::formats::serving
