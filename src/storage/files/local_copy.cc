#include "storage/files/local_copy.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <future>
#include <set>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/checksums/checksum.h"
#include "storage/checksums/sha256.h"
#include "storage/environment.h"
#include "storage/files/input_file.h"
#include "storage/s3/client.h"
#include "storage/text/unicode.h"

namespace tahr::storage {
namespace {

namespace fs = std::filesystem;
using s3::Object;

constexpr size_t kMostConnections = 8;

// Lets one of a machine's processes download, while the others wait and then find it done.
class Lock {
 public:
  explicit Lock(const fs::path& file) {
    std::error_code ignored;
    fs::create_directories(file.parent_path(), ignored);
    descriptor_ = open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      reject("{}: cannot be written: {}; XDG_CACHE_HOME names another cache", file.string(),
             errno_text());
    }
    // Without locks, as on some network file systems, each process downloads for itself.
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { close(descriptor_); }

 private:
  int descriptor_;
};

fs::path cache_of(const s3::Settings& settings, const s3::Url& url) {
  const auto cache = user_path("XDG_CACHE_HOME", ".cache");
  if (!cache) {
    reject("{}: without HOME or XDG_CACHE_HOME there is nowhere to download to", url.text());
  }
  const std::string& endpoint = settings.endpoint;
  std::string server = endpoint.empty() ? "aws" : endpoint.substr(endpoint.find("://") + 3);
  std::ranges::replace_if(server, [](char c) { return c == '/' || c == ':'; }, '_');
  return *cache / "tahr" / "s3" / server;
}

// A copy's time of change is a hash of its ETag, so there is no index to fall out of step.
time_t stamp_of(const Object& object) {
  return checksum(object.etag.data(), object.etag.size()) >> 2;
}

bool is_current(const fs::path& path, const Object& object) {
  struct stat status = {};
  return !object.etag.empty() && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         status.st_size == object.size && status.st_mtime == stamp_of(object);
}

bool is_safe_as_path(const std::string& key) {
  const std::string fenced = "/" + key + "/";
  return key.find('\0') == std::string::npos &&
         std::ranges::none_of(std::array{"//", "/./", "/../"}, [&](const char* part) {
           return fenced.find(part) != std::string::npos;
         });
}

std::vector<Object> objects_under(s3::Client& client, const s3::Url& url) {
  std::vector<Object> objects = client.list(url, true).objects;
  std::set<std::string> folders;
  for (const Object& object : objects) {
    for (size_t end = 0; (end = object.key.find('/', end + 1)) != std::string::npos;) {
      folders.insert(object.key.substr(0, end));
    }
  }
  // Consoles and file system drivers mark a folder with an empty object.
  std::erase_if(objects, [&](const Object& object) {
    return object.key.ends_with('/') || (object.size == 0 && folders.contains(object.key));
  });
  for (const Object& object : objects) {
    if (!is_safe_as_path(object.key) || folders.contains(object.key)) {
      reject("{}: the key {} cannot be a file's path", url.text(), excerpt(object.key));
    }
  }
  return objects;
}

// Removes from an earlier copy what the bucket no longer has. Files being written are left alone.
void prune(const fs::path& path, const std::set<std::string>& files) {
  std::error_code ignored;
  if (!fs::is_directory(fs::symlink_status(path, ignored))) {
    if (!files.contains(path) && !path.filename().string().starts_with(".tahr-")) {
      fs::remove(path, ignored);
    }
    return;
  }
  const std::vector<fs::path> entries(fs::directory_iterator(path, ignored), {});
  for (const fs::path& entry : entries) prune(entry, files);
  rmdir(path.c_str());
}

void download_all(const s3::Settings& settings, const std::string& bucket,
                  const std::vector<Object>& objects, const fs::path& folder) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      s3::Client client(settings);
      for (size_t i = next++; i < objects.size(); i = next++) {
        const fs::path path = folder / objects[i].key;
        client.download({bucket, objects[i].key}, objects[i], path);
        const std::array<timespec, 2> times = {{{0, UTIME_NOW}, {stamp_of(objects[i]), 0}}};
        utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
      }
    } catch (...) {
      next = objects.size();
      throw;
    }
  };
  std::vector<std::future<void>> workers(std::min(kMostConnections, objects.size()));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

std::string local_copy(std::string_view source, const OnDownload& on_download) {
  if (!s3::is_url(source)) return std::string(source);
  const s3::Url url = s3::Url::parse(source);
  s3::Client client(url);
  const fs::path cache = cache_of(client.settings(), url);
  const fs::path folder = cache / url.bucket;

  const std::optional<Object> lone = client.find(url);
  std::vector<Object> objects;
  if (!lone || lone->size == 0) objects = objects_under(client, url);
  if (lone && objects.empty()) objects.push_back(*lone);
  if (objects.empty()) {
    reject("{}: no such object or folder at {}", url.text(), client.settings().server());
  }

  const Lock lock(cache / ".locks" / sha256(url.text()));
  const fs::path path = url.key.empty() ? folder : folder / url.key;
  for (fs::path above = path; above != folder;) {
    std::error_code ignored;
    above = above.parent_path();
    // This folder's name was once an object's.
    if (fs::is_regular_file(above, ignored)) fs::remove(above, ignored);
  }
  std::set<std::string> files;
  for (const Object& object : objects) files.insert(folder / object.key);
  prune(path, files);
  std::erase_if(objects, [&](const Object& one) { return is_current(folder / one.key, one); });
  if (objects.empty()) return path;

  double bytes = 0;
  for (const Object& object : objects) bytes += static_cast<double>(object.size);
  std::error_code unknown;
  if (const auto room = static_cast<double>(fs::space(cache, unknown).available); bytes > room) {
    reject("{}: it takes {}, and {} has {} free; XDG_CACHE_HOME names another cache", url.text(),
           format_bytes(bytes), cache.string(), format_bytes(room));
  }
  if (on_download) on_download(url.text(), 0, static_cast<int64_t>(bytes));
  download_all(client.settings(), url.bucket, objects, folder);
  if (on_download) {
    on_download(url.text(), static_cast<int64_t>(bytes), static_cast<int64_t>(bytes));
  }
  return path;
}

}  // namespace tahr::storage
