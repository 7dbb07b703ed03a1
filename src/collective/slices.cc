#include "collective/slices.h"

#include <algorithm>

namespace tahr::collective {
namespace {

// Each process sends its part of an array to the rest of its team, and receives theirs in place.
class TeamGather final : private Operation {
 public:
  using PartOf = std::function<IndexRange(int64_t rank)>;

  TeamGather(Group& group, IndexRange team, Tensor array, PartOf part_of)
      : group_(group),
        team_(team),
        array_(std::make_shared<Tensor>(std::move(array))),
        part_of_(std::move(part_of)) {}
  ~TeamGather() override { group_.forget(*this, {array_}); }

  void run() {
    group_.start(*this);
    group_.wait(*this);
  }

 private:
  // Empty parts are sent too: their arrival shows that the sender has finished its update.
  void begin(Transport& transport, int tag) override {
    float* values = array_->values<float>().data();
    const IndexRange own = part_of_(group_.rank());
    for (int64_t turn = 1; turn < team_.size(); ++turn) {
      const auto peer =
          static_cast<int>(team_.begin + (group_.rank() - team_.begin + turn) % team_.size());
      const IndexRange part = part_of_(peer);
      requests.add(transport.receive(peer, tag, values + part.begin, part.size() * sizeof(float)));
      requests.add(transport.send(peer, tag, values + own.begin, own.size() * sizeof(float)));
    }
  }

  Group& group_;
  IndexRange team_;
  std::shared_ptr<Tensor> array_;
  PartOf part_of_;
};

}  // namespace

void share_slices(Group& group, const Slices& slices, Tensor table) {
  const auto part_of = [&](int64_t rank) { return slices.floats_of(rank); };
  TeamGather(group, slices.team, std::move(table), part_of).run();
}

void share_rows(Group& group, const Slices& slices, Tensor table, std::span<const int32_t> rows) {
  const int64_t width = slices.width;
  const auto place_of = [&](int64_t row) {
    return std::ranges::lower_bound(rows, row) - rows.begin();
  };
  const auto part_of = [&](int64_t rank) -> IndexRange {
    const IndexRange slice = slices.rows_of(rank);
    return {place_of(slice.begin) * width, place_of(slice.end) * width};
  };
  // Kept from step to step, since fresh pages cost more than the copies do.
  thread_local Tensor room;
  if (!room || room.size() < std::ssize(rows) * width) {
    room = Tensor(DType::Float32, {std::ssize(rows) * width * 2 + 1});
  }
  float* packed = room.values<float>().data();
  float* whole = table.values<float>().data();
  const IndexRange own = part_of(group.rank());
  for (int64_t i = own.begin / width; i < own.end / width; ++i) {
    std::copy_n(whole + rows[i] * width, width, packed + i * width);
  }
  TeamGather(group, slices.team, room, part_of).run();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    std::copy_n(packed + i * width, width, whole + rows[i] * width);
  }
}

SliceServer::SliceServer(Group& group) : group_(group) { group_.start(*this); }

SliceServer::~SliceServer() { group_.forget(*this, {memory_}); }

void SliceServer::offer(size_t number, const Slices& slices, const Tensor& table) {
  group_.act([&](Transport&) {
    memory_->offers.resize(std::max(memory_->offers.size(), number + 1));
    memory_->offers[number] = {number, slices, table};
  });
}

void SliceServer::fetch(size_t number, Tensor& table) {
  group_.act([&](Transport& transport) {
    const Offer& offer = memory_->offers.at(number);
    memory_->landing = table;
    for (auto peer = static_cast<int>(offer.slices.team.begin); peer < offer.slices.team.end;
         ++peer) {
      if (peer == group_.rank()) continue;
      const IndexRange part = offer.slices.floats_of(peer);
      ++awaited_;
      requests.add(transport.receive(peer, kSliceTag, table.values<float>().data() + part.begin,
                                     part.size() * sizeof(float)),
                   [this](const Transport::Arrival&) { --awaited_; });
      requests.add(transport.send(peer, kAskSliceTag, &offer.number, sizeof(offer.number)));
    }
  });
  group_.wait_until([&] { return awaited_ == 0; });
}

void SliceServer::close() {
  group_.barrier();  // After this, no process is still fetching.
  group_.act([&](Transport& transport) {
    transport.cancel(*listening_);
    listening_.reset();
  });
  group_.wait(*this);
}

void SliceServer::begin(Transport& transport, int /*tag*/) {
  listening_ = transport.receive(Transport::kAnyone, kAskSliceTag, &memory_->asked, sizeof(size_t));
}

bool SliceServer::advance(Transport& transport) {
  while (listening_) {
    const std::optional<Transport::Arrival> question = transport.test(*listening_);
    if (!question) break;
    const Offer& offer = memory_->offers.at(memory_->asked);
    const IndexRange part = offer.slices.floats_of(group_.rank());
    requests.add(
        transport.send(question->from, kSliceTag, offer.table.values<float>().data() + part.begin,
                       part.size() * sizeof(float)),
        [kept = offer.table](const Transport::Arrival&) {});
    begin(transport, 0);
  }
  return requests.test(transport) && !listening_;
}

}  // namespace tahr::collective
