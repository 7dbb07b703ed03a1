#pragma once

#include <vector>

#include "graph/graph.h"

// Ops that stand for several others, so that a back end can keep what lies between those in cache.
// Layers emit the plain ops, which the rewrites then recognize, whoever wrote them. A fused op's
// decomposition is its definition.

namespace tahr::graph {

/// Attention's extra operands, in the order of a node's inputs. All are optional.
struct AttentionExtras {
  Value bias;  ///< Added to the scores. Of four axes, which broadcast to [batch, H, T, S].
  Value mask;  ///< The same shape: 0 where a query may not see a key.
  Value keys;  ///< The rows' keys for random_uniform(), for dropout.
};

/// The extras of an Attention or AttentionGrad node.
AttentionExtras attention_extras(const Node& node);

/// Queries [batch, T, H, D], keys [batch, S, G, D] and values [batch, S, G, E] to [batch, T, H, E].
/// Each of the G heads of keys serves H / G neighbouring heads of queries. The node's second output
/// is the back end's own note to AttentionGrad, whose gradient of a bias is [batch, H, T, S].
Value attention(Value query, Value key, Value value, Attending attending,
                const AttentionExtras& extras = {});

/// Scales x to unit variance, or unit mean square, along the last axis.
Value normalize(Value x, const Normalizing& normalizing);

Value gelu(Value x, bool approximate);
Value plain_gelu(Value x, bool approximate);  ///< gelu() written in plain ops.

struct Classified {
  Value losses;  ///< [batch, T]. Zero where the label is no class.
  Value top;     ///< The argmax of the logits.
};

/// The cross-entropy of the logits x [batch, T, K] times w [K, V] plus `bias` [V], which is
/// optional, against Int32 `labels` [batch, T].
Classified softmax_cross_entropy(Value x, Value labels, Value w, Value bias, bool transposed);

/// The same graph with no fused op.
Graph decomposed(const Graph& graph);

}  // namespace tahr::graph
