#include <algorithm>

#include "collective/sums/branch_sums.h"
#include "core/trace.h"

namespace tahr::collective {
namespace {

constexpr int64_t kPieceFloats = 16384;

// Sums a bucket among processes on one host. Nothing is copied: each process adds pieces of the
// bucket straight from shared memory, until none is left. A process that is ahead thus does the
// work of one that is behind.
class SharedSum final : public BranchSums, private Operation {
 public:
  SharedSum(Group& group, const Bucket& bucket, int64_t replicas)
      : BranchSums(group, bucket, replicas, Arrays::Shared),
        pieces_(whole_units(bucket.size, kPieceFloats)) {
    for (const Branch& branch : branches_) parts_.push_back({branch.replicas, branch.values});
  }

  void start() override {
    counter(group_.rank(), kStarted) = ++rounds_;
    group_.start(*this);  // The operation sends nothing, but shows how far this process has come.
  }

  void finish() override {
    wait_for_parts();
    const int64_t end = rounds_ * pieces_;
    for (int64_t piece = counter(0, kClaimed); piece < end;) {
      if (!counter(0, kClaimed).compare_exchange_weak(piece, piece + 1)) continue;
      const int64_t begin = piece % pieces_ * kPieceFloats;
      add_parts(parts_, begin,
                std::span(output() + begin, std::min(kPieceFloats, bucket_.size - begin)));
      ++counter(0, kAdded);
    }
    group_.wait_until([&] { return counter(0, kAdded) >= end; });
  }

 private:
  void wait_for_parts() {
    const trace::Span span(trace::Kind::Waiting, "wait for the others' parts");
    int ready = 0;
    group_.wait_until([&] {
      while (ready < group_.size() && counter(ready, kStarted) >= rounds_) ++ready;
      return ready == group_.size();
    });
  }

  void begin(Transport& /*transport*/, int /*tag*/) override {}

  int64_t pieces_;
  int64_t rounds_ = 0;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Reduction> make_shared_sum(Group& group, const Bucket& bucket, int64_t replicas) {
  auto sum = std::make_unique<SharedSum>(group, bucket, replicas);
  return sum->is_shared() ? std::move(sum) : nullptr;
}

}  // namespace tahr::collective
