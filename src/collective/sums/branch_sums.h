#pragma once

#include <memory>
#include <vector>

#include "collective/sums/arithmetic.h"
#include "collective/sums/sum.h"

namespace tahr::collective {

/// The first part of every ordered sum: a bucket's arrays, and the adding up of the branches of the
/// tree that one process has to itself.
class BranchSums : public Reduction {
 public:
  /// Which arrays each process has.
  enum class Arrays {
    Branches,
    Leaves,  ///< Each replica is a branch of its own.
    Shared,  ///< Branches, in memory that all map, with one output. This may fail: see is_shared().
  };

  float* input(int64_t replica) override { return inputs_[replica]; }
  float* output() override { return output_; }
  int64_t tasks() const override;
  void prepare(int64_t task) override;

  bool is_shared() const { return is_shared_; }

 protected:
  struct Branch {
    IndexRange replicas;
    int process = 0;
    float* values = nullptr;  ///< Null if this process cannot read the values.
  };

  /// The floats at the start of each process's memory that are left to derived classes.
  static constexpr int64_t kSpareFloats = 64;

  BranchSums(Group& group, const Bucket& bucket, int64_t all_replicas, Arrays kind);

  /// Adds up this process's branches over a range of the bucket.
  virtual void prepare_range(IndexRange range);

  bool is_own(size_t branch) const { return branches_[branch].process == group_.rank(); }

  /// The bucket is cut only at multiples of this: a cache line, or a table's row.
  int64_t unit() const;

  Group& group_;
  Bucket bucket_;
  std::vector<Branch> branches_;               ///< The branches of all the processes, in order.
  std::vector<std::shared_ptr<void>> memory_;  ///< By process, then whatever else is to be kept.

 private:
  int64_t task_size() const;

  std::vector<float*> inputs_;
  std::vector<Part> leaves_;
  float* output_ = nullptr;
  bool is_shared_ = false;
};

constexpr int64_t whole_units(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

/// Null, on every process, if they cannot share memory.
std::unique_ptr<Reduction> make_shared_sum(Group& group, const Bucket& bucket, int64_t replicas);

}  // namespace tahr::collective
