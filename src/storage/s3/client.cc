#include "storage/s3/client.h"

#include <cstdlib>
#include <pugixml.hpp>
#include <set>

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/s3/upload.h"

namespace tahr::storage::s3 {
namespace {

constexpr size_t kMostListed = 20'000'000;
constexpr long kNotFound = 404;
constexpr long kPreconditionFailed = 412;
constexpr long kNotImplemented = 501;

Settings settings_for(const Url& subject) {
  try {
    return Settings::read();
  } catch (const InputError& error) {
    reject("{}: {}", subject.text(), error.what());
  }
}

// Returns the token of the next page, if there is one.
std::string read_page(const Url& folder, const std::string& xml, Listing& listing) {
  pugi::xml_document document;
  const bool is_xml = document.load_buffer(xml.data(), xml.size());
  const pugi::xml_node page = document.child("ListBucketResult");
  if (!is_xml || !page) {
    reject("{}: the server's answer is no listing; is the endpoint an S3 server's?", folder.text());
  }
  const bool is_encoded = std::string_view(page.child_value("EncodingType")) == "url";
  const auto key_of = [&](pugi::xml_node node, const char* name) {
    std::string key = is_encoded ? decode(node.child_value(name)) : node.child_value(name);
    if (!key.starts_with(folder.prefix())) {
      fail("{}: the server lists a key that is not under it", folder.text());
    }
    return key;
  };
  for (const pugi::xml_node entry : page.children("Contents")) {
    listing.objects.push_back(
        {key_of(entry, "Key"), entry.child("Size").text().as_ullong(), entry.child_value("ETag")});
  }
  for (const pugi::xml_node entry : page.children("CommonPrefixes")) {
    std::string& key = listing.folders.emplace_back(key_of(entry, "Prefix"));
    if (key.ends_with('/')) key.pop_back();
  }
  if (!page.child("IsTruncated").text().as_bool()) return {};
  std::string token = page.child_value("NextContinuationToken");
  if (token.empty()) fail("{}: the server's listing breaks off", folder.text());
  return token;
}

}  // namespace

Client::Client(const Url& subject) : connection_(settings_for(subject)) {}

std::optional<Object> Client::find(const Url& url) {
  if (url.key.empty()) return std::nullopt;
  Response response = connection_.send({.method = "HEAD", .url = url});
  if (!response.ok()) return std::nullopt;
  return Object{url.key, std::strtoull(response.headers["content-length"].c_str(), nullptr, 10),
                response.headers["etag"]};
}

Listing Client::list(const Url& folder, bool is_deep) {
  Request request{
      .url = {folder.bucket},
      .query = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", folder.prefix()}}};
  if (!is_deep) request.query.emplace("delimiter", "/");
  Listing listing;
  for (std::set<std::string> tokens;;) {
    const Response response = connection_.send(request);
    if (!response.ok()) connection_.refuse({.url = folder}, response);
    const std::string token = read_page(folder, response.body, listing);
    if (token.empty()) return listing;
    if (!tokens.insert(token).second) fail("{}: the server's listing never ends", folder.text());
    if (listing.objects.size() + listing.folders.size() + tokens.size() > kMostListed) {
      reject("{}: it holds more than the {} objects that can be listed", folder.text(),
             kMostListed);
    }
    request.query["continuation-token"] = token;
  }
}

std::optional<std::string> Client::read(const Url& url) {
  std::string content;
  const Request request{.url = url, .sink = [&](uint64_t offset, std::string_view bytes) {
                          content.resize(offset);
                          content += bytes;
                        }};
  const Response response = connection_.send(request);
  if (response.status == kNotFound) return std::nullopt;
  if (!response.ok()) connection_.refuse(request, response);
  return content;
}

void Client::download(const Url& url, const Object& object, const std::filesystem::path& path) {
  AtomicFile file(path);
  const auto changed = [&] { fail("{}: it changed while it was being read", url.text()); };
  Request request{.url = url, .sink = [&](uint64_t offset, std::string_view bytes) {
                    if (offset + bytes.size() > object.size) changed();
                    file.write_at(offset, bytes);
                  }};
  if (!object.etag.empty() && object.etag.find_first_of("\r\n") == std::string::npos) {
    request.headers.push_back("If-Match: " + object.etag);
  }
  const Response response = connection_.send(request);
  if (response.status == kPreconditionFailed) changed();
  if (!response.ok()) connection_.refuse(request, response);
  if (file.size() != object.size) changed();
  file.commit();
}

// The marker is read back, since an attempt whose answer was lost may have made it: libcurl repeats
// some of those unseen. That also settles most races on a server that knows no conditions.
bool Client::claim(const Url& url) {
  const std::string token = unique_token();
  Request request{.method = "PUT", .url = url, .headers = {"If-None-Match: *"}, .body = token};
  Response response = connection_.send(request);
  if (response.status == kNotImplemented) {
    if (find(url)) return false;
    request.headers.clear();
    response = connection_.send(request);
  }
  const bool is_taken = response.status == kPreconditionFailed;
  if (!is_taken && !response.ok()) connection_.refuse(request, response);
  const Request back{.url = url};
  const Response found = connection_.send(back);
  // A writer need not be allowed to read.
  return found.ok() ? found.body == token : found.status != kNotFound && !is_taken;
}

void Client::remove(const Url& url) noexcept {
  try {
    connection_.send({.method = "DELETE", .url = url}, Upload::kAttemptsToTidy);
  } catch (const std::exception&) {
    return;
  }
}

void Client::check_writable(const Url& url) {
  Upload(*this, url, {}).begin();
  connection_.mark_credentials_stale();  // Days of training may come before the object is written.
}

}  // namespace tahr::storage::s3
