#include "storage/s3/credential_sources.h"

#include <algorithm>
#include <regex>

#include "core/fail.h"
#include "storage/s3/temporary_credentials.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

using Choice = std::optional<CredentialSource>;

constexpr int kLongestChainOfRoles = 8;
constexpr std::string_view kContainerServer = "http://169.254.170.2";
constexpr const char* kInstanceServer = "http://169.254.169.254";
constexpr const char* kInstanceServerOnIpv6 = "http://[fd00:ec2::254]";

Choice keys_in_environment() {
  const Credentials keys{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                         variable("AWS_SESSION_TOKEN")};
  if (keys.key_id.empty() != keys.secret.empty()) {
    reject("{} is not set, though its partner is",
           keys.key_id.empty() ? "AWS_ACCESS_KEY_ID" : "AWS_SECRET_ACCESS_KEY");
  }
  if (keys.key_id.empty()) return std::nullopt;
  return {{"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", [keys] { return Credentials(keys); }}};
}

// The files are read for each fetch, since tools that log in write new keys into them.
Choice keys_in_profile(const Profile& profile) {
  if (profile["aws_access_key_id"].empty()) return std::nullopt;
  const auto fetch = [name = profile.name()] {
    const Profile now = Profile::read(name);
    Credentials keys{now["aws_access_key_id"], now["aws_secret_access_key"],
                     now["aws_session_token"]};
    if (keys.key_id.empty() || keys.secret.empty()) {
      reject("it needs both aws_access_key_id and aws_secret_access_key");
    }
    return keys;
  };
  return {{profile.place_of("aws_access_key_id"), fetch}};
}

Role role_of(const Profile& profile, const Settings& settings) {
  const std::string server =
      first_of({variable("AWS_ENDPOINT_URL_STS"), variable("AWS_ENDPOINT_URL"),
                profile["endpoint_url"], settings.aws_server("sts")});
  return {profile["role_arn"],
          profile["role_session_name"],
          profile["external_id"],
          profile["duration_seconds"],
          endpoint_address(server, "the STS endpoint"),
          settings.region,
          settings.ca_bundle};
}

CredentialSource web_identity(const Role& role, const std::string& token_file) {
  if (role.arn.empty()) {
    reject("the web identity in {} needs its role: set AWS_ROLE_ARN, or the profile's role_arn",
           token_file);
  }
  return {fmt::format("the web identity in {} at {}", token_file, role.server),
          [role, token_file] { return assume_role_with_web_identity(role, token_file); }};
}

Choice web_identity_in_environment(const Profile& profile, const Settings& settings) {
  const std::string token_file = variable("AWS_WEB_IDENTITY_TOKEN_FILE");
  if (token_file.empty()) return std::nullopt;
  Role role = role_of(profile, settings);
  role.arn = first_of({variable("AWS_ROLE_ARN"), role.arn});
  role.session_name = first_of({variable("AWS_ROLE_SESSION_NAME"), role.session_name});
  return web_identity(role, token_file);
}

Choice process(const Profile& profile) {
  const std::string command = profile["credential_process"];
  if (command.empty()) return std::nullopt;
  return {{"the credential_process of " + profile.place_of("credential_process"),
           [command] { return run_credential_process(command); }}};
}

// Without TLS the answer must not cross a network: only loopback and AWS's own agents will do.
bool is_safe_for_container(const std::string& address) {
  static const std::regex local(R"(http://(localhost|127(\.\d{1,3}){3}|\[::1\]|169\.254\.170\.23?|)"
                                R"(\[fd00:ec2::23\])(:\d{1,5})?)");
  const size_t path = address.find_first_of("/?", std::string_view("http://").size());
  constexpr size_t kLongestServer = 64;
  return address.starts_with("https://") ||
         std::regex_match(address.substr(0, std::min(path, kLongestServer)), local);
}

Choice container_role(const Settings& settings) {
  std::string address = variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  const char* name = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
  if (const std::string path = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"); !path.empty()) {
    name = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
    if (!path.starts_with('/')) reject("{} must start with a slash", name);
    address = std::string(kContainerServer) + path;
  }
  if (address.empty()) return std::nullopt;
  if (!is_one_word(address) || !is_safe_for_container(address)) {
    reject("{} must be an https:// address, or an http:// one on loopback or of AWS's agent", name);
  }
  return {
      {fmt::format("the container's role ({})", name),
       [address, ca_bundle = settings.ca_bundle] { return ask_container(address, ca_bundle); }}};
}

