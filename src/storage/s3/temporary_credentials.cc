#include "storage/s3/temporary_credentials.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>
#include <regex>
#include <thread>

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/s3/attempt.h"
#include "storage/s3/profile.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

using Clock = Credentials::Clock;

constexpr size_t kLargestText = size_t{1} << 20;
constexpr int kAttempts = 3;
constexpr std::chrono::milliseconds kPause(200);

// Reads RFC 3339, and a time without a zone as UTC.
Clock::time_point parse_expiration(const std::string& text) {
  constexpr size_t kLongest = 64;
  static const std::regex form(R"((.{10})[T ](.{8})(\.\d+)? ?(Z|UTC|[-+][\d:]+)?)");
  std::smatch parts;
  std::tm time = {};
  if (text.size() > kLongest || !std::regex_match(text, parts, form) ||
      strptime(fmt::format("{} {} {}", parts.str(1), parts.str(2),
                           parts[4].matched && parts[4] != "UTC" ? parts.str(4) : "Z")
                   .c_str(),
               "%F %T %z", &time) == nullptr) {
    reject("the answer's Expiration is not a time like 2030-01-31T12:00:00Z");
  }
  const long offset = time.tm_gmtoff;
  // The clock ends in 2262, and "never" is often written as the year 9999.
  const std::time_t last = Clock::to_time_t(Clock::time_point::max());
  return Clock::from_time_t(std::clamp<std::time_t>(timegm(&time) - offset, 0, last));
}

// `field` gives a text of the answer by its name, or an empty one.
Credentials credentials_in(const std::function<std::string(const char*)>& field) {
  Credentials found{field("AccessKeyId"), field("SecretAccessKey"),
                    first_of({field("SessionToken"), field("Token")})};
  if (found.key_id.empty() || found.secret.empty()) {
    reject("the answer lacks AccessKeyId or SecretAccessKey");
  }
  if (const std::string end = field("Expiration"); !end.empty()) {
    found.expires = parse_expiration(end);
  }
  return found;
}

// Avoids parse_json(), whose errors quote the text.
Credentials credentials_in_json(const std::string& text) {
  const auto answer = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!answer.is_object()) reject("the answer is not a JSON object");
  if (answer.contains("Version") && answer["Version"] != 1) reject("the answer's Version is not 1");
  return credentials_in([&](const char* name) {
    return answer.contains(name) && answer[name].is_string() ? answer[name].get<std::string>() : "";
  });
}

std::string read_token(const std::string& file) {
  return std::string(trimmed(read_text(file, kLargestText)));
}

// The body of a successful answer. Of a refusal only the code is shown: the rest may repeat a
// token.
std::string ask(const Route& route, const Request& request) {
  const std::shared_ptr<void> curl = make_curl_handle();
  for (int attempts = 1;; ++attempts) {
    const Attempt tried = attempt(curl.get(), route, request);
    const Response& response = tried.response;
    const bool has_answer = tried.fault == Attempt::Fault::None;
    if (has_answer && response.ok()) return response.body;
    pugi::xml_document document;
    document.load_buffer(response.body.data(), response.body.size());
    const std::string code = document.child("ErrorResponse").child("Error").child_value("Code");
    const bool is_transient = has_answer
                                  ? response.status == 429 || response.status >= 500 ||
                                        code == "Throttling" || code == "IDPCommunicationError"
                                  : tried.fault != Attempt::Fault::Permanent;
    if (!is_transient || attempts == kAttempts) {
      if (!has_answer) reject("{}", tried.cause);
      reject("HTTP {}{}", response.status, code.empty() ? "" : ", " + excerpt(code));
    }
    std::this_thread::sleep_for(kPause * attempts);
  }
}

std::string header(std::string_view name, std::string_view value) {
  if (value.find_first_of("\r\n") != std::string_view::npos) {
    reject("the token for {} has a line end in it", name);
  }
  return fmt::format("{}: {}", name, value);
}

// `proof` is the part of the form that is the action's own.
Credentials ask_sts(std::string_view action, const Role& role, const std::string& proof,
                    const Credentials& caller) {
  const std::string form = fmt::format(
      "Action={}&Version=2011-06-15&RoleArn={}&RoleSessionName={}&DurationSeconds={}{}", action,
      encode(role.arn), encode(first_of({role.session_name, "tahr-" + unique_token()})),
      encode(first_of({role.seconds, "3600"})), proof);
  const std::string xml =
      ask({.address = role.server + "/",
           .ca_bundle = role.ca_bundle,
           .signer = caller,
           .scope = role.region + ":sts"},
          {.method = "POST", .body = form, .content_type = "application/x-www-form-urlencoded"});
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());
  const pugi::xml_node found = document.first_element_by_path(
      fmt::format("{0}Response/{0}Result/Credentials", action).c_str());
  return credentials_in(
      [&](const char* name) { return std::string(trimmed(found.child_value(name))); });
}

}  // namespace

Credentials run_credential_process(const std::string& command) {
  std::string output(kLargestText, '\0');
  FILE* pipe = popen(command.c_str(), "re");
  if (pipe == nullptr) reject("it cannot be started");
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  const int status = pclose(pipe);
  if (WIFSIGNALED(status)) reject("it was ended by signal {}", WTERMSIG(status));
  if (status != 0) reject("it ended with status {}", WEXITSTATUS(status));
  return credentials_in_json(output);
}

Credentials assume_role(const Role& role, const Credentials& caller) {
  const std::string proof =
      role.external_id.empty() ? "" : "&ExternalId=" + encode(role.external_id);
  return ask_sts("AssumeRole", role, proof, caller);
}

// The token is read for each call, since Kubernetes replaces it.
Credentials assume_role_with_web_identity(const Role& role, const std::string& token_file) {
  return ask_sts("AssumeRoleWithWebIdentity", role,
                 "&WebIdentityToken=" + encode(read_token(token_file)), {});
}

Credentials ask_container(const std::string& address, const std::string& ca_bundle) {
  const std::string file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      file.empty() ? variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") : read_token(file);
  Request request;
  if (!token.empty()) request.headers.push_back(header("Authorization", token));
  return credentials_in_json(ask({address, ca_bundle, address.starts_with("http:")}, request));
}

Credentials ask_instance(const std::string& server, const std::string& ca_bundle) {
  const auto ask_for = [&](const std::string& path, const Request& request) {
    return std::string(trimmed(ask({server + "/latest/" + path, ca_bundle, true}, request)));
  };
  const std::string session = ask_for(
      "api/token", {.method = "PUT", .headers = {"X-aws-ec2-metadata-token-ttl-seconds: 60"}});
  const Request request{.headers = {header("X-aws-ec2-metadata-token", session)}};
  const std::string folder = "meta-data/iam/security-credentials/";
  const std::string role = ask_for(folder, request);
  if (role.empty() || !is_one_word(role)) reject("the instance has no role");
  return credentials_in_json(ask_for(folder + role, request));
}

}  // namespace tahr::storage::s3
