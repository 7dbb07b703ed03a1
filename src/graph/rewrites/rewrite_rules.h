#pragma once

#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tahr::graph {

/// What a rule may ask about the graph, and how it has its own new nodes rewritten.
class Rewriter {
 public:
  Rewriter(int64_t rows, int pass, const std::vector<std::string_view>& only);

  /// `value`, or what the first rule that fires on it gives. Its inputs must be rewritten already.
  Value improve(Value value);

  /// A shared value has other users, which would keep alive what a rule means to replace.
  void mark_shared(Value value) { shared_.insert(value); }
  bool is_shared(Value value) const { return shared_.contains(value); }

  /// Whether the value depends on variables and constants alone.
  bool is_static(Value value);

  int64_t rows() const { return rows_; }

 private:
  using Apply = Value(Value, Rewriter&);

  int64_t rows_;
  std::vector<Apply*> rules_;
  std::set<Value> shared_;
  std::vector<bool> static_nodes_;
};

struct RewriteRule {
  /// The passes over the graph.
  static constexpr int kFirst = 1;
  static constexpr int kSecond = 2;

  std::string_view name;  ///< For TAHR_DISABLE.

  /// An equal, cheaper value, or an empty one where the rule does not apply.
  Value (*apply)(Value value, Rewriter& rewriter);
  int passes = kSecond;
};

std::span<const RewriteRule> rewrite_rules();

}  // namespace tahr::graph
