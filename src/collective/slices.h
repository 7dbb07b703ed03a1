#pragma once

#include <tahr/core/tensor.h>

#include <deque>
#include <optional>
#include <span>

#include "collective/group.h"
#include "collective/shares.h"

namespace tahr::collective {

/// How a team of consecutive ranks divides a table's rows.
struct Slices {
  IndexRange team;
  int64_t rows = 0;
  int64_t width = 0;

  IndexRange rows_of(int64_t rank) const { return share_of(rows, rank - team.begin, team.size()); }
  IndexRange floats_of(int64_t rank) const {
    return {rows_of(rank).begin * width, rows_of(rank).end * width};
  }
  bool operator==(const Slices&) const = default;
};

/// Each process gives the rest of its team its own slice of `table`. The whole group must call it.
void share_slices(Group& group, const Slices& slices, Tensor table);

/// As share_slices(), for only these rows, which are in rising order.
void share_rows(Group& group, const Slices& slices, Tensor table, std::span<const int32_t> rows);

/// Lets a process fetch its team's slices of a table while the others do something else. The whole
/// group must make and close a server together.
class SliceServer final : private Operation {
 public:
  explicit SliceServer(Group& group);
  ~SliceServer() override;

  /// Serves this process's slice under a number. Numbers count up from 0, and may be used again.
  void offer(size_t number, const Slices& slices, const Tensor& table);

  /// Fills in the other slices of an offered table. Their owners must not change them meanwhile.
  void fetch(size_t number, Tensor& table);

  void close();

 private:
  struct Offer {
    size_t number = 0;
    Slices slices;
    Tensor table;
  };

  // All that messages may still use after a failure.
  struct Memory {
    std::deque<Offer> offers;
    Tensor landing;
    size_t asked = 0;
  };

  void begin(Transport& transport, int tag) override;
  bool advance(Transport& transport) override;

  Group& group_;
  std::shared_ptr<Memory> memory_ = std::make_shared<Memory>();
  std::optional<Transport::Request> listening_;
  int64_t awaited_ = 0;
};

}  // namespace tahr::collective
