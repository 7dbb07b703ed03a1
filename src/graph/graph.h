#pragma once

#include <tahr/core/tensor.h>

#include <compare>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/attributes.h"
#include "graph/op.h"
#include "graph/variable.h"

namespace tahr::graph {

/// The length of the batch axis. It is always axis 0, no op merges it with another, and the only
/// ops that mix rows are sums over all of them. That is what lets a back end cut a batch anywhere.
inline constexpr int64_t kBatch = -2;

/// Float32 or, for indices, Int32. Other axes may be kUnknown, but not in a graph that is compiled.
struct Type {
  DType dtype = DType::Float32;
  Shape shape;

  bool batched() const { return !shape.empty() && shape[0] == kBatch; }

  /// The number of elements in one row if batched, else in the whole array.
  int64_t size() const;

  /// The shape with the batch axis bound.
  Shape with_rows(int64_t rows) const;

  bool operator==(const Type&) const = default;
};

class Graph;
struct Node;

/// One output of a node. A cheap handle, valid while its Graph lives.
class Value {
 public:
  Value() = default;
  Value(const Node* node, int output) : node_(node), output_(output) {}

  explicit operator bool() const { return node_ != nullptr; }

  const Node& node() const { return *node_; }
  int output() const { return output_; }
  Graph& graph() const;
  Op op() const;
  Value input(int position) const;
  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  bool batched() const { return type().batched(); }

  /// Identity, and the order of creation. For arithmetic, see equal() and greater().
  bool operator==(const Value&) const = default;
  std::strong_ordering operator<=>(const Value& other) const;

 private:
  const Node* node_ = nullptr;
  int output_ = 0;
};

/// What a node was made for, so that a profile can name it. No result depends on it.
struct Origin {
  enum class Role { Forward, Backward, Update };

  std::string layer;  ///< Such as "base/conv1".
  Role role = Role::Forward;
};

struct Node {
  Graph* graph = nullptr;
  int id = 0;  ///< The node's index in Graph::nodes(), where it follows all of its inputs.
  Op op = Op::Constant;
  std::vector<Value> inputs;
  Attributes attributes;
  std::vector<Type> types;  ///< One for each output.
  Origin origin;

  Value output(int position = 0) const { return {this, position}; }

  template <typename T>
  const T& get() const {
    return std::get<T>(attributes);
  }
};

/// A pure function from inputs and variables to outputs and the variables' next values.
/// Asking for the same node twice gives the same Value.
class Graph {
 public:
  struct Update {
    VariablePtr variable;
    Value value;
  };

  /// While a Scope lives, new nodes have the given origin.
  class Scope {
   public:
    Scope(Graph& graph, Origin origin);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Graph& graph_;
    Origin outer_;
  };

  Graph() = default;
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;

  /// The next argument of Program::run.
  Value input(const Type& type);
  Value variable(const VariablePtr& variable);
  Value constant(const Tensor& tensor);
  Value scalar(double value);

  /// The number of rows in this run's batch, as a float32 scalar.
  Value row_count();

  /// Adds a node, checking it against the op's shape rule. `stated` is the result's type, for the
  /// ops where the inputs do not determine it. Prefer the functions of ops.h.
  const Node& add(Op op, std::vector<Value> inputs, Attributes attributes = {},
                  const Type& stated = {});

  /// The next result of Program::run.
  void add_output(Value value);

  /// Makes `value` the variable's value after the run. Every read in the graph sees the old value.
  void update(const VariablePtr& variable, Value value);

  const Origin& origin() const { return origin_; }
  const std::deque<Node>& nodes() const { return nodes_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  const std::vector<Update>& updates() const { return updates_; }

  /// By node id: whether an output or an update depends on the node.
  std::vector<bool> live_nodes() const;

 private:
  std::deque<Node> nodes_;
  std::unordered_multimap<uint64_t, int> nodes_by_hash_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<Update> updates_;
  Origin origin_;
};

/// One line for each live node.
std::string to_string(const Graph& graph);

inline Graph& Value::graph() const { return *node_->graph; }
inline Op Value::op() const { return node_->op; }
inline Value Value::input(int position) const { return node_->inputs[position]; }
inline const Type& Value::type() const { return node_->types[output_]; }

inline std::strong_ordering Value::operator<=>(const Value& other) const {
  return std::pair(node_->id, output_) <=> std::pair(other.node_->id, other.output_);
}

}  // namespace tahr::graph
