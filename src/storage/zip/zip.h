#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "storage/files/reader.h"

struct zip;

namespace tahr::storage {

/// Whether a file that starts with these bytes (four are enough) is a zip archive.
bool is_zip(std::string_view head);

/// Reads stored and deflated members, zip64 too. Checks CRCs, and trusts no stated size.
/// Every fault is an InputError that names the file and the member.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path);

  /// The members' names, in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const;

  /// The whole member, which must be at most `limit` bytes.
  std::string read(std::string_view name, size_t limit) const;

  std::unique_ptr<Reader> open(std::string_view name) const;

 private:
  std::string name_;
  uint64_t size_ = 0;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
};

struct ZipMember {
  std::string name;
  std::string_view bytes;
  std::string_view more_bytes = {};  ///< Follow `bytes`, so that a header needs no copy of a body.
};

/// Writes an uncompressed archive, atomically. The same members always give the same bytes.
void write_zip(const std::filesystem::path& path, const std::vector<ZipMember>& members);

}  // namespace tahr::storage
