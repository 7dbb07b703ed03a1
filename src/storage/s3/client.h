#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "storage/s3/connection.h"

namespace tahr::storage::s3 {

struct Object {
  std::string key;
  uint64_t size = 0;
  std::string etag;
};

struct Listing {
  std::vector<Object> objects;
  std::vector<std::string> folders;  ///< Keys, without their last slash.
};

/// The calls of S3 that Tahr needs. Failures are thrown as Connection throws them.
class Client {
 public:
  /// Uses Settings::read(), whose errors start with `subject`.
  explicit Client(const Url& subject);
  explicit Client(Settings settings) : connection_(std::move(settings)) {}

  const Settings& settings() const { return connection_.settings(); }

  /// Describes an object. Nothing if it is missing, or if the server will not say.
  std::optional<Object> find(const Url& url);

  /// Lists all under the folder, or without `is_deep` only its own objects and folders.
  Listing list(const Url& folder, bool is_deep);

  /// The object's content. Nothing if it is missing.
  std::optional<std::string> read(const Url& url);

  /// Replaces `path` only with the whole of the version that `object` describes.
  void download(const Url& url, const Object& object, const std::filesystem::path& path);

  /// Creates a marker that only one caller can create. False if another caller has it.
  bool claim(const Url& url);

  /// Never throws, and tries only briefly: it tidies up, often after a failure.
  void remove(const Url& url) noexcept;

  /// Throws unless an object could be written there. Readers of the bucket see nothing of it.
  void check_writable(const Url& url);

 private:
  friend class Upload;

  Connection connection_;
};

}  // namespace tahr::storage::s3
