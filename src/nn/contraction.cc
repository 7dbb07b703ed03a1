// Any sum of products, as the graph's matrix products.

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "nn/array_ops.h"

namespace tahr::nn {
namespace {

using graph::kBatch;
using graph::Value;
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int axis_of(const Labelled& x, int label) {
  return static_cast<int>(std::ranges::find(x.labels, label) - x.labels.begin());
}

Labels joined(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape lengths_of(const Labelled& x, const Labels& labels) {
  Shape lengths;
  for (const int label : labels) {
    lengths.push_back(has(x.labels, label) ? x.value.shape()[axis_of(x, label)] : 1);
  }
  return lengths;
}

/// x with its axes in the order of `labels`, and an axis of length 1 for each label that it lacks.
Value arrange(const Labelled& x, const Labels& labels) {
  graph::Axes order;
  for (const int label : labels) {
    if (has(x.labels, label)) order.push_back(axis_of(x, label));
  }
  return reshape(transpose(x.value, order), lengths_of(x, labels));
}

/// Sums over the labels that nothing else needs, and drops the axes that `other` stretches.
Labelled simplify(const Labelled& x, const Labels& needed, const Labelled& other = {}) {
  graph::Axes summed;
  Labels kept;
  for (const int label : x.labels) {
    const int64_t length = lengths_of(x, {label})[0];
    const bool stretched = length == 1 && lengths_of(other, {label})[0] != 1;
    if (stretched || (!has(needed, label) && !has(other.labels, label))) {
      summed.push_back(axis_of(x, label));
    } else {
      kept.push_back(label);
    }
  }
  return {sum(x.value, summed), kept};
}

/// A stack of matrices. The batch's label, if it has none, is added.
Value as_matrices(const Labelled& x, const Shape& stack_shape, const Labels& stack,
                  const Labels& rows, const Labels& columns) {
  Shape shape = lengths_of(x, stack);
  shape.insert(shape.end(), {product_of(lengths_of(x, rows)), product_of(lengths_of(x, columns))});
  const Value matrices = reshape(arrange(x, joined(joined(stack, rows), columns)), shape);
  if (matrices.batched() || stack_shape[0] != kBatch) return matrices;
  shape[0] = kBatch;
  return broadcast(matrices, shape);
}

Labelled multiply(Labelled a, Labelled b, const Labels& needed) {
  a = simplify(a, needed, b);
  b = simplify(b, needed, a);
  if (b.value.batched() && !a.value.batched()) std::swap(a, b);
  Labels stack;
  Labels inner;
  Labels left;
  Labels right;
  for (const int label : a.labels) {
    (!has(b.labels, label) ? left : has(needed, label) ? stack : inner).push_back(label);
  }
  std::ranges::copy_if(b.labels, std::back_inserter(right),
                       [&](int label) { return !has(a.labels, label); });
  if (inner.empty() || a.value.type().dtype == DType::Int32) {  // Matrix products are of floats.
    const Labels all = joined(a.labels, right);
    return simplify({arrange(a, all) * arrange(b, all), all}, needed);
  }

  const Shape columns = lengths_of(b, right);
  const int64_t depth = product_of(lengths_of(a, inner));
  if (!stack.empty() && a.value.batched() && !b.value.batched()) {
    stack.insert(stack.begin(), left.front());
    left.erase(left.begin());
  }
  const Labels leading = joined(stack, left);
  Shape shape = lengths_of(a, leading);
  Value product;
  if (stack.empty()) {
    Shape rows = left.empty() ? Shape{1} : shape;
    const Value matrix = reshape(arrange(b, joined(inner, right)),
                                 {product_of(lengths_of(b, inner)), product_of(columns)});
    rows.push_back(depth == kUnknown ? matrix.shape()[0] : depth);
    const Value x = arrange(a, joined(left, inner));
    product = matmul(reshape(x, rows), matrix);
  } else {
    product = batch_matmul(as_matrices(a, shape, stack, left, inner),
                           as_matrices(b, shape, stack, inner, right));
  }
  shape.insert(shape.end(), columns.begin(), columns.end());
  return {reshape(product, shape), joined(leading, right)};
}

void check_labels(const std::vector<Labelled>& factors, const Labels& result) {
  std::map<int, int64_t> lengths;
  for (const auto& [value, labels] : factors) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (std::ranges::count(labels, labels[axis]) > 1) reject("a diagonal is not supported");
      const int64_t length = value.shape()[axis];
      int64_t& known = lengths.try_emplace(labels[axis], 1).first->second;
      if (length == kBatch && (result.empty() || result[0] != labels[0])) {
        reject_mixing("a result whose first axis is not the batch's");
      }
      if (length == 1 || length == known) continue;
      if (known != 1 && (known == kBatch || length == kBatch)) {
        reject_mixing("a product of the batch axis with another");
      }
      if (known > 1 && length > 1)
        reject("axes of lengths {} and {} cannot be multiplied", known, length);
      if (known == 1 || known == kUnknown) known = length;
    }
  }
  for (const int label : result) {
    if (!lengths.contains(label) || std::ranges::count(result, label) > 1) {
      reject("each axis of the result must be a different one of the operands'");
    }
  }
}

/// Letters are their own labels. The axes of "..." count down from -1, last to first.
Labels parse_term(std::string_view term, int rank) {
  const size_t dots = term.find("...");
  const int letters = static_cast<int>(term.size()) - (dots == std::string_view::npos ? 0 : 3);
  if (rank < letters || (dots == std::string_view::npos && rank != letters)) {
    reject("the subscripts '{}' do not fit an operand with {} axes", term, rank);
  }
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int label = letters - rank; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else if (const char lower = static_cast<char>(term[i] | 0x20); lower >= 'a' && lower <= 'z') {
      labels.push_back(term[i]);
    } else {
      reject("subscripts must be letters or one '...', got '{}'", term);
    }
  }
  return labels;
}

}  // namespace

Value contract(const std::vector<Labelled>& factors, const Labels& result) {
  check_labels(factors, result);
  Labelled total = factors[0];
  for (size_t i = 1; i < factors.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < factors.size(); ++later) {
      needed = joined(needed, factors[later].labels);
    }
    total = multiply(total, factors[i], needed);
  }
  return arrange(simplify(total, result), result);
}

Value einsum(std::string_view subscripts, const std::vector<Value>& operands) {
  std::string text(subscripts);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
    reject("the subscripts '{}' are not those of {} operands", subscripts, operands.size());
  }
  std::vector<Labelled> factors;
  std::map<int, int> counts;
  for (const Value operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    factors.push_back({operand, parse_term(term, operand.rank())});
    for (const int label : factors.back().labels) ++counts[label];
  }
  Labels result;
  for (const auto& [label, count] : counts) {
    if (label < 0 || (count == 1 && arrow == std::string::npos)) result.push_back(label);
  }
  if (arrow != std::string::npos) {
    const std::string_view term = std::string_view(text).substr(arrow + 2);
    const auto hidden = term.find("...") == std::string_view::npos ? 0 : std::ssize(result) - 3;
    result = parse_term(term, static_cast<int>(std::ssize(term) + hidden));
  }
  return contract(factors, result);
}

}  // namespace tahr::nn
