#include "collective/sums/table_sum.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>

#include "collective/sums/arithmetic.h"
#include "collective/sums/sparse_rows.h"
#include "collective/sums/sum.h"
#include "core/memory.h"

namespace tahr::collective {
namespace {

// Memory that grows to the most that was asked of it.
class Room {
 public:
  float* for_rows(int64_t count, int64_t width) {
    const auto size = static_cast<size_t>(SparseRows::packed_size(count, width));
    if (floats_.size() < size) floats_.assign(size + size / 4, 0.F);
    return floats_.data();
  }

 private:
  std::vector<float> floats_;
};

struct Summand {
  IndexRange replicas;
  SparseRows sums;
};

// Adds summands that make up one branch, in the order of the replicas' tree.
class TreeAdder {
 public:
  /// The result is valid until the next call.
  SparseRows sum(std::span<const Summand> parts, size_t room = 0) {
    if (parts.size() == 1) return parts[0].sums;
    const int64_t first = parts.front().replicas.begin;
    const auto half =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(parts.back().replicas.end - first) / 2);
    const auto fork = std::ranges::partition_point(
        parts, [&](const Summand& part) { return part.replicas.end <= first + half; });
    const SparseRows left = sum({parts.begin(), fork}, room + 1);
    const SparseRows right = sum({fork, parts.end()}, room + 2);
    if (rooms_.size() <= room) rooms_.resize(room + 1);
    float* packed = rooms_[room].for_rows(left.count() + right.count(), left.width);
    add(left, right, packed);
    return SparseRows::unpack(packed, left.width);
  }

 private:
  std::deque<Room> rooms_;
};

// The table is cut into slices, each with a process that owns it. Every branch's rows go to their
// owners, which add them and send the sums to all. Arrays that could hold a whole slice are
// allocated, but only the pages of the rows in use are ever touched.
class TableSum final : public Reduction, private Operation {
 public:
  TableSum(Group& group, const Bucket& bucket, int64_t replicas)
      : group_(group),
        width_(bucket.row_width),
        rows_(bucket.size / width_),
        owners_(
            std::clamp<int64_t>(std::min(bucket.size / kLeastSliceFloats, rows_), 1, group.size())),
        own_(share_of(replicas, group.rank(), group.size())),
        output_(new_array(rows_)) {
    for (int64_t replica = 0; replica < own_.size(); ++replica) inputs_.push_back(new_array(rows_));
    for (int process = 0; process < group.size(); ++process) {
      for (const IndexRange part :
           branches_of(replicas, share_of(replicas, process, group.size()))) {
        summands_.push_back({part});
        if (process == group.rank()) {
          own_branches_.push_back({.summand = summands_.size() - 1});
        } else if (is_owner()) {
          arriving_.push_back({summands_.size() - 1, process, new_array(own_slice().size())});
        }
      }
    }
    for (int owner = 0; owner < owners_ && group.size() > 1; ++owner) {
      slice_sums_.push_back(new_array(slice_of(owner).size()));
    }
    slices_.resize(slice_sums_.size());
    outgoing_->resize(own_branches_.size() * owners_);
    memory_.push_back(outgoing_);
  }

  ~TableSum() override { group_.forget(*this, std::move(memory_)); }

  float* input(int64_t replica) override { return inputs_[replica]; }
  float* output() override { return output_; }
  int64_t tasks() const override { return std::ssize(own_branches_); }

  void prepare(int64_t task) override {
    OwnBranch& branch = own_branches_[task];
    const IndexRange replicas = summands_[branch.summand].replicas;
    branch.leaves.clear();
    for (int64_t r = replicas.begin; r < replicas.end; ++r) {
      branch.leaves.push_back({{r, r + 1}, SparseRows::unpack(inputs_[r - own_.begin], width_)});
    }
    branch.sums = branch.adder.sum(branch.leaves);
    summands_[branch.summand].sums = branch.sums.within(own_slice());
    if (group_.size() == 1) pack_non_zero({&branch.sums, 1}, output_);
  }

  void start() override {
    if (group_.size() > 1) group_.start(*this);
  }

  void finish() override {
    if (group_.size() == 1) return;
    group_.wait(*this);
    pack_non_zero(slices_, output_);
  }

 private:
  struct OwnBranch {
    size_t summand = 0;
    std::vector<Summand> leaves;
    TreeAdder adder;
    SparseRows sums;
  };

  struct ArrivingBranch {
    size_t summand;
    int process;
    float* message;
  };

