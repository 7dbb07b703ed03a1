#include <algorithm>
#include <bit>
#include <utility>

#include "collective/sums/branch_sums.h"
#include "collective/sums/rounds.h"
#include "core/memory.h"

namespace tahr::collective {
namespace {

constexpr int64_t kCachedFloats = 4096;

// Over TCP, Open MPI sends a message of 64 kB or more only after a handshake, which waits behind
// the data that goes the other way. A link then carries only one direction at a time.
constexpr size_t kPieceBytes = 61'440;

IndexRange overlap(IndexRange a, IndexRange b) {
  const int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

IndexRange hull(IndexRange a, IndexRange b) {
  if (a.size() == 0 || b.size() == 0) return a.size() == 0 ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

// Sums a bucket within each host, in shared memory, and then between the hosts in the rounds of
// rounds.h. The sums go back the way that the parts came, to one output on each host.
//
// With compression each replica's part is rounded to float16, the parts are added in float32, and
// the sum is rounded. Only what has been rounded travels as float16, so a process alone gets the
// same bits.
class TreeSum final : public BranchSums, private Operation {
 public:
  TreeSum(Group& group, const Bucket& bucket, int64_t replicas, Arrays kind)
      : BranchSums(group, bucket, replicas, kind),
        replicas_(replicas),
        part_scale_(static_cast<float>(std::bit_floor<uint64_t>(replicas))) {
    if (bucket.compressible) {
      half_sums_ = new_array<uint16_t>(bucket.size);
      for (int64_t i = 0; i < own_replicas().size(); ++i) {
        leaves_.push_back({new_array<float>(bucket.size), new_array<uint16_t>(bucket.size)});
      }
    }
    if (group.size() > 1) plan_steps();
  }

  ~TreeSum() override { group_.forget(*this, std::move(memory_)); }

  float* input(int64_t replica) override {
    return bucket_.compressible ? leaves_[replica].values : BranchSums::input(replica);
  }

  void start() override {
    if (group_.size() == 1) return;
    counter(group_.rank(), kStarted) = ++sums_begun_;
    group_.start(*this);
  }

  void finish() override {
    if (group_.size() > 1) group_.wait(*this);
  }

 private:
  // A replica's part before it is rounded, and after.
  struct Leaf {
    float* values;
    uint16_t* halves;
  };

  // A branch's sum, over the elements from `first` on.
  struct Held {
    IndexRange branch;
    float* values;
    int64_t first;

    float* at(int64_t element) const { return values + (element - first); }
  };

  struct Message {
    int peer;
    std::span<float> values;
    uint16_t* halves = nullptr;  // If not null, these travel in place of the values.
    float scale = 1;
    Transport::Request request = 0;

    size_t element_bytes() const { return halves != nullptr ? 2 : 4; }
    void* data() const { return halves != nullptr ? static_cast<void*>(halves) : values.data(); }
    size_t bytes() const { return values.size() * element_bytes(); }
  };

  struct Addition {
    std::vector<Part> parts;
    std::span<float> sums;
  };

  // A step sends its messages, waits for those that it receives, and then adds.
  struct Step {
    std::vector<Message> sent;
    std::vector<Message> received;
    std::vector<Addition> additions;
    IndexRange completed;  // The elements of the output that the additions make.
    size_t arrived = 0;
    size_t delivered = 0;
  };

  static void cut_into_pieces(std::vector<Message>& messages) {
    for (const Message& whole : std::exchange(messages, {})) {
      const size_t most = kPieceBytes / whole.element_bytes();
      for (size_t done = 0; done < whole.values.size(); done += most) {
        messages.push_back({whole.peer,
                            whole.values.subspan(done, std::min(most, whole.values.size() - done)),
                            whole.halves != nullptr ? whole.halves + done : nullptr, whole.scale});
      }
    }
  }

  template <typename T>
  T* new_array(int64_t count) {
    return static_cast<T*>(memory_.emplace_back(allocate(count * sizeof(T))).get());
  }

  IndexRange replicas_of(IndexRange processes) const {
    return {share_of(replicas_, processes.begin, group_.size()).begin,
            share_of(replicas_, processes.end - 1, group_.size()).end};
  }

  IndexRange own_replicas() const { return share_of(replicas_, group_.rank(), group_.size()); }

  IndexRange slice_of(const Team& team, int64_t owner) const {
    const IndexRange units =
        share_of(whole_units(bucket_.size, unit()), owner, std::ssize(team.owners));
    return overlap({units.begin * unit(), units.end * unit()}, {0, bucket_.size});
  }

  IndexRange own_slice(const Team& team) const {
    const auto found = std::ranges::find(team.owners, group_.rank());
    return found != team.owners.end() ? slice_of(team, found - team.owners.begin()) : IndexRange{};
  }

  // Calls `visit` with each other process that owns some of `elements`, and with those.
  template <typename Visit>
  void for_other_owners(const Team& team, IndexRange elements, const Visit& visit) const {
    for (int64_t owner = 0; owner < std::ssize(team.owners); ++owner) {
      const IndexRange common = overlap(elements, slice_of(team, owner));
      if (common.size() > 0 && team.owners[owner] != group_.rank()) {
        visit(team.owners[owner], common);
      }
    }
  }

  bool travels_as_halves(const Team& from, IndexRange branch) const {
    return bucket_.compressible && from.processes.size() == 1 && branch.size() == 1;
  }

  Message sums_for(int peer, IndexRange elements) {
    return {peer,
            {output() + elements.begin, output() + elements.end},
            bucket_.compressible ? half_sums_ + elements.begin : nullptr};
  }

  void plan_steps() {
    std::vector<IndexRange> hosts = group_.hosts();
    if (!is_shared()) {
      hosts.clear();
      for (int process = 0; process < group_.size(); ++process) {
        hosts.push_back({process, process + 1});
      }
    }
    const auto most_owners = std::bit_floor<uint64_t>(bucket_.size / kLeastSliceFloats);
    const auto [host, rounds] =
        plan_rounds(hosts, group_.rank(), std::max<int64_t>(1, most_owners));
    host_ = host.processes;
    const auto slice_after = [&all = rounds, this](size_t round) {
      return round < all.size() ? own_slice(all[round].whole) : IndexRange{};
    };

    std::vector<Held> held;
    for (const Branch& branch : branches_) {
      if (branch.values != nullptr) held.push_back({branch.replicas, branch.values, 0});
    }
    if (host_.size() > 1) held = plan_additions(steps_.emplace_back(), held, host, slice_after(0));
    std::vector<Step> returns(rounds.size());
    for (size_t i = 0; i < rounds.size(); ++i) {
      const Team& own = i == 0 ? host : rounds[i - 1].whole;
      Step& step = steps_.emplace_back();
      held = plan_messages(step, returns[i], rounds[i], own, held);
      held = plan_additions(step, held, rounds[i].whole, slice_after(i + 1));
    }
    std::move(returns.rbegin(), returns.rend(), std::back_inserter(steps_));
    for (Step& step : steps_) {
      // Each process starts with the next one, so that no owner hears from all at once.
      std::ranges::stable_partition(
          step.sent, [&](const Message& message) { return message.peer > group_.rank(); });
      cut_into_pieces(step.sent);
      cut_into_pieces(step.received);
    }
  }

  // Returns the branches of all the round's teams, as they will be here once they have arrived.
  std::vector<Held> plan_messages(Step& step, Step& back, const Round& round, const Team& own,
                                  const std::vector<Held>& held) {
    for_other_owners(round.whole, own_slice(own), [&](int peer, IndexRange elements) {
      for (const Held& part : held) {
        uint16_t* halves =
            travels_as_halves(own, part.branch)
                ? leaves_[part.branch.begin - own_replicas().begin].halves + elements.begin
                : nullptr;
        step.sent.push_back({peer, {part.at(elements.begin), part.at(elements.end)}, halves});
      }
      back.received.push_back(sums_for(peer, elements));
    });

    const IndexRange slice = own_slice(round.whole);
    std::vector<Held> all;
    for (const Team& team : round.parts) {
      const size_t first = all.size();
      if (team.processes == own.processes) {
        all.insert(all.end(), held.begin(), held.end());
      } else {
        for (const IndexRange branch : branches_of(replicas_, replicas_of(team.processes))) {
          all.push_back({branch, new_array<float>(slice.size()), slice.begin});
        }
      }
      for_other_owners(team, slice, [&](int peer, IndexRange elements) {
        for (const Held& part : std::span(all).subspan(first)) {
          uint16_t* halves =
              travels_as_halves(team, part.branch) ? new_array<uint16_t>(elements.size()) : nullptr;
          step.received.push_back(
              {peer, {part.at(elements.begin), part.at(elements.end)}, halves, part_scale_});
        }
        back.sent.push_back(sums_for(peer, elements));
      });
    }
    return all;
  }

  // Returns the team's branches. They have room for `next_slice`, which uneven teams move a little.
  std::vector<Held> plan_additions(Step& step, const std::vector<Held>& parts, const Team& team,
                                   IndexRange next_slice) {
    const IndexRange slice = own_slice(team);
    const IndexRange room = hull(slice, next_slice);
    const bool is_all = team.processes.size() == group_.size();
    if (is_all) step.completed = slice;
    std::vector<Held> sums;
    for (const IndexRange branch : branches_of(replicas_, replicas_of(team.processes))) {
      const Held& sum =
          sums.emplace_back(is_all ? Held{branch, output(), 0}
                                   : Held{branch, new_array<float>(room.size()), room.begin});
      if (slice.size() == 0) continue;
      Addition& addition = step.additions.emplace_back();
      addition.sums = {sum.at(slice.begin), sum.at(slice.end)};
      for (const Held& part : parts) {
        if (overlap(part.branch, branch).size() == 0) continue;
        addition.parts.push_back({part.branch, part.at(slice.begin)});
      }
    }
    return sums;
  }

  void prepare_range(IndexRange range) override {
    for (int64_t replica = 0; replica < std::ssize(leaves_); ++replica) {
      round_to_halves(leaves_[replica].values, range, part_scale_, leaves_[replica].halves,
                      BranchSums::input(replica));
    }
    BranchSums::prepare_range(range);
    if (group_.size() == 1) round_output(range);
  }

  static void round_to_halves(const float* values, IndexRange range, float scale, uint16_t* halves,
                              float* rounded) {
    for (int64_t begin = range.begin; begin < range.end; begin += kCachedFloats) {
      const int64_t end = std::min(begin + kCachedFloats, range.end);
      to_halves({values + begin, values + end}, scale, halves + begin);
      from_halves(halves + begin, 1 / scale, {rounded + begin, rounded + end});
    }
  }

  void round_output(IndexRange range) {
    if (bucket_.compressible) round_to_halves(output(), range, 1, half_sums_, output());
  }

  // Two processes send and receive in the same order, so one tag serves all their messages.
  void begin(Transport& transport, int tag) override {
    tag_ = tag;
    steps_sent_ = steps_done_ = 0;
    for (Step& step : steps_) {
      step.arrived = step.delivered = 0;
      for (Message& message : step.received) {
        message.request = transport.receive(message.peer, tag, message.data(), message.bytes());
      }
    }
  }

  // Requests are tested in order, so that a poll costs no more for a large bucket.
  bool advance(Transport& transport) override {
    if (!has_host_reached(kStarted)) return false;
    for (; steps_done_ < steps_.size(); ++steps_done_) {
      Step& step = steps_[steps_done_];
      if (steps_sent_ == steps_done_) {
        ++steps_sent_;
        for (Message& message : step.sent) {
          message.request = transport.send(message.peer, tag_, message.data(), message.bytes());
        }
      }
      for (; step.arrived < step.received.size(); ++step.arrived) {
        const auto& [peer, values, halves, scale, request] = step.received[step.arrived];
        if (!transport.test(request)) return false;
        if (halves != nullptr) from_halves(halves, 1 / scale, values);
      }
      for (const auto& [parts, sums] : step.additions) add_parts(parts, 0, sums);
      round_output(step.completed);
    }
    for (Step& step : steps_) {
      for (; step.delivered < step.sent.size(); ++step.delivered) {
        if (!transport.test(step.sent[step.delivered].request)) return false;
      }
    }
    counter(group_.rank(), kFinished) = sums_begun_;
    return has_host_reached(kFinished);
  }

  bool has_host_reached(Counter stage) const {
    for (auto process = static_cast<int>(host_.begin); process < host_.end; ++process) {
      if (counter(process, stage) < sums_begun_) return false;
    }
    return true;
  }

  int64_t replicas_;
  float part_scale_;  // A part is a replica's share of a mean, so it is that much smaller.
  std::vector<Leaf> leaves_;
  uint16_t* half_sums_ = nullptr;
  IndexRange host_;
  std::vector<Step> steps_;
  int64_t sums_begun_ = 0;
  int tag_ = 0;
  size_t steps_sent_ = 0;
  size_t steps_done_ = 0;
};

}  // namespace

std::unique_ptr<Reduction> make_tree_sum(Group& group, const Bucket& bucket, int64_t replicas,
                                         BranchSums::Arrays kind) {
  return std::make_unique<TreeSum>(group, bucket, replicas, kind);
}

}  // namespace tahr::collective
