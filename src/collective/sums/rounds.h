#pragma once

#include <span>
#include <vector>

#include "collective/shares.h"

// Who adds what, when a sum is made in rounds. The processes start in teams, one for each host. In
// each round about four neighbouring teams merge, so a process's slice of the bucket shrinks to a
// quarter and comes to cover four times the replicas.

namespace tahr::collective {

/// Consecutive processes that hold the sum of their replicas between them.
struct Team {
  IndexRange processes;
  std::vector<int> owners;  ///< The bucket is cut evenly among these, in this order.
};

struct Round {
  std::vector<Team> parts;  ///< In the order of their processes.
  Team whole;
};

/// The teams that one process is in: its host's, and then each round's.
struct Rounds {
  Team host;
  std::vector<Round> rounds;
};

/// `hosts` are consecutive, and cover all the processes.
Rounds plan_rounds(std::span<const IndexRange> hosts, int process, int64_t most_owners);

}  // namespace tahr::collective
