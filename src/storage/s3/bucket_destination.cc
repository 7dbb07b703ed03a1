#include <algorithm>
#include <deque>

#include "core/fail.h"
#include "storage/files/destination.h"
#include "storage/s3/upload.h"

namespace tahr::storage {
namespace {

constexpr std::string_view kClaims = ".tahr-claim-";
constexpr int kMostClaims = 1000;

// Up to this size, a plain PUT is as quick as the end of a multipart upload.
constexpr size_t kLargestUnstaged = size_t{64} << 10;

class BucketDestination final : public Destination {
 public:
  explicit BucketDestination(s3::Url folder) : folder_(std::move(folder)), client_(folder_) {}

  std::string place_of(std::string_view name) const override { return (folder_ / name).text(); }

  void check_file(std::string_view name) override { client_.check_writable(folder_ / name); }

  void check_versions() override { check_file(std::to_string(highest_version() + 1) + "/probe"); }

  void write(const std::vector<FileView>& files) override {
    std::deque<s3::Upload> uploads = stage(folder_, files);
    for (s3::Upload& upload : uploads) upload.commit();
  }

  std::optional<std::string> read(const std::string& name) override {
    return client_.find(folder_ / name) ? client_.read(folder_ / name) : std::nullopt;
  }

  void remove(const std::string& name) override { client_.remove(folder_ / name); }

  int64_t add_version(const std::vector<FileView>& files) override {
    const int64_t number = claim_version();
    try {
      publish(folder_ / std::to_string(number), files);
    } catch (...) {
      client_.remove(claim_of(number));
      throw;
    }
    client_.remove(claim_of(number));
    return number;
  }

 private:
  s3::Url claim_of(int64_t number) const { return folder_ / fmt::format("{}{}", kClaims, number); }

  // A claim is removed once its version exists, so a caller that gets a claim checks again for that
  // version.
  int64_t claim_version() {
    int64_t number = highest_version();
    for (int tried = 0; tried < kMostClaims; ++tried) {
      if (!client_.claim(claim_of(++number))) continue;
      const s3::Listing there = client_.list(folder_ / std::to_string(number), false);
      if (there.objects.empty() && there.folders.empty()) return number;
      client_.remove(claim_of(number));
    }
    fail("{}: the next {} versions are all claimed; remove any {}* objects that are left over",
         folder_.text(), kMostClaims, kClaims);
  }

  // Sends all that would take time between the first file's appearing and the last's.
  std::deque<s3::Upload> stage(const s3::Url& folder, const std::vector<FileView>& files) {
    std::deque<s3::Upload> uploads;
    for (const FileView& file : files) {
      s3::Upload& upload = uploads.emplace_back(client_, folder / file.name, file.bytes);
      if (uploads.size() > 1 && file.bytes.size() > kLargestUnstaged) upload.stage();
    }
    return uploads;
  }

  // A bucket has no rename, and a server takes a folder for a version once any object is in it.
  void publish(const s3::Url& version, std::vector<FileView> files) {
    std::ranges::stable_sort(files, {}, &FileView::is_extra);
    std::deque<s3::Upload> uploads = stage(version, files);
    size_t begun = 0;
    try {
      while (begun < uploads.size()) uploads[begun++].commit();
    } catch (...) {
      while (begun > 0) client_.remove(uploads[--begun].url());
      throw;
    }
  }

  int64_t highest_version() override {
    int64_t highest = 0;
    for (const std::string& key : client_.list(folder_, false).folders) {
      highest = std::max(highest, version_named(key.substr(key.rfind('/') + 1)));
    }
    return highest;
  }

  bool holds(const std::string& name, std::string_view bytes) override {
    const std::optional<s3::Object> object = client_.find(folder_ / name);
    return object && object->size == bytes.size() && client_.read(folder_ / name) == bytes;
  }

  s3::Url folder_;
  s3::Client client_;
};

}  // namespace

std::unique_ptr<Destination> open_bucket_destination(const std::string& url) {
  return std::make_unique<BucketDestination>(s3::Url::parse(url));
}

}  // namespace tahr::storage
