#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

// Finding what pip has installed, without running Python.

namespace tahr::backend::xla {

inline constexpr std::string_view kCpuPlugin = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";
inline constexpr std::string_view kTpuPlugin = "libtpu/libtpu.so";

/// `file` in each folder of Python packages that has it, the likeliest first: those of PYTHONPATH,
/// of this program or library, of the active environment, of each Python on the PATH, of the user
/// and of the system.
std::vector<std::filesystem::path> find_installed(std::string_view file);

/// What is in `folder` under a name that starts with `prefix`, in order. The folder need not exist.
std::vector<std::filesystem::path> entries_like(const std::filesystem::path& folder,
                                                std::string_view prefix);

}  // namespace tahr::backend::xla
