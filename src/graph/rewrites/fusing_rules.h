#pragma once

#include "graph/rewrites/rewrite_rules.h"

// The rules that recognize a transformer's parts. They run before the other rules, which would move
// the patterns that these look for.

namespace tahr::graph {

Value fuse_attention(Value value, Rewriter& rewriter);
Value fuse_normalization(Value value, Rewriter& rewriter);
Value fuse_gelu(Value value, Rewriter& rewriter);
Value fuse_cross_entropy(Value value, Rewriter& rewriter);
Value split_low_rank(Value value, Rewriter& rewriter);

}  // namespace tahr::graph
