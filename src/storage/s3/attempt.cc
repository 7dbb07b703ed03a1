#include "storage/s3/attempt.h"

#include <curl/curl.h>

#include <array>
#include <chrono>
#include <exception>
#include <utility>

#include "core/fail.h"
#include "storage/checksums/md5.h"
#include "storage/checksums/sha256.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

constexpr long kSecondsToConnect = 10;
constexpr long kSecondsForLocalServer = 2;
constexpr std::chrono::seconds kLongestSilence(30);
constexpr size_t kLargestAnswer = size_t{32} << 20;  // A page of a listing has at most 4 MB.

Attempt::Fault classify(CURLcode code) {
  switch (code) {
    case CURLE_OK: return Attempt::Fault::None;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_ABORTED_BY_CALLBACK:
    case CURLE_OPERATION_TIMEDOUT: return Attempt::Fault::Unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT: return Attempt::Fault::Permanent;
    default: return Attempt::Fault::Broken;
  }
}

// libcurl before 8 signs the address as it stands, so the query is sorted and encoded here.
std::string address_of(const Request& request, const Settings& settings) {
  std::string text = settings.address(request.url);
  char separator = '?';
  for (const auto& [name, value] : request.query) {
    text += fmt::format("{}{}={}", std::exchange(separator, '&'), name, encode(value));
  }
  return text;
}

class Exchange {
 public:
  Exchange(CURL* curl, const Route& route, const Request& request, uint64_t& received)
      : curl_(curl), request_(request), received_(received) {
    curl_easy_reset(curl_);
    set(CURLOPT_URL, route.address.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    if (!route.ca_bundle.empty()) set(CURLOPT_CAINFO, route.ca_bundle.c_str());
    if (route.is_local) {
      set(CURLOPT_NOPROXY, "*");
      set(CURLOPT_TIMEOUT, kSecondsForLocalServer);
    }
    sign(route.signer, route.scope);
  }

  // A bucket with Object Lock takes no PUT without a checksum.
  void add_checksum() {
    if (std::string_view(request_.method) == "PUT") {
      add_header("Content-MD5: " + content_md5(request_.body));
    }
  }

  Attempt run() {
    for (const std::string& header : request_.headers) add_header(header);
    if (received_ > 0) add_header(fmt::format("Range: bytes={}-", received_));
    set_method();
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kSecondsToConnect);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &Exchange::has_fallen_silent);
    set(CURLOPT_XFERINFODATA, this);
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
    } else if (code == CURLE_ABORTED_BY_CALLBACK) {
      cause = fmt::format("the server was silent for {} s", kLongestSilence.count());
    }
    return {std::move(response_), classify(code), std::move(cause)};
  }

 private:
  template <typename T>
  void set(CURLoption option, T value) {
    const CURLcode code = curl_easy_setopt(curl_, option, value);
    if (code != CURLE_OK) fail("libcurl cannot speak to S3: {}", curl_easy_strerror(code));
  }

  void sign(const Credentials& credentials, const std::string& scope) {
    if (credentials.key_id.empty()) return;
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + scope).c_str());
    set(CURLOPT_USERNAME, credentials.key_id.c_str());
    set(CURLOPT_PASSWORD, credentials.secret.c_str());
    add_header("x-amz-content-sha256: " + sha256(request_.body));
    if (!credentials.token.empty()) add_header("x-amz-security-token: " + credentials.token);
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
    add_header(fmt::format("Content-Type: {}", request_.content_type));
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

  // libcurl's own limit is on speed, but S3 may send only an occasional space for minutes while it
  // joins an upload's parts.
  static int has_fallen_silent(void* self, curl_off_t /*to_get*/, curl_off_t got,
                               curl_off_t /*to_send*/, curl_off_t sent) {
    auto& exchange = *static_cast<Exchange*>(self);
    const auto now = std::chrono::steady_clock::now();
    const uint64_t moved = got + sent + exchange.held_;
    if (std::exchange(exchange.moved_, moved) != moved) exchange.last_moved_ = now;
    return now - exchange.last_moved_ > kLongestSilence ? 1 : 0;
  }

  void count(std::string_view bytes) {
    held_ += bytes.size();
    if (held_ <= kLargestAnswer) return;
    fail("{}: the server's answer is over {} MB",
         request_.url.bucket.empty() ? "fetching credentials" : request_.url.text(),
         kLargestAnswer >> 20);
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
  uint64_t moved_ = 0;
  std::chrono::steady_clock::time_point last_moved_ = std::chrono::steady_clock::now();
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

Attempt attempt(void* curl, const Settings& settings, const Credentials& credentials,
                const Request& request, uint64_t& received) {
  const Route route = {.address = address_of(request, settings),
                       .ca_bundle = settings.ca_bundle,
                       .signer = credentials,
                       .scope = settings.region + ":s3"};
  Exchange exchange(curl, route, request, received);
  exchange.add_checksum();
  return exchange.run();
}

Attempt attempt(void* curl, const Route& route, const Request& request) {
  uint64_t received = 0;
  return Exchange(curl, route, request, received).run();
}

}  // namespace tahr::storage::s3
