#include "backend/cpu/tokens/token_sets.h"

#include <algorithm>
#include <utility>

#include "graph/ops.h"

namespace tahr::backend::cpu {
namespace {

using graph::kBatch;
using graph::Value;

constexpr size_t kMostCrossedTerms = 64;

template <typename T>
int place_among(std::vector<T>& known, T item) {
  auto found = std::ranges::find(known, item);
  if (found == known.end()) found = known.insert(found, std::move(item));
  return static_cast<int>(found - known.begin());
}

}  // namespace

TokenSets::TokenSets() : formulas_{Formula{Term()}, Formula()} {}

TokenSet TokenSets::name_of(const Basic& basic) {
  return name_of(Formula{Term{place_among(basics_, basic)}});
}

TokenSet TokenSets::name_of(Formula formula) {
  const Formula all = formula;
  std::erase_if(formula, [&](const Term& term) {
    return std::ranges::any_of(all, [&](const Term& other) {
      return other.size() < term.size() && std::ranges::includes(term, other);
    });
  });
  return place_among(formulas_, std::move(formula));
}

TokenSet TokenSets::where_nonzero(Value value) { return name_of(Basic{value}); }

TokenSet TokenSets::steps_between(int64_t begin, int64_t end) {
  return name_of(Basic{.begin = begin, .end = end});
}

TokenSet TokenSets::seen_by(TokenSet queries, Value mask, bool zeroes) {
  const bool is_alike_for_all = mask.shape()[2] == 1;
  return name_of(
      Basic{.value = mask, .queries = is_alike_for_all ? kAll : queries, .zeroes = zeroes});
}

bool TokenSets::is_within(TokenSet inner, TokenSet outer) const {
  return inner == outer || std::ranges::all_of(formulas_[inner], [&](const Term& term) {
           return std::ranges::any_of(formulas_[outer], [&](const Term& other) {
             return std::ranges::includes(term, other);
           });
         });
}

TokenSet TokenSets::either(TokenSet a, TokenSet b) {
  if (is_within(a, b)) return b;
  if (is_within(b, a)) return a;
  Formula joined = formulas_[a];
  joined.insert(formulas_[b].begin(), formulas_[b].end());
  return name_of(std::move(joined));
}

TokenSet TokenSets::both(TokenSet a, TokenSet b) {
  if (is_within(b, a)) return b;
  if (is_within(a, b) || formulas_[a].size() * formulas_[b].size() > kMostCrossedTerms) return a;
  Formula crossed;
  for (const Term& left : formulas_[a]) {
    for (Term term : formulas_[b]) {
      term.insert(left.begin(), left.end());
      crossed.insert(std::move(term));
    }
  }
  return name_of(std::move(crossed));
}

int64_t TokenSets::most_in_a_row(TokenSet set, int64_t steps) const {
  int64_t total = 0;
  for (const Term& term : formulas_[set]) {
    int64_t least = steps;
    for (const int id : term) {
      if (!basics_[id].value) least = std::min(least, basics_[id].end - basics_[id].begin);
    }
    total += least;
  }
  return std::clamp<int64_t>(total, 1, steps);
}

Value TokenSets::mask_of(const Basic& basic, int64_t steps, graph::Graph& graph, const Copy& copy) {
  if (!basic.value) {
    Tensor inside(DType::Float32, {steps});
    std::fill_n(inside.values<float>().begin() + basic.begin, basic.end - basic.begin, 1.F);
    return graph.constant(inside);
  }
  Value shown = 1 - equal(copy(basic.value), 0);
  if (basic.queries < 0) return reshape(shown, {kBatch, steps});

  if (!basic.zeroes) shown = maximum(shown, 1 - max(shown, {3}, graph::Keep::Dims));
  shown = max(shown, {1});
  const int64_t queries = shown.shape()[1];
  if (queries == 1) return reshape(shown, {shown.shape()[0], steps});
  const Value asking = mask_of(basic.queries, queries, graph, copy);
  const Value seen = shown.batched() ? batch_matmul(reshape(asking, {kBatch, 1, queries}), shown)
                                     : matmul(asking, reshape(shown, {queries, steps}));
  return greater(reshape(seen, {kBatch, steps}), 0);
}

Value TokenSets::mask_of(TokenSet set, int64_t steps, graph::Graph& graph, const Copy& copy) {
  if (const auto known = masks_.find({set, steps}); known != masks_.end()) return known->second;
  Value total = graph.scalar(0);
  for (const Term& term : formulas_[set]) {
    Value product = graph.scalar(1);
    for (const int id : term) product = product * mask_of(basics_[id], steps, graph, copy);
    total = total + product;
  }
  return masks_[{set, steps}] = broadcast(total, {kBatch, steps});
}

}  // namespace tahr::backend::cpu
