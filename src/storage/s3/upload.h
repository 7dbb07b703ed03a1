#pragma once

#include <string>
#include <string_view>

#include "storage/s3/client.h"

namespace tahr::storage::s3 {

/// An object that appears whole, at commit(), or not at all.
class Upload {
 public:
  static constexpr size_t kPartBytes = size_t{8} << 20;
  static constexpr int kAttemptsToTidy = 3;

  /// `bytes` must outlive the upload.
  Upload(Client& client, Url url, std::string_view bytes);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;

  /// Without commit(), has the server drop the parts.
  ~Upload();

  const Url& url() const { return url_; }

  /// Opens a multipart upload, which needs permission to write.
  void begin();

  /// Sends the bytes in parts, which no reader sees, so that commit() is one short request.
  void stage();

  void commit();

 private:
  Connection& connection_;
  Url url_;
  std::string_view bytes_;
  std::string id_;
  std::string token_;
  std::string parts_;  // As XML.
};

}  // namespace tahr::storage::s3