  bool is_owner() const { return group_.rank() < owners_; }
  IndexRange slice_of(int owner) const { return share_of(rows_, owner, owners_); }
  IndexRange own_slice() const { return is_owner() ? slice_of(group_.rank()) : IndexRange(); }

  size_t bytes_of(int64_t count) const {
    return SparseRows::packed_size(count, width_) * sizeof(float);
  }

  float* new_array(int64_t count) {
    return static_cast<float*>(memory_.emplace_back(allocate(bytes_of(count))).get());
  }

  size_t dense_bytes(IndexRange slice) const { return slice.size() * width_ * sizeof(float); }

  // A slice travels as packed rows, or whole if that is no longer. The length tells which.
  size_t write_message(const SparseRows& sums, IndexRange slice, float* message) const {
    const size_t bytes = std::min(bytes_of(sums.count()), dense_bytes(slice));
    bytes < dense_bytes(slice) ? sums.pack(message) : sums.expand(slice, message);
    return bytes;
  }

  SparseRows read_message(const float* message, size_t bytes, IndexRange slice) {
    if (bytes < dense_bytes(slice)) return SparseRows::unpack(message, width_);
    if (all_rows_.empty()) {
      all_rows_.resize(rows_);
      std::iota(all_rows_.begin(), all_rows_.end(), 0);
    }
    return {std::span(all_rows_).subspan(slice.begin, slice.size()), message, width_};
  }

  void receive(Transport& transport, int from, int tag, IndexRange slice, float* message,
               Requests& awaited, SparseRows& sums) {
    awaited.add(transport.receive(from, tag, message, dense_bytes(slice)),
                [this, slice, message, &sums](const Transport::Arrival& arrival) {
                  sums = read_message(message, arrival.bytes, slice);
                });
  }

  void begin(Transport& transport, int tag) override {
    tag_ = tag;
    is_added_ = !is_owner();
    for (const auto& [summand, process, message] : arriving_) {
      receive(transport, process, tag, own_slice(), message, parts_, summands_[summand].sums);
    }
    // Each process starts with its neighbour, so that no owner hears from all at once.
    auto room = outgoing_->begin();
    for (int turn = 1; turn < group_.size(); ++turn) {
      const int owner = (group_.rank() + turn) % group_.size();
      if (owner >= owners_) continue;
      const IndexRange slice = slice_of(owner);
      receive(transport, owner, tag + 1, slice, slice_sums_[owner], requests, slices_[owner]);
      for (const OwnBranch& branch : own_branches_) {
        const SparseRows part = branch.sums.within(slice);
        float* message = (room++)->for_rows(part.count(), width_);
        requests.add(transport.send(owner, tag, message, write_message(part, slice, message)));
      }
    }
  }

  bool advance(Transport& transport) override {
    if (!is_added_ && parts_.test(transport)) {
      is_added_ = true;
      const SparseRows& sums = slices_[group_.rank()] = adder_.sum(summands_);
      float* message = slice_sums_[group_.rank()];
      const size_t bytes = write_message(sums, own_slice(), message);
      for (int turn = 1; turn < group_.size(); ++turn) {
        const int to = (group_.rank() + turn) % group_.size();
        requests.add(transport.send(to, tag_ + 1, message, bytes));
      }
    }
    return requests.test(transport) && is_added_;
  }

  Group& group_;
  int64_t width_;
  int64_t rows_;
  int64_t owners_;
  IndexRange own_;                             // This process's replicas.
  std::vector<std::shared_ptr<void>> memory_;  // All that messages may still use after a failure.
  float* output_;
  std::vector<float*> inputs_;
  std::vector<Summand> summands_;  // Every branch's rows in this process's slice.
  std::vector<OwnBranch> own_branches_;
  std::vector<ArrivingBranch> arriving_;
  std::shared_ptr<std::vector<Room>> outgoing_ = std::make_shared<std::vector<Room>>();
  std::vector<float*> slice_sums_;  // By owner.
  std::vector<SparseRows> slices_;
  std::vector<int32_t> all_rows_;
  TreeAdder adder_;
  Requests parts_;
  int tag_ = 0;
  bool is_added_ = false;
};

}  // namespace

std::unique_ptr<Reduction> make_table_sum(Group& group, const Bucket& bucket, int64_t replicas) {
  return std::make_unique<TableSum>(group, bucket, replicas);
}

}  // namespace tahr::collective
