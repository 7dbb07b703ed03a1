#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "collective/sums/ordered_sum.h"

namespace tahr::collective {
namespace {

using Rows = std::vector<int32_t>;

// One slice of a table on the wire: the numbers of its rows that are not zero, and then those
// rows; or all of it, if that is no longer. The length tells which.
class Packet {
 public:
  Packet(float* room, int64_t rows, int64_t width) : room_(room), rows_(rows), width_(width) {}

  float* data() const { return room_; }
  size_t bytes() const { return bytes_; }
  size_t most_bytes() const { return rows_ * width_ * sizeof(float); }

  void pack(const float* slice, const Rows& used) {
    bytes_ = std::min(used.size() * (width_ + 1) * sizeof(float), most_bytes());
    if (bytes_ == most_bytes()) {
      std::copy_n(slice, rows_ * width_, room_);
      return;
    }
    if (!used.empty()) std::memcpy(room_, used.data(), used.size() * sizeof(int32_t));
    float* next = room_ + used.size();
    for (const int32_t row : used) next = std::copy_n(slice + row * width_, width_, next);
  }

  /// `used` lists the rows of `slice` that are not zero, before and after.
  void unpack(size_t bytes, float* slice, Rows& used) const {
    if (bytes == most_bytes()) {
      std::copy_n(room_, rows_ * width_, slice);
      used.resize(rows_);
      std::iota(used.begin(), used.end(), 0);
      return;
    }
    for (const int32_t row : used) std::fill_n(slice + row * width_, width_, 0.F);
    used.resize(bytes / ((width_ + 1) * sizeof(float)));
    if (!used.empty()) std::memcpy(used.data(), room_, used.size() * sizeof(int32_t));
    const float* next = room_ + used.size();
    for (const int32_t row : used) {
      std::copy_n(next, width_, slice + row * width_);
      next += width_;
    }
  }

 private:
  float* room_;
  int64_t rows_;
  int64_t width_;
  size_t bytes_ = 0;
};

bool is_zero(const float* values, int64_t count) {
  uint32_t any = 0;
  for (int64_t i = 0; i < count; ++i) any |= std::bit_cast<uint32_t>(values[i]);
  return any << 1 == 0;
}

// The arrays are as large as the table, but only the pages of rows in use are ever touched.
class TableSum final : public OrderedSum {
 public:
  TableSum(Group& group, const Bucket& bucket, int64_t replicas)
      : OrderedSum(group, bucket, replicas, Arrays::Branches),
        width_(bucket.row_width),
        slice_(slice_of(group.rank())),
        parts_of_(branches_.size()) {
    for (int process = 0; process < group.size(); ++process) {
      sums_.push_back({.packet = new_packet(slice_of(process))});
    }
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      BranchState& state = parts_of_[branch];
      if (is_own(branch)) {
        state.is_used.resize(bucket.size / width_);
        state.slice = branches_[branch].values + slice_.begin;
        for (int to = 0; to < group.size(); ++to) state.packets.push_back(new_packet(slice_of(to)));
      } else {
        state.slice = new_array<float>(slice_.size());
        state.packets.push_back(new_packet(slice_));
      }
      summands_.push_back({branches_[branch].replicas, state.slice});
    }
  }

 private:
  struct BranchState {
    std::vector<char> is_used;    // By row, for a branch of this process.
    std::vector<Packet> packets;  // For each owner, or the one that is received.
    float* slice = nullptr;
    Rows used;
  };

  struct SumState {
    Packet packet;
    Rows used;
  };

  Packet new_packet(IndexRange slice) {
    return {new_array<float>(slice.size()), slice.size() / width_, width_};
  }

  void prepare_range(IndexRange range) override {
    OrderedSum::prepare_range(range);
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      for (int64_t i = range.begin; is_own(branch) && i < range.end; i += width_) {
        parts_of_[branch].is_used[i / width_] =
            is_zero(branches_[branch].values + i, width_) ? 0 : 1;
      }
    }
  }

  const Rows& list_used(size_t branch, IndexRange slice) {
    BranchState& state = parts_of_[branch];
    state.used.clear();
    const char* is_used = state.is_used.data() + slice.begin / width_;
    for (int32_t row = 0, rows = slice.size() / width_; row < rows; ++row) {
      if (is_used[row] != 0) state.used.push_back(row);
    }
    return state.used;
  }

  void send_part(Transport& transport, int tag, size_t branch, int owner) override {
    const IndexRange slice = slice_of(owner);
    Packet& packet = parts_of_[branch].packets[owner];
    packet.pack(branches_[branch].values + slice.begin, list_used(branch, slice));
    requests.add(transport.send(owner, tag, packet.data(), packet.bytes()));
  }

  void receive_part(Transport& transport, int tag, size_t branch) override {
    BranchState& state = parts_of_[branch];
    const Packet& packet = state.packets[0];
    parts_.add(
        transport.receive(branches_[branch].process, tag, packet.data(), packet.most_bytes()),
        [&](const Transport::Arrival& arrival) {
          packet.unpack(arrival.bytes, state.slice, state.used);
        });
  }

  void add_slice() override {
    float* sums = output() + slice_.begin;
    auto& [packet, used] = sums_[group_.rank()];
    for (const int32_t row : used) std::fill_n(sums + row * width_, width_, 0.F);
    used.clear();
    for (size_t branch = 0; branch < branches_.size(); ++branch) {
      const Rows& more = is_own(branch) ? list_used(branch, slice_) : parts_of_[branch].used;
      merged_.clear();
      std::ranges::set_union(used, more, std::back_inserter(merged_));
      used.swap(merged_);
    }
    for (size_t first = 0, last = 0; first < used.size(); first = last) {
      for (++last; last < used.size() && used[last] == used[last - 1] + 1;) ++last;
      const int64_t offset = used[first] * width_;
      add_parts(summands_, offset, {sums + offset, (last - first) * width_});
    }
    packet.pack(sums, used);
  }

  void send_sums(Transport& transport, int tag, int to) override {
    const Packet& packet = sums_[group_.rank()].packet;
    requests.add(transport.send(to, tag, packet.data(), packet.bytes()));
  }

  void receive_sums(Transport& transport, int tag, int owner) override {
    SumState& state = sums_[owner];
    requests.add(
        transport.receive(owner, tag, state.packet.data(), state.packet.most_bytes()),
        [&state, slice = output() + slice_of(owner).begin](const Transport::Arrival& arrival) {
          state.packet.unpack(arrival.bytes, slice, state.used);
        });
  }

  int64_t width_;
  IndexRange slice_;
  std::vector<BranchState> parts_of_;
  std::vector<SumState> sums_;  // By owner.
  std::vector<Part> summands_;
  Rows merged_;
};

}  // namespace

std::unique_ptr<Reduction> make_table_sum(Group& group, const Bucket& bucket, int64_t replicas) {
  return std::make_unique<TableSum>(group, bucket, replicas);
}

}  // namespace tahr::collective
