#include "storage/files/download.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <memory>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/checksums/sha256.h"
#include "storage/environment.h"
#include "storage/files/file.h"

namespace tahr::storage {
namespace {

class Transfer {
 public:
  Transfer(const Download& request, const std::filesystem::path& path)
      : request_(request), file_(path) {
    if (!curl_) fail("libcurl cannot start");
    const char* protocols = "http,https";
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, protocols);
    set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("http:") ? protocols : "https");
    if (const auto authorities = ca_bundle()) set(CURLOPT_CAINFO, authorities->c_str());
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, long{request.timeout_seconds});
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, long{request.timeout_seconds});
    set(CURLOPT_USERAGENT, "tahr");
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_bytes);
    set(CURLOPT_WRITEDATA, this);
  }

  void run() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (fault_) std::rethrow_exception(fault_);
    if (code != CURLE_OK) {
      reject_download(error_[0] != '\0' ? error_.data() : curl_easy_strerror(code));
    }
    if (request_.on_progress) request_.on_progress(received(), received());
    if (const std::string hash = hash_.finish(); hash != request_.sha256) {
      reject_download(fmt::format("its SHA-256 is {}, not {}", hash, request_.sha256));
    }
    file_.commit();
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_.get(), option, value);
    if (code != CURLE_OK) reject_download(curl_easy_strerror(code));
  }

  [[noreturn]] void reject_download(std::string_view cause) const {
    reject("{}: cannot be downloaded: {}", without_secrets(request_.url), cause);
  }

  int64_t received() const { return static_cast<int64_t>(file_.size()); }

  static size_t on_bytes(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.receive({data, size});
      return size;
    } catch (...) {  // An exception must not cross the C library.
      transfer.fault_ = std::current_exception();
      return 0;
    }
  }

  void receive(std::string_view bytes) {
    curl_off_t total = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
    if (total > request_.most_bytes || received() + std::ssize(bytes) > request_.most_bytes) {
      reject_download("it is larger than the limit of " + format_bytes(request_.most_bytes));
    }
    file_.write(bytes);
    hash_.add(bytes);
    if (request_.on_progress && received() != total) {
      request_.on_progress(received(), total < 0 ? 0 : total);
    }
  }

  const Download& request_;
  AtomicFile file_;
  Sha256 hash_;
  std::array<char, CURL_ERROR_SIZE> error_ = {};
  std::exception_ptr fault_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

void download(const Download& request, const std::filesystem::path& path) {
  Transfer(request, path).run();
}

}  // namespace tahr::storage
