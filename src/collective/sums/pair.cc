#include "collective/sums/pair.h"

#include <algorithm>

#include "core/fail.h"
#include "core/memory.h"
#include "core/random.h"

namespace tahr::collective {
namespace {

using Array = std::shared_ptr<void>;

constexpr int64_t kTaskFloats = 65536;

float* floats(const Array& array) { return static_cast<float*>(array.get()); }

// As an Operation, it answers its peers' requests for weights between open() and close().
class PairReduction final : public Reduction, private Operation {
 public:
  PairReduction(Group& group, int64_t size, uint64_t seed)
      : group_(group),
        size_(size),
        random_(derive_key(seed, group.rank())),
        input_(new_array()),
        output_(new_array()),
        landing_(new_array()),
        snapshots_{new_array()} {}

  ~PairReduction() override {
    snapshots_.push_back(landing_);
    group_.forget(*this, std::move(snapshots_));
  }

  float* input(int64_t /*replica*/) override { return floats(input_); }
  float* output() override { return floats(output_); }
  int64_t tasks() const override { return (size_ + kTaskFloats - 1) / kTaskFloats; }

  void prepare(int64_t task) override {
    const int64_t begin = task * kTaskFloats;
    std::copy_n(floats(input_) + begin, std::min(kTaskFloats, size_ - begin),
                floats(snapshots_[draft_]) + begin);
  }

  void start() override {
    group_.act([&](Transport& transport) {
      published_ = snapshots_[draft_];
      // Picks a snapshot that is not being sent: one that is has a second owner.
      draft_ = std::ranges::find(snapshots_, 1, &Array::use_count) - snapshots_.begin();
      if (draft_ == snapshots_.size()) snapshots_.push_back(new_array());
      if (pull_ == Pull::None) ask(transport);
    });
  }

  void finish() override {
    bool has_answer = false;
    group_.act([&](Transport&) {
      has_answer = pull_ == Pull::Answered;
      if (has_answer) pull_ = Pull::None;
    });
    const float* own = floats(input_);
    std::transform(own, own + size_, has_answer ? floats(landing_) : own, floats(output_),
                   std::plus());
  }

  void open() { group_.start(*this); }

  void close() {
    group_.wait_until([&] { return pull_ != Pull::Asked; });
    group_.barrier();
    group_.act([&](Transport& transport) {
      transport.cancel(*listening_);
      listening_.reset();
      pull_ = Pull::None;
    });
    group_.wait(*this);
  }

 private:
  enum class Pull { None, Asked, Answered };

  Array new_array() const { return allocate(bytes()); }
  size_t bytes() const { return size_ * sizeof(float); }

  void ask(Transport& transport) {
    auto peer = static_cast<int>(random_.below(group_.size()));
    if (peer == group_.rank()) peer = (peer + 1) % group_.size();
    pull_ = Pull::Asked;
    requests.add(transport.receive(peer, kWeightsTag, landing_.get(), bytes()),
                 [this](const Transport::Arrival& arrival) {
                   pull_ = arrival.bytes > 0 ? Pull::Answered : Pull::None;
                 });
    requests.add(transport.send(peer, kAskWeightsTag, nullptr, 0));
  }

  void begin(Transport& transport, int /*tag*/) override {
    listening_ = transport.receive(Transport::kAnyone, kAskWeightsTag, nullptr, 0);
  }

  bool advance(Transport& transport) override {
    while (listening_) {
      const std::optional<Transport::Arrival> question = transport.test(*listening_);
      if (!question) break;
      requests.add(
          transport.send(question->from, kWeightsTag, published_.get(), published_ ? bytes() : 0),
          [kept = published_](const Transport::Arrival&) {});
      begin(transport, 0);
    }
    return requests.test(transport) && !listening_;
  }

  Group& group_;
  int64_t size_;
  RandomStream random_;
  Array input_;
  Array output_;
  Array landing_;
  std::vector<Array> snapshots_;
  size_t draft_ = 0;
  Array published_;
  Pull pull_ = Pull::None;
  std::optional<Transport::Request> listening_;
};

class Pairs final : public PairSum {
 public:
  Pairs(Group& group, uint64_t seed) : group_(group), seed_(seed) {}

  std::unique_ptr<Reduction> plan(const Bucket& bucket) override {
    if (reduction_ != nullptr) fail("pair averaging sends one bucket, and the step has several");
    auto reduction = std::make_unique<PairReduction>(group_, bucket.size, seed_);
    reduction_ = reduction.get();
    return reduction;
  }

  int64_t full_bucket() const override { return INT64_MAX; }

  void open() override {
    if (reduction_ != nullptr) reduction_->open();
  }

  void close() override {
    if (reduction_ != nullptr) reduction_->close();
  }

 private:
  Group& group_;
  uint64_t seed_;
  PairReduction* reduction_ = nullptr;  // The Program owns it.
};

}  // namespace

std::unique_ptr<PairSum> make_pair_sum(Group& group, uint64_t seed) {
  return std::make_unique<Pairs>(group, seed);
}

}  // namespace tahr::collective
