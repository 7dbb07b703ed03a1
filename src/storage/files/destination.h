#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tahr::storage {

struct FileView {
  std::string_view name;  ///< Relative.
  std::string_view bytes;

  /// Whether a reader can do without this file. Where files cannot appear at once, it is written
  /// after the files that a reader needs.
  bool is_extra = false;
};

/// A folder that files are published in, on a disk or in a bucket. The last of a list of files is
/// the one that readers look for.
class Destination {
 public:
  /// Opens a path or an s3:// URL. Touches nothing yet. Throws InputError without credentials.
  static std::unique_ptr<Destination> open(const std::string& folder);

  virtual ~Destination() = default;

  /// The path or URL of a file in the folder.
  virtual std::string place_of(std::string_view name) const = 0;

  /// Throw InputError if write() or add_version() would be refused. They leave nothing behind.
  virtual void check_file(std::string_view name) = 0;
  virtual void check_versions() = 0;

  /// Each file appears whole, in their order.
  virtual void write(const std::vector<FileView>& files) = 0;

  /// The file's content. Nothing if it is missing.
  virtual std::optional<std::string> read(const std::string& name) = 0;
  virtual void remove(const std::string& name) = 0;

  /// Puts the files in a folder numbered one above the highest, and returns its number. Callers
  /// that race get different ones.
  virtual int64_t add_version(const std::vector<FileView>& files) = 0;

  /// The highest version, if it holds just these files' bytes.
  std::optional<int64_t> find_version(const std::vector<FileView>& files);

 protected:
  /// The highest version number, or 0 if there is none.
  virtual int64_t highest_version() = 0;
  virtual bool holds(const std::string& name, std::string_view bytes) = 0;

  /// The version that a folder's name stands for. 0 unless the name is all digits.
  int64_t version_named(std::string_view name) const;
};

std::unique_ptr<Destination> open_bucket_destination(const std::string& url);

}  // namespace tahr::storage
