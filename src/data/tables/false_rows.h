#pragma once

#include "data/tables/table.h"

// Rows that would pass for one row of data, and are not.

namespace tahr::data {

/// Rejects a row whose numbers are the sums or means of those above it: one of the last rows,
/// however it is headed, or any that is headed "Total" or the like.
void refuse_totals(const Table& table);

/// Rejects a cell that is really several rows, between two quotes that were meant as text. With
/// one column, any cell of several lines may be.
void refuse_swallowed_rows(const Table& table);

}  // namespace tahr::data
