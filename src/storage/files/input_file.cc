#include "storage/files/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace tahr::storage {
namespace {

int64_t time_modified(const struct stat& status) {
  return status.st_mtim.tv_sec % (int64_t{1} << 32) * 1'000'000'000 + status.st_mtim.tv_nsec;
}

}  // namespace

std::string errno_text() {
  std::string text = std::generic_category().message(errno);
  text[0] = static_cast<char>(std::tolower(static_cast<unsigned char>(text[0])));
  return text;
}

InputFile::InputFile(const std::filesystem::path& path) : name_(path.string()) {
  if (name_.empty()) reject("the path of a file to read is empty");
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) reject("{}: {}", name_, errno_text());
  if (S_ISDIR(status.st_mode)) reject("{}: is a folder, not a file", name_);
  if (!S_ISREG(status.st_mode)) reject("{}: is a pipe or a device, not a file", name_);
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) reject("{}: {}", name_, errno_text());
  fstat(descriptor_, &status);  // The file may have been replaced since.
  size_ = status.st_size;
  modified_ = time_modified(status);
}

InputFile::InputFile(InputFile&& other) noexcept
    : name_(std::move(other.name_)),
      size_(other.size_),
      modified_(other.modified_),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

size_t InputFile::read_at(uint64_t offset, void* out, size_t size) const {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(out) + done, size - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) reject("{}: cannot be read: {}", name_, errno_text());
    if (count > 0) done += count;
  }
  return done;
}

void InputFile::check_unchanged() const {
  struct stat status = {};
  if (fstat(descriptor_, &status) != 0 || std::cmp_not_equal(status.st_size, size_) ||
      time_modified(status) != modified_) {
    fail("{}: has changed while it was in use", name_);
  }
}

std::string InputFile::head(size_t count) const {
  std::string bytes(count, '\0');
  bytes.resize(read_at(0, bytes.data(), count));
  return bytes;
}

}  // namespace tahr::storage
