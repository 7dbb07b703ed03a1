#pragma once

#include <string>
#include <vector>

#include "backend/xla/lower/lower.h"

namespace tahr::backend::xla {

/// What the devices run before a sum among processes can leave. With one process, the whole graph.
struct Segment {
  std::string module;          ///< StableHLO.
  std::vector<int> arguments;  ///< The ids of arrays: parameters, or results of earlier segments.
  std::vector<int> results;    ///< The last segment returns the updates, in order, and the outputs.
  std::vector<int> spent;      ///< The arguments that nothing needs afterwards.
};

/// Puts each instruction in the last segment that it can be in, so that little is carried between
/// them. The last segment donates the variables that it updates.
std::vector<Segment> cut_into_segments(const Lowered& lowered, int64_t devices);

}  // namespace tahr::backend::xla
