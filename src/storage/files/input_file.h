#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace tahr::storage {

/// What errno says, starting in lower case: "no such file or directory".
std::string errno_text();

/// A regular file, open for reading. Anything else is an InputError.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

  /// Returns fewer than `size` bytes only at the end.
  size_t read_at(uint64_t offset, void* out, size_t size) const;

  std::string head(size_t count) const;

  /// Throws Error if the file has been written to since it was opened.
  void check_unchanged() const;

 private:
  std::string name_;
  uint64_t size_ = 0;
  int64_t modified_ = 0;  // In nanoseconds.
  int descriptor_ = -1;
};

}  // namespace tahr::storage