// AWS's own tools try this address unasked. On another machine, anybody might answer there.
Choice instance_role(const Profile& profile, const Settings& settings) {
  const std::string disabled = variable("AWS_EC2_METADATA_DISABLED");
  const std::string named = first_of(
      {variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"), profile["ec2_metadata_service_endpoint"]});
  const bool is_asked_for =
      is_off(disabled) || !named.empty() || profile["credential_source"] == "Ec2InstanceMetadata";
  if (!is_asked_for || is_on(disabled)) return std::nullopt;
  const std::string mode = first_of({variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"),
                                     profile["ec2_metadata_service_endpoint_mode"]});
  const std::string server = endpoint_address(
      first_of({named, lower_case(mode) == "ipv6" ? kInstanceServerOnIpv6 : kInstanceServer}),
      "the metadata endpoint");
  return {{"the instance's role at " + server,
           [server, ca_bundle = settings.ca_bundle] { return ask_instance(server, ca_bundle); }}};
}

Choice login_of(const Profile& profile, const Settings& settings, int depth);

// The credentials that a profile's role is assumed with.
CredentialSource caller_of(const Profile& profile, const Settings& settings, int depth) {
  const std::string kind = profile["credential_source"];
  const std::string other = profile["source_profile"];
  Choice caller;
  if (!other.empty() && depth < kLongestChainOfRoles)
    caller = login_of(Profile::read(other), settings, depth + 1);
  if (kind == "Environment") caller = keys_in_environment();
  if (kind == "EcsContainer") caller = container_role(settings);
  if (kind == "Ec2InstanceMetadata") caller = instance_role(profile, settings);
  if (caller) return *caller;
  reject("{} has a role_arn, but no source_profile or credential_source that leads to credentials",
         profile.place_of("role_arn"));
}

// What a profile itself says of how to log in.
Choice login_of(const Profile& profile, const Settings& settings, int depth) {
  if (Choice source = keys_in_profile(profile)) return source;
  if (const std::string file = profile["web_identity_token_file"]; !file.empty()) {
    return web_identity(role_of(profile, settings), file);
  }
  if (Choice source = profile["role_arn"].empty() ? process(profile) : std::nullopt) return source;
  // Going on to the machine's own role would act under another identity than the profile's.
  for (const char* option : {"sso_session", "sso_start_url", "login_session", "mfa_serial"}) {
    if (profile[option].empty()) continue;
    reject(
        "{} has {}, which Tahr cannot log in with. Use another profile, with credential_process = "
        "aws configure export-credentials --profile {}",
        profile.place_of(option), option, profile.name());
  }
  if (profile["role_arn"].empty()) return std::nullopt;
  const Role role = role_of(profile, settings);
  const CredentialSource caller = caller_of(profile, settings, depth);
  return {{fmt::format("the role {} at {}, assumed with {}", role.arn, role.server, caller.name),
           [role, caller] { return assume_role(role, checked(caller.fetch())); }}};
}

}  // namespace

CredentialSource choose_credential_source(const Profile& profile, const Settings& settings) {
  if (is_on(variable("AWS_NO_SIGN_REQUEST"))) {
    return {"AWS_NO_SIGN_REQUEST", [] { return Credentials(); }};
  }
  if (Choice source = keys_in_environment()) return *source;
  if (!profile.is_missing()) {
    if (Choice source = keys_in_profile(profile)) return *source;
    if (Choice source = web_identity_in_environment(profile, settings)) return *source;
    if (Choice source = login_of(profile, settings, 0)) return *source;
    if (Choice source = container_role(settings)) return *source;
    if (Choice source = instance_role(profile, settings)) return *source;
  }
  reject(
      "no credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or fill in {}. For an EC2 "
      "instance's role, set AWS_EC2_METADATA_DISABLED=false; for a public bucket, "
      "AWS_NO_SIGN_REQUEST=1",
      profile.place_of("aws_access_key_id"));
}

}  // namespace tahr::storage::s3
