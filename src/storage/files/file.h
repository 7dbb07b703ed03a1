#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

// Reading a missing, unreadable or oversized file, or a folder, throws InputError. So does an
// output path that cannot be used. A write that fails midway, as on a full disk, throws Error.

namespace tahr::storage {

inline constexpr size_t kLargestTextFile = size_t{64} << 20;

/// The whole content, unpacked if it is gzip. It must be at most `limit` bytes.
std::string read_file(const std::filesystem::path& path, size_t limit = kLargestTextFile);

/// The first `count` bytes as stored, or fewer if the file is shorter: for telling its format.
std::string read_head(const std::filesystem::path& path, size_t count);

struct MappedFile {
  std::shared_ptr<void> data;  ///< Writing to it never changes the file.
  size_t size = 0;

  std::string_view bytes() const { return {static_cast<const char*>(data.get()), size}; }
};

MappedFile map_file(const std::filesystem::path& path);

/// A file that appears whole or not at all: written beside its target, synced, then renamed.
/// A symbolic link is followed, an existing file keeps its mode, and missing folders are made.
/// A device or pipe, such as /dev/stdout, is written in place by commit().
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Without commit(), leaves the target as it was.
  ~AtomicFile();

  void write(std::string_view bytes);
  void write_at(size_t offset, std::string_view bytes);
  void commit();

  size_t size() const { return size_; }

 private:
  void commit_in_place();
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty when writing in place, and once committed.
  std::string held_;                 // What is to be written in place.
  size_t size_ = 0;
  int descriptor_ = -1;
};

/// Through an AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Whether the two paths lead to one file, which need not exist. An empty path leads to none.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other);

/// Makes a rename in the folder durable. Some file systems cannot sync a folder, which is no fault.
void sync_folder(const std::filesystem::path& folder);

/// Throws InputError unless an AtomicFile could be written at `path`. Leaves nothing behind.
void check_writable(const std::filesystem::path& path);

}  // namespace tahr::storage
