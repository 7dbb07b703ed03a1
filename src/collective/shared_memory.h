#pragma once

#include <memory>
#include <vector>

#include "collective/group.h"

namespace tahr::collective {

/// A zeroed block for each process; null for those of other hosts. Every process must call it, and
/// all get nothing if any cannot map a neighbour's.
std::vector<std::shared_ptr<void>> share_memory(Group& group, size_t bytes);

}  // namespace tahr::collective
