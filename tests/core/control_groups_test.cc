#include "core/system/control_groups.h"

#include <cmath>
#include <fstream>

#include "storage/helpers.h"

namespace tahr {
namespace {

class ControlGroups : public storage::FolderTest {
 protected:
  void write(const std::string& name, const char* text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text;
  }
};

TEST_F(ControlGroups, NoneSetsNoLimit) {
  EXPECT_EQ(read_control_group_limits(folder_).cores, INFINITY);
  EXPECT_EQ(read_control_group_limits(folder_).memory_bytes, INFINITY);
}

TEST_F(ControlGroups, TheLeastOfAllAncestorsCountsInVersion2) {
  write("proc/self/cgroup", "0::/jobs/job:7/step\n");
  write("sys/fs/cgroup/memory.max", "9000\n");
  write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/jobs/job:7/memory.max", "5000\n");
  write("sys/fs/cgroup/jobs/job:7/step/memory.max", "max\n");
  write("sys/fs/cgroup/jobs/job:7/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/jobs/other/memory.max", "10\n");
  EXPECT_EQ(read_control_group_limits(folder_).cores, 2.5);
  EXPECT_EQ(read_control_group_limits(folder_).memory_bytes, 5000);
}

TEST_F(ControlGroups, EachControllerHasItsOwnTreeInVersion1) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/slurm/job\n2:cpu,cpuacct:/a/b\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "4096\n");
  for (const auto& [group, quota] : {std::pair("a/b", "-1"), {"a", "3000"}, {"other", "1"}}) {
    write(std::string("sys/fs/cgroup/cpu/") + group + "/cpu.cfs_quota_us", quota);
    write(std::string("sys/fs/cgroup/cpu/") + group + "/cpu.cfs_period_us", "1000");
  }
  EXPECT_EQ(read_control_group_limits(folder_).cores, 3);
  EXPECT_EQ(read_control_group_limits(folder_).memory_bytes, 4096);
}

}  // namespace
}  // namespace tahr
