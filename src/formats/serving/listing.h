#pragma once

#include <tahr/core/tensor.h>

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/serving/message.h"

namespace tahr::formats::serving {

/// A node of an exported graph. Its outputs are called NAME, NAME:1, NAME:2, and so on.
struct Operation {
  std::string op;
  std::vector<std::string> inputs;
  Message attributes;  ///< As fields of the format's own message for a node.
  int outputs = 1;
  std::vector<std::string> captured;  ///< What its subgraphs read from the enclosing graph.
  Tensor value;                       ///< The elements of a tensor that is stored beside the nodes.
  std::string name;

  std::string output(int position) const;
};

/// The operations of a graph, or of a loop's body, each after its inputs.
class Listing {
 public:
  /// An earlier operation that computes the same, or null.
  const Operation* twin_of(const Operation& operation) const;

  /// `operation` must have its name already.
  const Operation& add(Operation operation);

  /// The operation that makes `output`. Null for an input of the graph.
  const Operation* producer_of(std::string_view output) const;

  /// The operations that `results` depend on. The others are left over from patterns that were
  /// fused.
  std::vector<const Operation*> needed_for(const std::vector<std::string>& results) const;

 private:
  std::deque<Operation> operations_;
  std::map<std::string, const Operation*, std::less<>> by_name_;
  std::map<std::string, const Operation*> by_content_;
};

std::string_view bytes_of(const Tensor& tensor);

}  // namespace tahr::formats::serving
