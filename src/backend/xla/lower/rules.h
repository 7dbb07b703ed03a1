#pragma once

#include <map>

#include "backend/xla/hlo/ops.h"
#include "backend/xla/lower/lower.h"
#include "graph/graph.h"

namespace tahr::backend::xla {

/// One replica's arrays, as the nodes of a graph are lowered in order.
///
/// A batch always has the compiled number of rows. The spare ones repeat a real row, so they are
/// finite wherever it is, and an op that sums over the batch need zero them in only one factor.
class Replica {
 public:
  /// `rows` is a float32 scalar.
  Replica(hlo::Array rows, int64_t max_rows) : rows_(rows), max_rows_(max_rows) {}

  hlo::Code& code() const { return rows_.code(); }
  hlo::Array rows() const { return rows_; }
  Shape shape_of(graph::Value value) const { return value.type().with_rows(max_rows_); }

  hlo::Array& operator[](graph::Value value) { return arrays_[value]; }

  /// `batch` with zeros in its spare rows.
  hlo::Array real_rows(hlo::Array batch) const;

  /// What a Recurrent node has kept for its gradient.
  hlo::Arrays& history(const graph::Node& node) { return histories_[node.id]; }

 private:
  hlo::Array rows_;
  int64_t max_rows_;
  std::map<graph::Value, hlo::Array> arrays_;
  std::map<int, hlo::Arrays> histories_;
};

/// A node about to be lowered.
struct Site {
  const graph::Node& node;
  Replica& replica;
  hlo::Arithmetic arithmetic;
  const Target& target;

  hlo::Array input(int position) const { return replica[node.inputs[position]]; }
  Shape shape() const { return replica.shape_of(node.output()); }
};

/// Lowers any op but the leaves and AllReduce. Returns an array for each output.
hlo::Arrays lower_op(const Site& site);

hlo::Array lower_conv(const Site& site);
hlo::Array lower_conv_input_grad(const Site& site);
hlo::Array lower_conv_filter_grad(const Site& site);
hlo::Arrays lower_max_pool(const Site& site);
hlo::Array lower_max_pool_grad(const Site& site);

/// These rules also lower the ops' gradients.
hlo::Array lower_resize(const Site& site);
hlo::Array lower_warp(const Site& site);

/// Lowers an Attention or AttentionGrad node that fits_cudnn_attention().
hlo::Arrays lower_attention(const Site& site);

hlo::Arrays lower_scan(const Site& site);
hlo::Arrays lower_recurrent(const Site& site);

/// Behind a look-up, this also gives the ScatterAdd of the table's gradient its array.
hlo::Arrays lower_recurrent_grad(const Site& site);

}  // namespace tahr::backend::xla
