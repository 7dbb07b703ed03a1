#include "collective/sums/ordered_sum.h"

#include <algorithm>

#include "core/memory.h"

namespace tahr::collective {
namespace {

constexpr int64_t kLeastSliceFloats = 4096;  // A shorter message is no cheaper.

}  // namespace

OrderedSum::~OrderedSum() { group_.forget(*this, std::move(memory_)); }

void* OrderedSum::new_bytes(size_t bytes) { return memory_.emplace_back(allocate(bytes)).get(); }

IndexRange OrderedSum::slice_of(int process) const {
  const int64_t owners = std::clamp<int64_t>(bucket_.size / kLeastSliceFloats, 1, group_.size());
  if (process >= owners) return {};
  const IndexRange units = share_of(whole_units(bucket_.size, unit()), process, owners);
  return {std::min(units.begin * unit(), bucket_.size), std::min(units.end * unit(), bucket_.size)};
}

void OrderedSum::start() {
  if (group_.size() > 1) group_.start(*this);
}

void OrderedSum::finish() {
  if (group_.size() > 1) group_.wait(*this);
}

void OrderedSum::begin(Transport& transport, int tag) {
  tag_ = tag;
  is_added_ = slice_of(group_.rank()).size() == 0;
  for (size_t branch = 0; branch < branches_.size() && !is_added_; ++branch) {
    if (!is_own(branch)) receive_part(transport, tag, branch);
  }
  // Each process starts with its neighbour, so that no owner hears from all at once.
  for (int turn = 1; turn < group_.size(); ++turn) {
    const int owner = (group_.rank() + turn) % group_.size();
    if (slice_of(owner).size() == 0) continue;
    receive_sums(transport, tag + 1, owner);
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      if (is_own(branch)) send_part(transport, tag, branch, owner);
    }
  }
}

bool OrderedSum::advance(Transport& transport) {
  if (!is_added_ && parts_.test(transport)) {
    is_added_ = true;
    add_slice();
    for (int turn = 1; turn < group_.size(); ++turn) {
      send_sums(transport, tag_ + 1, (group_.rank() + turn) % group_.size());
    }
  }
  return requests.test(transport) && is_added_;
}

}  // namespace tahr::collective
