#pragma once

#include <tahr/data/dataset.h>

#include <cstdint>
#include <vector>

#include "data/images/image.h"

namespace tahr::data {

struct Sheet {
  Image image;                ///< RGB.
  std::vector<int64_t> rows;  ///< The data set's rows, in the order shown.
};

/// A grid of rows picked by `seed`. If `is_random`, each line is one row: first as evaluation sees
/// it, and then as training may.
Sheet draw_sheet(const Dataset& dataset, const ImageLayout& layout, bool is_random, uint64_t seed);

}  // namespace tahr::data
