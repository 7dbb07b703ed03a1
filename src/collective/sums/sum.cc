#include "collective/sums/sum.h"

#include <bit>

#include "collective/sums/ordered_sum.h"
#include "core/memory.h"

namespace tahr::collective {
namespace {

class DenseSum final : public OrderedSum {
 public:
  DenseSum(Group& group, const Bucket& bucket, int64_t replicas)
      : OrderedSum(group, bucket, replicas, Arrays::Branches), slice_(slice_of(group.rank())) {
    for (const Branch& branch : branches_) {
      float* values =
          branch.values != nullptr ? branch.values + slice_.begin : new_array<float>(slice_.size());
      landing_.push_back(values);
      summands_.push_back({branch.replicas, values});
    }
  }

 private:
  static size_t bytes_of(IndexRange slice) { return slice.size() * sizeof(float); }

  void send_part(Transport& transport, int tag, size_t branch, int owner) override {
    const IndexRange slice = slice_of(owner);
    requests.add(
        transport.send(owner, tag, branches_[branch].values + slice.begin, bytes_of(slice)));
  }

  void receive_part(Transport& transport, int tag, size_t branch) override {
    parts_.add(
        transport.receive(branches_[branch].process, tag, landing_[branch], bytes_of(slice_)));
  }

  void add_slice() override {
    add_parts(summands_, 0, {output() + slice_.begin, output() + slice_.end});
  }

  void send_sums(Transport& transport, int tag, int to) override {
    requests.add(transport.send(to, tag, output() + slice_.begin, bytes_of(slice_)));
  }

  void receive_sums(Transport& transport, int tag, int owner) override {
    const IndexRange slice = slice_of(owner);
    requests.add(transport.receive(owner, tag, output() + slice.begin, bytes_of(slice)));
  }

  IndexRange slice_;
  std::vector<float*> landing_;
  std::vector<Part> summands_;
};

// Each replica's part is rounded, the parts are added in float32, and the sum is rounded. A process
// alone does the same, and so gets the same bits.
class HalfSum final : public OrderedSum {
 public:
  HalfSum(Group& group, const Bucket& bucket, int64_t replicas)
      : OrderedSum(group, bucket, replicas, Arrays::Leaves),
        slice_(slice_of(group.rank())),
        scale_(static_cast<float>(std::bit_floor<uint64_t>(replicas))),
        sums_(new_array<uint16_t>(bucket.size)) {
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      halves_.push_back(new_array<uint16_t>(is_own(branch) ? bucket.size : slice_.size()));
      widened_.push_back(new_array<float>(slice_.size()));
      summands_.push_back({branches_[branch].replicas, widened_.back()});
    }
  }

 private:
  static size_t bytes_of(IndexRange slice) { return slice.size() * sizeof(uint16_t); }

  void prepare_range(IndexRange range) override {
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      if (!is_own(branch)) continue;
      const float* values = branches_[branch].values;
      to_halves({values + range.begin, values + range.end}, scale_, halves_[branch] + range.begin);
    }
    if (group_.size() == 1) add(range);
  }

  void add(IndexRange range) {
    const int64_t offset = range.begin - slice_.begin;
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      from_halves(halves_[branch] + (is_own(branch) ? range.begin : offset), 1 / scale_,
                  std::span(widened_[branch] + offset, range.size()));
    }
    const std::span sums(output() + range.begin, range.size());
    add_parts(summands_, offset, sums);
    to_halves(sums, 1, sums_ + range.begin);
    from_halves(sums_ + range.begin, 1, sums);
  }

  void send_part(Transport& transport, int tag, size_t branch, int owner) override {
    const IndexRange slice = slice_of(owner);
    requests.add(transport.send(owner, tag, halves_[branch] + slice.begin, bytes_of(slice)));
  }

  void receive_part(Transport& transport, int tag, size_t branch) override {
    parts_.add(
        transport.receive(branches_[branch].process, tag, halves_[branch], bytes_of(slice_)));
  }

  void add_slice() override { add(slice_); }

  void send_sums(Transport& transport, int tag, int to) override {
    requests.add(transport.send(to, tag, sums_ + slice_.begin, bytes_of(slice_)));
  }

  void receive_sums(Transport& transport, int tag, int owner) override {
    const IndexRange slice = slice_of(owner);
    requests.add(transport.receive(owner, tag, sums_ + slice.begin, bytes_of(slice)),
                 [this, slice](const Transport::Arrival&) {
                   from_halves(sums_ + slice.begin, 1,
                               std::span(output() + slice.begin, slice.size()));
                 });
  }

  IndexRange slice_;
  float scale_;  // A part is a replica's share of a mean, so it is that much smaller.
  uint16_t* sums_;
  std::vector<uint16_t*> halves_;
  std::vector<float*> widened_;
  std::vector<Part> summands_;
};

class NativeSum final : public Reduction, private Operation {
 public:
  NativeSum(Group& group, const Bucket& bucket, int64_t replicas)
      : group_(group),
        size_(bucket.size),
        own_(std::make_shared<DenseSum>(alone(), bucket,
                                        share_of(replicas, group.rank(), group.size()).size())),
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
    requests.add(transport.sum(own_->output(), output(), size_));
  }

  Group& group_;
  int64_t size_;
  std::shared_ptr<DenseSum> own_;
  std::shared_ptr<void> output_;
};

class Sum final : public Reducer {
 public:
  Sum(Group& group, const SumOptions& options) : group_(group), options_(options) {}

  std::unique_ptr<Reduction> plan(const Bucket& bucket) override {
    const int64_t replicas = options_.replicas;
    if (bucket.compressible) return std::make_unique<HalfSum>(group_, bucket, replicas);
    if (group_.size() > 1) {
      if (bucket.row_width > 0) return make_table_sum(group_, bucket, replicas);
      if (options_.native) return std::make_unique<NativeSum>(group_, bucket, replicas);
      if (auto shared =
              options_.shares_memory ? make_shared_sum(group_, bucket, replicas) : nullptr)
        return shared;
    }
    return std::make_unique<DenseSum>(group_, bucket, replicas);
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
