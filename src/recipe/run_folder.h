#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tahr::recipe {

inline constexpr const char* kResolvedRecipeFile = "resolved.yaml";
inline constexpr const char* kHistoryFile = "history.json";
inline constexpr const char* kModelFile = "model.keras";
inline constexpr const char* kRescuedModelFile = "rescued.keras";
inline constexpr const char* kReportFile = "report.html";
inline constexpr const char* kLogFolder = "logs";
inline constexpr const char* kCheckpointFolder = "checkpoints";

/// Locks a run's folder against other runs. Folders that it created are removed again if they stay
/// empty.
class RunFolder {
 public:
  /// An empty `path` means a new runs/NAME-TIME. Throws InputError if the folder cannot be
  /// written, is in use, or holds a run that is not to be resumed.
  RunFolder(const std::string& path, const std::string& name, bool resume);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  bool create(const std::filesystem::path& folder);
  void claim(bool resume);
  void release();

  std::filesystem::path path_;
  std::vector<std::filesystem::path> created_;  // Outermost first.
  int lock_ = -1;
};

}  // namespace tahr::recipe
