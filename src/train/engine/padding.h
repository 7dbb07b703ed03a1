#pragma once

#include <tahr/data/dataset.h>

#include "data/layout.h"
#include "data/preprocessing/is_padding.h"
#include "graph/graph.h"

namespace tahr::train {

/// Finds the values that a step replaces unread, because a mask or a weight of zero leaves them
/// out. The masks are computed only for the rows that are asked about. `step` takes the fields of
/// `layout`, then any weights, then perhaps the rows' keys.
data::IsPadding find_padding(const graph::Graph& step, const Dataset& rows,
                             const data::Layout& layout);

}  // namespace tahr::train
