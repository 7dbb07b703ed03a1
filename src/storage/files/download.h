#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace tahr::storage {

struct Download {
  std::string url;     ///< HTTP or HTTPS. Redirects are followed, but never from HTTPS to HTTP.
  std::string sha256;  ///< In lower-case hexadecimal.
  int64_t most_bytes = 200'000'000;
  int timeout_seconds = 20;  ///< For connecting, and for any silence afterwards.

  /// `total` is 0 while unknown; the last call has `bytes == total`. May throw, to cancel.
  std::function<void(int64_t bytes, int64_t total)> on_progress;
};

/// `path` is replaced only by a whole download with the right hash.
/// Throws InputError, naming the URL and the cause.
void download(const Download& request, const std::filesystem::path& path);

}  // namespace tahr::storage
