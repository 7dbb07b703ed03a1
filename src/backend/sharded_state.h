#pragma once

#include "collective/group.h"
#include "graph/variable.h"

// While a run lasts, each process holds only its slice of the optimizer's state for a large table.
// Any one process may still read such a variable between steps, which fetches the other slices.

namespace tahr::backend {

/// As Variable::edit(), for a step that updates only this process's slice of the rows. The other
/// slices' memory is given back. Every process must make the same calls.
void edit_slice(collective::Group& group, collective::IndexRange team,
                const graph::VariablePtr& variable);

/// Makes the variables whole again. Every process must call it.
void gather_sharded_state(collective::Group& group);

/// While this lives, gathering serves only the leader. The other processes' state becomes zeros, so
/// they never need the memory for all of it.
class OnlyLeaderGathers {
 public:
  OnlyLeaderGathers();
  OnlyLeaderGathers(const OnlyLeaderGathers&) = delete;
  OnlyLeaderGathers& operator=(const OnlyLeaderGathers&) = delete;
  ~OnlyLeaderGathers();
};

}  // namespace tahr::backend
