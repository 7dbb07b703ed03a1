#pragma once

#include "collective/group.h"
#include "collective/reducer.h"

namespace tahr::collective {

/// The sum of a bucket that has a row width. Its inputs and its output are packed SparseRows, so
/// its cost follows the rows in use, and not the table's size.
std::unique_ptr<Reduction> make_table_sum(Group& group, const Bucket& bucket, int64_t replicas);

}  // namespace tahr::collective
