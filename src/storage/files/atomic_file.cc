#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <optional>
#include <utility>

#include "core/fail.h"
#include "storage/files/file.h"
#include "storage/files/input_file.h"

namespace tahr::storage {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void reject_output(const fs::path& path, std::string_view cause) {
  reject("{}: cannot be written: {}", path.string(), cause);
}

struct Target {
  fs::path path;  // After any symbolic links.
  std::optional<struct stat> old;
  bool in_place = false;
};

// Paths that name a descriptor lead to whatever the shell opened, which may be a file that must not
// be replaced.
bool names_a_descriptor(const fs::path& path) {
  const fs::path folder = path.parent_path();
  return path == "/dev/stdout" || path == "/dev/stderr" || folder == "/dev/fd" ||
         folder == "/proc/self/fd";
}

Target find_target(const fs::path& path) {
  if (path.empty()) reject("the path of a file to write is empty");
  Target target{.path = path};
  if (struct stat status = {}; stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) reject_output(path, "it is a folder");
    if (access(path.c_str(), W_OK) != 0) reject_output(path, errno_text());
    target.old = status;
    target.in_place = !S_ISREG(status.st_mode) || names_a_descriptor(path);
    if (target.in_place) return target;
  } else if (errno != ENOENT) {
    reject_output(path, errno_text());
  }
  // Follows one link at a time, because the last may point to a file that is not there yet. stat()
  // has ruled out a loop.
  for (std::error_code error; fs::is_symlink(target.path, error);) {
    const fs::path link = fs::read_symlink(target.path, error);
    if (error) reject_output(path, error.message());
    target.path = target.path.parent_path() / link;
  }
  if (!target.path.has_filename()) reject_output(path, "it names a folder");
  return target;
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : fs::path(".");
}

// Makes a hidden file that no other writer has. Returns its descriptor, or -1.
int create_in(const fs::path& folder, mode_t mode, fs::path& made) {
  static std::atomic<unsigned> count = 0;
  while (true) {
    made = folder / fmt::format(".tahr-{}-{}.tmp", getpid(), count++);
    const int descriptor = open(made.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

}  // namespace

void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

AtomicFile::AtomicFile(const fs::path& path) : name_(path) {
  const Target target = find_target(path);
  target_ = target.path;
  if (target.in_place) return;
  std::error_code error;
  fs::create_directories(folder_of(target_), error);
  if (error) reject_output(path, error.message());
  descriptor_ = create_in(folder_of(target_), target.old ? 0600 : 0666, temporary_);
  if (descriptor_ < 0) reject_output(path, errno_text());
  if (target.old) {
    // Copying the owner and the mode can fail, for lack of rights or on some file systems. Neither
    // failure should lose a result.
    [[maybe_unused]] const int kept = fchown(descriptor_, target.old->st_uid, target.old->st_gid);
    fchmod(descriptor_, target.old->st_mode & 07777);
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) { write_at(size_, bytes); }

void AtomicFile::write_at(size_t offset, std::string_view bytes) {
  size_ = std::max(size_, offset + bytes.size());
  if (temporary_.empty()) {
    held_.resize(size_);
    held_.replace(offset, bytes.size(), bytes);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno();
    bytes.remove_prefix(count);
    offset += count;
  }
}

void AtomicFile::commit() {
  if (temporary_.empty()) return commit_in_place();
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_with_errno();
  if (close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
  sync_folder(folder_of(target_));
}

void AtomicFile::commit_in_place() {
  descriptor_ = open(target_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (descriptor_ < 0) fail_with_errno();
  for (std::string_view rest = held_; !rest.empty();) {
    const ssize_t count = ::write(descriptor_, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) fail_with_errno();
    if (count > 0) rest.remove_prefix(count);
  }
  close(std::exchange(descriptor_, -1));
}

void AtomicFile::fail_with_errno() const {
  const std::string cause = errno == ENOSPC ? "the disk is full" : errno_text();
  fail("{}: cannot be written: {}", name_.string(), cause);
}

void check_writable(const fs::path& path) {
  const Target target = find_target(path);
  if (target.in_place) return;
  fs::path folder = folder_of(target.path);
  for (std::error_code error; !fs::exists(fs::symlink_status(folder, error)) && folder != ".";) {
    folder = folder_of(folder);
  }
  // Only a real write tells of a full disk, a quota or a file system that takes no files.
  fs::path probe;
  const int descriptor = create_in(folder, 0600, probe);
  if (descriptor < 0) {
    reject_output(path,
                  fmt::format("no file can be made in {}: {}", folder.string(), errno_text()));
  }
  const std::string cause = write(descriptor, "", 1) == 1 ? "" : errno_text();
  close(descriptor);
  unlink(probe.c_str());
  if (!cause.empty()) reject_output(path, cause);
}

}  // namespace tahr::storage
