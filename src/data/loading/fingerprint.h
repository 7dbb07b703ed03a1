#pragma once

#include <tahr/core/config.h>
#include <tahr/data/dataset.h>

namespace tahr::data {

/// The number of rows, their shapes and a checksum: what tells one data set from another, wherever
/// it is stored. Of a field over 48 MB, or of rows that are files, evenly spaced stretches are
/// read.
Config fingerprint(const Dataset& dataset);

}  // namespace tahr::data
