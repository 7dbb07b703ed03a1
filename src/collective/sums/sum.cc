#include "collective/sums/sum.h"

#include <algorithm>

#include "collective/sums/branch_sums.h"
#include "collective/sums/table_sum.h"
#include "core/memory.h"

namespace tahr::collective {
namespace {

using Arrays = BranchSums::Arrays;

class NativeSum final : public Reduction, private Operation {
 public:
  NativeSum(Group& group, const Bucket& bucket, int64_t replicas)
      : group_(group),
        size_(bucket.size),
        own_(make_tree_sum(alone(), bucket, share_of(replicas, group.rank(), group.size()).size(),
                           Arrays::Branches)),
        output_(allocate(size_ * sizeof(float))) {}
  ~NativeSum() override { group_.forget(*this, {own_, output_}); }

  float* input(int64_t replica) override { return own_->input(replica); }
  float* output() override { return static_cast<float*>(output_.get()); }
  int64_t tasks() const override { return own_->tasks(); }
  void prepare(int64_t task) override { own_->prepare(task); }
  void start() override { group_.start(*this); }
  void finish() override { group_.wait(*this); }

 private:
  void begin(Transport& transport, int /*tag*/) override {
    constexpr int64_t kPiece = Transport::kMostSummed;
    for (int64_t done = 0; done < size_; done += kPiece) {
      requests.add(
          transport.sum(own_->output() + done, output() + done, std::min(kPiece, size_ - done)));
    }
  }

  Group& group_;
  int64_t size_;
  std::shared_ptr<Reduction> own_;
  std::shared_ptr<void> output_;
};

class Sum final : public Reducer {
 public:
  Sum(Group& group, const SumOptions& options) : group_(group), options_(options) {}

  std::unique_ptr<Reduction> plan(const Bucket& bucket) override {
    const int64_t replicas = options_.replicas;
    if (bucket.row_width > 0) return make_table_sum(group_, bucket, replicas);
    const size_t hosts = group_.hosts().size();
    const bool shares = options_.shares_memory && hosts < group_.size();
    if (group_.size() > 1 && !bucket.compressible) {
      if (options_.native) return std::make_unique<NativeSum>(group_, bucket, replicas);
      if (auto shared = shares && hosts == 1 ? make_shared_sum(group_, bucket, replicas) : nullptr)
        return shared;
    }
    return make_tree_sum(group_, bucket, replicas, shares ? Arrays::Shared : Arrays::Branches);
  }

  // On a 10 Gbit link 1 MB takes a millisecond, several times the latency.
  int64_t full_bucket() const override { return int64_t{1} << 18; }
  bool compresses() const override { return options_.compress; }
  bool is_plain_sum() const override { return group_.size() == 1 && !options_.compress; }

 private:
  Group& group_;
  SumOptions options_;
};

}  // namespace

std::unique_ptr<Reducer> make_sum(Group& group, const SumOptions& options) {
  return std::make_unique<Sum>(group, options);
}

}  // namespace tahr::collective
