#include "core/system/control_groups.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <vector>

namespace tahr {
namespace {

namespace fs = std::filesystem;

// The folders of this process's group and of those above it. An empty `controller` stands for
// version 2, whose controllers share one tree.
std::vector<fs::path> group_folders(const fs::path& root, const std::string& controller) {
  const fs::path mount = root / "sys/fs/cgroup" / controller;
  std::vector<fs::path> folders = {mount};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(groups, number, ':') &&
                                               std::getline(groups, controllers, ':') &&
                                               std::getline(groups, group);) {
    if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (fs::path path = fs::path(group).relative_path(); !path.empty();
         path = path.parent_path()) {
      folders.push_back(mount / path);
    }
  }
  return folders;
}

// No limit is written as "max" or as -1.
double limit_in(std::istream&& file) {
  double number = 0;
  return file >> number && number > 0 ? number : INFINITY;
}

}  // namespace

ControlGroupLimits read_control_group_limits(const fs::path& root) {
  ControlGroupLimits least = {INFINITY, INFINITY};
  const auto limit_cores = [&](double quota, std::istream&& period) {
    if (double length = 0; period >> length && length > 0) {
      least.cores = std::min(least.cores, quota / length);
    }
  };
  const auto limit_memory = [&](const fs::path& file) {
    least.memory_bytes = std::min(least.memory_bytes, limit_in(std::ifstream(file)));
  };
  for (const fs::path& folder : group_folders(root, "")) {
    limit_memory(folder / "memory.max");
    std::ifstream both(folder / "cpu.max");
    if (double quota = 0; both >> quota) limit_cores(quota, std::move(both));
  }
  for (const fs::path& folder : group_folders(root, "memory")) {
    limit_memory(folder / "memory.limit_in_bytes");
  }
  for (const fs::path& folder : group_folders(root, "cpu")) {
    limit_cores(limit_in(std::ifstream(folder / "cpu.cfs_quota_us")),
                std::ifstream(folder / "cpu.cfs_period_us"));
  }
  return least;
}

}  // namespace tahr
