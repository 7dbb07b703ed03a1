#include "storage/files/destination.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <filesystem>

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/s3/url.h"

namespace tahr::storage {
namespace {

namespace fs = std::filesystem;

class LocalDestination final : public Destination {
 public:
  explicit LocalDestination(fs::path folder) : folder_(std::move(folder)) {}

  std::string place_of(std::string_view name) const override { return folder_ / name; }

  void check_file(std::string_view name) override { check_writable(folder_ / name); }

  void check_versions() override {
    if (std::error_code error; fs::exists(folder_, error) && !fs::is_directory(folder_, error)) {
      reject("{}: it is a file, and numbered versions need a folder", folder_.string());
    }
    highest_version();  // Refuses a folder that cannot be listed, or has no number left.
    // Does not check the next number itself, which another export may take meanwhile.
    check_writable(folder_ / "(next version)");
  }

  void write(const std::vector<FileView>& files) override {
    // No file replaces an older one before all have been written.
    std::deque<AtomicFile> drafts;
    for (const FileView& file : files) drafts.emplace_back(folder_ / file.name).write(file.bytes);
    for (AtomicFile& draft : drafts) draft.commit();
  }

  std::optional<std::string> read(const std::string& name) override {
    if (std::error_code ignored; !fs::is_regular_file(folder_ / name, ignored)) return std::nullopt;
    return std::string(map_file(folder_ / name).bytes());
  }

  void remove(const std::string& name) override {
    std::error_code error;
    fs::remove(folder_ / name, error);
    if (error) fail("{}: cannot be removed: {}", place_of(name), error.message());
  }

  // A server passes over the draft, whose name is no number. Renaming it fails where another
  // export's version is already, since no version's folder is empty.
  int64_t add_version(const std::vector<FileView>& files) override {
    const fs::path draft = folder_ / (".tahr-" + unique_token());
    std::error_code error;
    try {
      LocalDestination(draft).write(files);
      for (int64_t number = 0;;) {
        number = std::max(number, highest_version()) + 1;
        const fs::path version = folder_ / std::to_string(number);
        fs::rename(draft, version, error);
        if (!error) {
          sync_folder(folder_);
          return number;
        }
        if (std::error_code ignored; !fs::exists(fs::symlink_status(version, ignored))) {
          fail("{}: cannot be written: {}", version.string(), error.message());
        }
      }
    } catch (...) {
      fs::remove_all(draft, error);
      throw;
    }
  }

 private:
  int64_t highest_version() override {
    int64_t highest = 0;
    std::error_code error;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
      highest = std::max(highest, version_named(entry.path().filename().string()));
    }
    if (error == std::errc::permission_denied) {
      reject("{}: cannot be listed: {}", folder_.string(), error.message());
    }
    return highest;
  }

  bool holds(const std::string& name, std::string_view bytes) override {
    std::error_code error;
    return fs::file_size(folder_ / name, error) == bytes.size() &&
           map_file(folder_ / name).bytes() == bytes;
  }

  fs::path folder_;
};

}  // namespace

std::unique_ptr<Destination> Destination::open(const std::string& folder) {
  if (s3::is_url(folder)) return open_bucket_destination(folder);
  return std::make_unique<LocalDestination>(folder);
}

std::optional<int64_t> Destination::find_version(const std::vector<FileView>& files) {
  const int64_t number = highest_version();
  const auto is_there = [&](const FileView& file) {
    return holds(fmt::format("{}/{}", number, file.name), file.bytes);
  };
  return number > 0 && std::ranges::all_of(files, is_there) ? std::optional(number) : std::nullopt;
}

int64_t Destination::version_named(std::string_view name) const {
  constexpr int64_t kHighest = INT64_MAX - 1'000'000;  // Leaves numbers for concurrent exports.
  int64_t number = 0;
  if (name.empty() || name.find_first_not_of("0123456789") != std::string_view::npos) return 0;
  // A number that overflows stays 0: it is no version to a server either.
  std::from_chars(&name[0], &name[0] + name.size(), number);
  if (number > kHighest) reject("{}: there is no higher number for a version", place_of(name));
  return number;
}

}  // namespace tahr::storage
