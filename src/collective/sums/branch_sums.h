#pragma once

#include <atomic>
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
    Shared,  ///< A host's processes map each other's, and have one output. See is_shared().
  };

  float* input(int64_t replica) override { return inputs_[replica]; }
  float* output() override { return output_; }
  int64_t tasks() const override;
  void prepare(int64_t task) override;

  /// False, on every process, if sharing has failed on any.
  bool is_shared() const { return is_shared_; }

 protected:
  struct Branch {
    IndexRange replicas;
    int process = 0;
    float* values = nullptr;  ///< Null if this process cannot read the values.
  };

  /// The places of counters in each process's memory, a cache line apart. They only grow.
  enum Counter { kStarted = 0, kClaimed = 8, kAdded = 16, kFinished = 24 };

  BranchSums(Group& group, const Bucket& bucket, int64_t all_replicas, Arrays kind);

  /// Adds up this process's branches over a range of the bucket.
  virtual void prepare_range(IndexRange range);

  bool is_own(size_t branch) const { return branches_[branch].process == group_.rank(); }

  std::atomic_ref<int64_t> counter(int process, Counter which) const {
    static_assert(std::atomic_ref<int64_t>::is_always_lock_free);
    return std::atomic_ref(static_cast<int64_t*>(memory_[process].get())[which]);
  }

  /// The bucket is cut only at multiples of this: a cache line.
  static constexpr int64_t unit() { return 16; }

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

/// For processes on one host. Null, on every process, if they cannot share memory.
std::unique_ptr<Reduction> make_shared_sum(Group& group, const Bucket& bucket, int64_t replicas);

/// For any placement, and for compressed buckets.
std::unique_ptr<Reduction> make_tree_sum(Group& group, const Bucket& bucket, int64_t replicas,
                                         BranchSums::Arrays kind);

}  // namespace tahr::collective
