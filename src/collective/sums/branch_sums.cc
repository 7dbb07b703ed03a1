#include "collective/sums/branch_sums.h"

#include <algorithm>

#include "collective/shared_memory.h"
#include "core/memory.h"

namespace tahr::collective {
namespace {

constexpr int64_t kLineFloats = 16;
constexpr int64_t kCounterFloats = 4 * kLineFloats;
constexpr int64_t kTaskFloats = 16384;

// The gap between arrays that are read together, so that they do not map to the same cache sets.
constexpr int64_t kStaggerFloats = 19 * kLineFloats;

}  // namespace

BranchSums::BranchSums(Group& group, const Bucket& bucket, int64_t all_replicas, Arrays kind)
    : group_(group), bucket_(bucket) {
  // A process's arrays: the output, one for each replica, and one for each branch of several.
  const int64_t stride = whole_units(bucket.size, kLineFloats) * kLineFloats + kStaggerFloats;
  std::vector<int64_t> array_of_branch;
  int64_t own_arrays = 0;
  for (int process = 0; process < group.size(); ++process) {
    const IndexRange replicas = share_of(all_replicas, process, group.size());
    int64_t arrays = 1 + replicas.size();
    for (const IndexRange branch : branches_of(all_replicas, replicas)) {
      branches_.push_back({branch, process});
      const bool is_all = branch.size() == all_replicas;
      array_of_branch.push_back(branch.size() == 1 ? 1 + branch.begin - replicas.begin
                                : is_all           ? 0
                                                   : arrays++);
    }
    if (process == group.rank()) own_arrays = arrays;
  }

  const size_t bytes = (kCounterFloats + own_arrays * stride) * sizeof(float);
  if (kind == Arrays::Shared) memory_ = share_memory(group, bytes);
  is_shared_ = !memory_.empty();
  if (!is_shared_) {
    memory_.resize(group.size());
    memory_[group.rank()] = allocate(bytes);
  }
  const auto array = [&](int process, int64_t index) {
    auto* first = static_cast<float*>(memory_[process].get());
    return first != nullptr ? first + kCounterFloats + index * stride : nullptr;
  };
  for (size_t i = 0; i < branches_.size(); ++i) {
    branches_[i].values = array(branches_[i].process, array_of_branch[i]);
  }
  const IndexRange own = share_of(all_replicas, group.rank(), group.size());
  for (int64_t replica = own.begin; replica < own.end; ++replica) {
    inputs_.push_back(array(group.rank(), 1 + replica - own.begin));
    leaves_.push_back({{replica, replica + 1}, inputs_.back()});
  }
  const auto first_mapped =
      std::ranges::find_if(memory_, [](const auto& block) { return !!block; });
  output_ = all_replicas == 1 ? inputs_[0] : array(first_mapped - memory_.begin(), 0);
}

int64_t BranchSums::task_size() const { return whole_units(kTaskFloats, unit()) * unit(); }

int64_t BranchSums::tasks() const { return whole_units(bucket_.size, task_size()); }

void BranchSums::prepare(int64_t task) {
  prepare_range({task * task_size(), std::min((task + 1) * task_size(), bucket_.size)});
}

void BranchSums::prepare_range(IndexRange range) {
  for (const Branch& branch : branches_) {
    if (branch.process != group_.rank() || branch.replicas.size() == 1) continue;
    const int64_t first = branch.replicas.begin - leaves_[0].branch.begin;
    add_parts(std::span(leaves_).subspan(first, branch.replicas.size()), range.begin,
              {branch.values + range.begin, branch.values + range.end});
  }
}

}  // namespace tahr::collective
