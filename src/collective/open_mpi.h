#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>

namespace tahr::collective {

/// Open MPI's mpirun or daemon that has started this process, with any scripts between.
struct OpenMpiLauncher {
  pid_t process = 0;
  std::filesystem::path program;

  static std::optional<OpenMpiLauncher> find();

  /// Whether the user has said which cores the processes get, as far as this host can tell.
  bool is_binding_requested() const;
};

}  // namespace tahr::collective
