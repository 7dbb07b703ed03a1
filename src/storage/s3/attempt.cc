#include "storage/s3/attempt.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <utility>

#include "core/fail.h"
#include "storage/checksums/sha256.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

constexpr long kSecondsToConnect = 10;
constexpr long kSecondsOfSilence = 30;
constexpr size_t kLargestAnswer = size_t{32} << 20;  // A page of a listing has at most 4 MB.

Attempt::Fault classify(CURLcode code) {
  switch (code) {
    case CURLE_OK: return Attempt::Fault::None;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT: return Attempt::Fault::Unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return Attempt::Fault::Permanent;
    default: return Attempt::Fault::Broken;
  }
}

class Exchange {
 public:
  Exchange(CURL* curl, const Request& request, uint64_t& received)
      : curl_(curl), request_(request), received_(received) {}

  // libcurl before 8 signs the address as it stands, so the query is sorted and encoded here.
  void address(const Settings& settings) {
    std::string text = settings.address(request_.url);
    char separator = '?';
    for (const auto& [name, value] : request_.query) {
      text += fmt::format("{}{}={}", std::exchange(separator, '&'), name, encode(value));
    }
    curl_easy_reset(curl_);
    set(CURLOPT_URL, text.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    if (!settings.ca_bundle.empty()) set(CURLOPT_CAINFO, settings.ca_bundle.c_str());
  }

  void sign(const Settings& settings) {
    const Credentials& credentials = settings.credentials;
    if (credentials.key_id.empty()) return;
    set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", settings.region).c_str());
    set(CURLOPT_USERNAME, credentials.key_id.c_str());
    set(CURLOPT_PASSWORD, credentials.secret.c_str());
    add_header("x-amz-content-sha256: " + sha256(request_.body));
    if (!credentials.token.empty()) add_header("x-amz-security-token: " + credentials.token);
  }

  Attempt run() {
    for (const std::string& header : request_.headers) add_header(header);
    if (received_ > 0) add_header(fmt::format("Range: bytes={}-", received_));
    set_method();
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kSecondsToConnect);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kSecondsOfSilence);
    set(CURLOPT_USERAGENT, "tahr");
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_HEADERFUNCTION, &guarded<&Exchange::take_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &guarded<&Exchange::take_body>);
    set(CURLOPT_WRITEDATA, this);

    const CURLcode code = curl_easy_perform(curl_);
    response_.status = status();
    curl_easy_reset(curl_);  // The handle must not keep pointers to this object.
    if (thrown_) std::rethrow_exception(thrown_);
    std::string cause = error_[0] != '\0' ? error_.data() : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION) {
      cause += "; if a private authority signed the certificate, name its file in AWS_CA_BUNDLE";
    } else if (code == CURLE_SSL_CONNECT_ERROR) {
      cause += "; if the server has no TLS, start its address with http://";
    }
    return {std::move(response_), classify(code), std::move(cause)};
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_, option, value);
    if (code != CURLE_OK) fail("libcurl cannot speak to S3: {}", curl_easy_strerror(code));
  }

  void add_header(const std::string& header) {
    curl_slist* list = curl_slist_append(headers_.get(), header.c_str());
    if (list == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(list);
  }

  void set_method() {
    const std::string_view method = request_.method;
    if (method == "HEAD") return set(CURLOPT_NOBODY, 1L);
    set(CURLOPT_CUSTOMREQUEST, request_.method);
    if (method != "PUT" && method != "POST") return;
    add_header("Content-Type: application/octet-stream");
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
    set(CURLOPT_POSTFIELDS, request_.body.empty() ? "" : &request_.body[0]);
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  template <void (Exchange::*take)(std::string_view)>
  static size_t guarded(char* data, size_t /*one*/, size_t size, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      (exchange.*take)({data, size});
      return size;
    } catch (...) {  // An exception must not cross the C library.
      exchange.thrown_ = std::current_exception();
      return 0;
    }
  }

  void count(std::string_view bytes) {
    held_ += bytes.size();
    if (held_ <= kLargestAnswer) return;
    fail("{}: the server's answer is over {} MB", request_.url.text(), kLargestAnswer >> 20);
  }

  void take_header(std::string_view line) {
    count(line);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || !is_ascii(line)) return;
    response_.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }

  void take_body(std::string_view bytes) {
    if (!request_.sink || status() / 100 != 2) {
      count(bytes);
      response_.body += bytes;
      return;
    }
    constexpr long kPartialContent = 206;
    if (!std::exchange(has_body_, true) && status() != kPartialContent) received_ = 0;
    request_.sink(received_, bytes);
    received_ += bytes.size();
  }

  CURL* curl_;
  const Request& request_;
  uint64_t& received_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> error_ = {};
  Response response_;
  size_t held_ = 0;
  bool has_body_ = false;
  std::exception_ptr thrown_;
};

}  // namespace

std::shared_ptr<void> make_curl_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail("libcurl cannot start");
  return {curl, curl_easy_cleanup};
}

Attempt attempt(void* curl, const Settings& settings, const Request& request, uint64_t& received) {
  Exchange exchange(curl, request, received);
  exchange.address(settings);
  exchange.sign(settings);
  return exchange.run();
}

}  // namespace tahr::storage::s3
