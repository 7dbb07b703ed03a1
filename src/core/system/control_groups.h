#pragma once

#include <filesystem>

namespace tahr {

/// The limits of this process's control group, of version 1 or 2. Each is the least that the group
/// and those above it set, and infinite where none does.
struct ControlGroupLimits {
  double cores;
  double memory_bytes;
};

/// `root` is the folder that holds `proc` and `sys`.
ControlGroupLimits read_control_group_limits(const std::filesystem::path& root = "/");

}  // namespace tahr
