#pragma once

#include "data/tables/table.h"

namespace tahr::data {

/// Whether a series lists its newest row first, as its dates show, or else its numbers under a name
/// such as "year". Rejects dates that run neither way, or cannot be read, and a column that
/// may be times and falls, unless it is the `label`.
bool is_newest_first(const Table& table, std::span<const size_t> label);

}  // namespace tahr::data
