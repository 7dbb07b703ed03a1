#pragma once

#include <tahr/core/tensor.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tahr::graph {

/// A variable's value where a device has left it.
class RemoteValue {
 public:
  virtual ~RemoteValue() = default;
  virtual void copy_to(Tensor& value) const = 0;
};

/// A float32 array that outlives a step: a weight, an optimizer slot, or a named scalar such as
/// the learning rate. Every graph and Program that names it shares it.
class Variable {
 public:
  /// Is told before each change, while the variable still has its old value.
  class Watcher {
   public:
    virtual ~Watcher() = default;
    virtual void before_change() = 0;
    virtual void before_change(std::span<const int32_t> rows) = 0;
  };

  Variable(std::string name, const Tensor& value);

  /// All zeros, which take no memory until they are written.
  static std::shared_ptr<Variable> zeros(std::string name, const Shape& shape);

  const std::string& name() const { return name_; }
  const Shape& shape() const { return value_.shape(); }

  /// The value changes with later steps: clone() it to keep it. Waits for a device that has a newer
  /// value.
  const Tensor& value() const;

  /// Copies `value` in, which must have the same shape. No Program needs recompiling.
  void assign(const Tensor& value);
  void assign(float scalar);

  /// The elements, to change in place.
  std::span<float> edit();

  /// Moves to new memory, so that whoever shares the old keeps its value. Only this changes the
  /// elements' address.
  void relocate() { value_ = value_.clone(); }

  /// As edit(), for a change of only these rows along axis 0.
  std::span<float> edit_rows(std::span<const int32_t> rows);

  /// Grows with each change, so that a back end knows when what it derived is stale.
  uint64_t version() const { return version_; }

  /// Assigns a value that a device holds. It is fetched only if the host reads the variable.
  void assign(std::shared_ptr<const RemoteValue> value);

  /// The value that is not yet fetched, if any; and the memory that it would be fetched into.
  const RemoteValue* remote() const { return newer_.get(); }
  const Tensor& memory() const { return value_; }

  void add_watcher(Watcher& watcher) { watchers_.push_back(&watcher); }
  void remove_watcher(Watcher& watcher) { std::erase(watchers_, &watcher); }

 private:
  void begin_change();

  std::string name_;
  mutable Tensor value_;
  mutable std::shared_ptr<const RemoteValue> newer_;
  uint64_t version_ = 1;
  std::vector<Watcher*> watchers_;
};

using VariablePtr = std::shared_ptr<Variable>;

}  // namespace tahr::graph
