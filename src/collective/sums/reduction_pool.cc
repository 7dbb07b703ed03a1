#include "collective/sums/reduction_pool.h"

namespace tahr::collective {
namespace {

class Borrowed final : public Reduction {
 public:
  explicit Borrowed(std::shared_ptr<Reduction> shared) : shared_(std::move(shared)) {}

  float* input(int64_t replica) override { return shared_->input(replica); }
  float* output() override { return shared_->output(); }
  int64_t tasks() const override { return shared_->tasks(); }
  void prepare(int64_t task) override { shared_->prepare(task); }
  void start() override { shared_->start(); }
  void finish() override { shared_->finish(); }

 private:
  std::shared_ptr<Reduction> shared_;
};

}  // namespace

class ReductionPool::Borrower final : public Reducer {
 public:
  Borrower(std::unique_ptr<Reducer> reducer, std::shared_ptr<Reductions> reductions)
      : reducer_(std::move(reducer)), reductions_(std::move(reductions)) {}

  std::unique_ptr<Reduction> plan(const Bucket& bucket) override {
    // A table's bucket takes memory only for the rows in use.
    if (bucket.row_width > 0) return reducer_->plan(bucket);
    const Key key(bucket.size, bucket.compressible);
    std::vector<std::shared_ptr<Reduction>>& alike = (*reductions_)[key];
    const size_t next = taken_[key]++;
    if (next == alike.size()) alike.push_back(reducer_->plan(bucket));
    return std::make_unique<Borrowed>(alike[next]);
  }

  int64_t full_bucket() const override { return reducer_->full_bucket(); }
  bool compresses() const override { return reducer_->compresses(); }
  bool is_plain_sum() const override { return reducer_->is_plain_sum(); }

 private:
  std::unique_ptr<Reducer> reducer_;
  std::shared_ptr<Reductions> reductions_;
  std::map<Key, size_t> taken_;
};

std::unique_ptr<Reducer> ReductionPool::share(std::unique_ptr<Reducer> reducer) const {
  return std::make_unique<Borrower>(std::move(reducer), reductions_);
}

}  // namespace tahr::collective
