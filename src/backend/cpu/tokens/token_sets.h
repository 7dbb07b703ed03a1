#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "graph/graph.h"

namespace tahr::backend::cpu {

/// Names a set of the tokens of a batch [rows, steps], which the data will fill.
using TokenSet = int;

/// Unions of intersections of a few basic sets, kept simple enough that equal formulas get one
/// name.
class TokenSets {
 public:
  static constexpr TokenSet kAll = 0;
  static constexpr TokenSet kEmpty = 1;

  TokenSets();

  /// `value` has one number for each token.
  TokenSet where_nonzero(graph::Value value);
  TokenSet steps_between(int64_t begin, int64_t end);
  /// The keys that an Attention's mask shows to `queries`. Unless `zeroes`, a query that may see
  /// none sees all.
  TokenSet seen_by(TokenSet queries, graph::Value mask, bool zeroes);

  TokenSet either(TokenSet a, TokenSet b);
  TokenSet both(TokenSet a, TokenSet b);  ///< Or a larger set, if the formula would be long.

  int64_t most_in_a_row(TokenSet set, int64_t steps) const;

  using Copy = std::function<graph::Value(graph::Value)>;

  /// Adds to `graph` an array [batch, steps] that is positive at the set's tokens and else zero.
  /// `copy` gives what stands there for a value that a set was made with.
  graph::Value mask_of(TokenSet set, int64_t steps, graph::Graph& graph, const Copy& copy);

 private:
  struct Basic {
    graph::Value value;  // Empty for a range of steps.
    int64_t begin = 0;
    int64_t end = 0;
    TokenSet queries = -1;  // The queries, if `value` is a mask.
    bool zeroes = false;

    bool operator==(const Basic&) const = default;
  };
  using Term = std::set<int>;  // An intersection of basic sets.
  using Formula = std::set<Term>;

  TokenSet name_of(const Basic& basic);
  TokenSet name_of(Formula formula);
  bool is_within(TokenSet inner, TokenSet outer) const;
  graph::Value mask_of(const Basic& basic, int64_t steps, graph::Graph& graph, const Copy& copy);

  std::vector<Basic> basics_;
  std::vector<Formula> formulas_;
  std::map<std::pair<TokenSet, int64_t>, graph::Value> masks_;
};

}  // namespace tahr::backend::cpu
