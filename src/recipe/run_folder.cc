#include "recipe/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <ctime>

#include "core/advice.h"
#include "core/fail.h"
#include "storage/files/file.h"

namespace tahr::recipe {
namespace {

namespace fs = std::filesystem;

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", &parts);
  return text.data();
}

// The processes of a launcher that was killed take a moment to notice, and to release the lock.
constexpr int kTriesOnResuming = 30;

bool is_held(int folder, int tries) {
  while (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (--tries == 0) return true;
    usleep(100'000);
  }
  return false;
}

}  // namespace

RunFolder::RunFolder(const std::string& path, const std::string& name, bool resume) : path_(path) {
  if (path.find("://") != std::string::npos) reject("{}: the run folder must be local", path);
  try {
    if (path.empty()) {
      const std::string stem = fmt::format("runs/{}-{}", name, local_time());
      path_ = stem;
      for (int number = 2; !create(path_); ++number) path_ = fmt::format("{}-{}", stem, number);
    } else {
      create(path_);
    }
    claim(resume);
  } catch (...) {
    release();
    throw;
  }
}

RunFolder::~RunFolder() { release(); }

// False if the folder was there already.
bool RunFolder::create(const fs::path& folder) {
  std::error_code error;
  if (folder.empty() || fs::is_directory(folder, error)) return false;
  create(folder.parent_path());
  const bool is_new = fs::create_directory(folder, error);
  if (error) {
    reject("{}: cannot make the run folder: {}; {} names another", path_.string(),
           error == std::errc::file_exists ? folder.string() + " is a file" : error.message(),
           advice("--run-dir", "run_dir"));
  }
  if (is_new) created_.push_back(folder);
  return is_new;
}

void RunFolder::claim(bool resume) {
  // Some network file systems have no locks; only a lock that is held stops the run.
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (lock_ >= 0 && is_held(lock_, resume ? kTriesOnResuming : 1)) {
    created_.clear();
    reject("{}: another run is using this folder", path_.string());
  }
  for (const char* file : {kResolvedRecipeFile, kHistoryFile}) {
    std::error_code ignored;
    if (!resume && fs::exists(path_ / file, ignored)) {
      reject("{}: the folder already holds a run ({}); choose another, remove it, or go on with {}",
             path_.string(), file, advice("--resume", "resume=True"));
    }
  }
  storage::check_writable(path_ / kResolvedRecipeFile);
}

void RunFolder::release() {
  for (; !created_.empty(); created_.pop_back()) rmdir(created_.back().c_str());
  if (lock_ >= 0) close(lock_);
}

}  // namespace tahr::recipe
