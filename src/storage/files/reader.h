#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace tahr::storage {

/// The bytes of a file or of an archive's member, unpacked, from first to last.
/// Every fault is an InputError that starts with name().
class Reader {
 public:
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  const std::string& name() const { return name_; }

  /// Returns fewer than `size` bytes only at the end.
  virtual size_t read_some(void* out, size_t size) = 0;

  void read_exactly(void* out, size_t size);

  /// All that is left, which must be at most `limit` bytes.
  std::string read_rest(size_t limit);

  /// Rejects any further byte. A checksum is verified only when the end is reached.
  void expect_end();

  /// Call before allocating what a header asks for. Rejects a size that the stored bytes cannot
  /// hold, or that marks a compression bomb.
  void check_claim(uint64_t bytes) const;

  [[noreturn]] void reject_size(size_t limit) const;

 protected:
  Reader(std::string name, uint64_t stored_bytes, bool deflated)
      : name_(std::move(name)), stored_bytes_(stored_bytes), deflated_(deflated) {}

  /// How much packed data has been used up, where no header told the unpacked size beforehand.
  virtual std::optional<uint64_t> packed_bytes_read() const { return std::nullopt; }

 private:
  std::string name_;
  uint64_t stored_bytes_;
  bool deflated_;
};

/// Whether a file that starts with these bytes (two are enough) is gzip.
bool is_gzip(std::string_view head);

/// Unpacks the file if its content is gzip, whatever its suffix.
std::unique_ptr<Reader> open_reader(const std::filesystem::path& path);

/// `bytes` must outlive the reader.
std::unique_ptr<Reader> memory_reader(std::string name, std::string_view bytes);

}  // namespace tahr::storage
