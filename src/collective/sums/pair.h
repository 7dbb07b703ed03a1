#pragma once

#include <memory>

#include "collective/group.h"
#include "collective/reducer.h"

namespace tahr::collective {

/// Sums one bucket over this process and one other, drawn anew each time, and never waits.
/// Starting publishes the input and asks the peer for what it last published. If no answer has come
/// when the sum is due, the input counts twice, and the answer serves a later step.
class PairSum : public Reducer {
 public:
  /// Steps are taken only between open() and close(), which every process must call. close() waits
  /// for all the processes.
  virtual void open() = 0;
  virtual void close() = 0;
};

std::unique_ptr<PairSum> make_pair_sum(Group& group, uint64_t seed);

}  // namespace tahr::collective
