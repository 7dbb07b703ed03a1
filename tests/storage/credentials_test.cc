#include <gmock/gmock.h>
#include <unistd.h>

#include "core/fail.h"
#include "storage/files/file.h"
#include "storage/helpers.h"
#include "storage/s3/settings.h"
#include "storage/s3/temporary_credentials.h"

// Which source is chosen, and when it is asked. No test here fetches from a server.

namespace tahr::storage::s3 {
namespace {

using testing::HasSubstr;
using Clock = Credentials::Clock;
using Variables = std::map<std::string, std::string>;

class CredentialChoice : public FolderTest {
 protected:
  /// The source's name, or why there is none, with only these variables and this config file.
  std::string choose(Variables variables, const std::string& config = "") {
    write_file(folder_ / "config", config);
    variables["AWS_CONFIG_FILE"] = folder_ / "config";
    std::vector<std::string> lines;
    for (const auto& [name, value] : variables) lines.push_back(fmt::format("{}={}", name, value));
    std::vector<char*> pointers(lines.size() + 1);
    std::ranges::transform(lines, pointers.begin(), [](std::string& line) { return line.data(); });
    char** const own = std::exchange(environ, pointers.data());
    std::string source;
    const std::string said = refusal([&] {
      settings_ = Settings::read();
      source = settings_.credentials->source();
    });
    environ = own;
    return source.empty() ? "refused: " + said : source;
  }

  Settings settings_;  ///< As choose() last read them.
};

TEST_F(CredentialChoice, NoRoleIsUsedUnlessAskedFor) {
  const auto is_none = testing::StartsWith("refused: no credentials");
  const char* asking = "[default]\ncredential_source = Ec2InstanceMetadata\n";
  EXPECT_THAT(choose({}), is_none);
  EXPECT_THAT(choose({}, "[default]\nregion = eu-west-1\n[other]\ncredential_process = x"),
              is_none);
  EXPECT_THAT(choose({{"AWS_EC2_METADATA_DISABLED", "true"}}, asking), is_none);
  EXPECT_THAT(choose({{"AWS_EC2_METADATA_DISABLED", "false"}, {"AWS_PROFILE", "typo"}}), is_none);
  EXPECT_THAT(choose({}, asking), testing::StartsWith("the instance's role"));
  EXPECT_THAT(choose({{"AWS_EC2_METADATA_DISABLED", "false"}}),
              testing::StartsWith("the instance's role"));
}

TEST_F(CredentialChoice, AProfilesServicesNameTheStore) {
  const std::string source = choose({{"AWS_DEFAULT_PROFILE", "work"}}, R"([profile work]
services = own
credential_process = x
[services own]
s3 =
  endpoint_url = http://store.test:9000
sqs =
  endpoint_url = http://queue.test
)");
  EXPECT_THAT(source, HasSubstr("the profile 'work'"));
  EXPECT_EQ(settings_.endpoint, "http://store.test:9000");
}

TEST_F(CredentialChoice, TheProfileBeatsTheMachinesRole) {
  const Variables container = {{"AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1/"}};
  for (const auto& [options, words] :
       Variables{{"", "the container's role"},
                 {"aws_access_key_id = a\ncredential_process = x", "the profile 'default'"},
                 {"credential_process = x", "the credential_process"},
                 {"role_arn = r\nweb_identity_token_file = t", "the web identity in t"},
                 {"role_arn = r\ncredential_source = EcsContainer", "the role r"},
                 {"role_arn = r\nsource_profile = default", "refused: the profile 'default'"},
                 {"sso_session = s", "refused: the profile 'default'"}}) {
    EXPECT_THAT(choose(container, "[default]\n" + options), testing::StartsWith(words));
  }
}

TEST_F(CredentialChoice, AContainersSecretsDoNotCrossANetworkInPlainText) {
  const char* name = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
  for (const char* address : {"http://localhost", "http://[::1]:80/a", "https://agent.test/a"}) {
    EXPECT_THAT(choose({{name, address}}), testing::StartsWith("the container's role"));
  }
  for (const char* address : {"http://agent.test/", "http://127.0.0.1.test/", "file:///a", "x",
                              "http://127.0.0.1:1@agent.test/"}) {
    EXPECT_THAT(choose({{name, address}}), HasSubstr("must be an https://"));
  }
  EXPECT_THAT(choose({{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "@agent.test/"}}),
              HasSubstr("must start with a slash"));
}

TEST(CredentialCache, ValidCredentialsOutlastAFailingSource) {
  for (const int hours : {1, -1}) {
    int fetches = 0;
    CredentialCache cache({"the test", [&] {
                             if (++fetches > 1) reject("it is down");
                             return Credentials{"a", "b", "",
                                                Clock::now() + std::chrono::hours(hours)};
                           }});
    const Credentials first = cache.current();
    cache.mark_stale(first);
    EXPECT_THAT(refusal([&] { EXPECT_EQ(cache.current(), first); }),
                HasSubstr(hours > 0 ? "nothing was refused" : "from the test: it is down"));
    EXPECT_EQ(fetches, 2);
  }
}

TEST(CredentialProcess, AnExpirationIsReadInEveryUsualForm) {
  const auto expires = [](const char* text) {
    const std::string command = fmt::format(
        R"(echo '{{"AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "{}"}}')", text);
    return Clock::to_time_t(run_credential_process(command).expires);
  };
  for (const char* text : {"2030-01-01T00:00:00Z", "2030-01-01T00:00:00.123456+00:00",
                           "2029-12-31T18:30:00-0530", "2030-01-01 00:00:00"}) {
    EXPECT_EQ(expires(text), 1893456000) << text;
  }
  EXPECT_GT(expires("9999-12-31T23:59:59Z"), 1893456000);
  EXPECT_THAT(refusal([&] { expires("tomorrow"); }), HasSubstr("Expiration"));
  EXPECT_THAT(refusal([] { run_credential_process("exit 3"); }), HasSubstr("status 3"));
}

}  // namespace
}  // namespace tahr::storage::s3
