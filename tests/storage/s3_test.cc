#include <gmock/gmock.h>

#include "core/random.h"
#include "storage/environment.h"
#include "storage/helpers.h"
#include "storage/s3/settings.h"

// What needs no server. tests/recipe/test_object_store.py has the rest.

namespace tahr::storage::s3 {
namespace {

using testing::HasSubstr;

TEST(S3Url, IsReadAsAPath) {
  EXPECT_EQ(Url::parse("s3://b").key, "");
  EXPECT_EQ(Url::parse("s3://b/").text(), "s3://b");
  EXPECT_EQ(Url::parse("s3://b//x/./y/../z/").key, "x/z");
  EXPECT_THAT(refusal([] { Url::parse("s3://b/x/../.."); }), HasSubstr("out of the bucket"));
  EXPECT_THAT(refusal([] { Url::parse("s3://../x"); }), HasSubstr("no bucket's name"));
  EXPECT_THAT(refusal([] { Url::parse("b"); }), HasSubstr("starts with s3://"));
  EXPECT_THAT(refusal([] { Url::parse("s3://b/" + std::string(1025, 'x')); }), HasSubstr("1024"));
}

TEST(S3Url, AnyBytesSurviveEncoding) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    std::string key;
    for (uint64_t i = 0; i < seed % 20; ++i) key += static_cast<char>(derive_key(seed, i));
    EXPECT_THAT(encode(key), testing::MatchesRegex("([-A-Za-z0-9._~]|%[0-9A-F]{2})*"));
    EXPECT_EQ(decode(encode(key)), key);
  }
  EXPECT_EQ(decode("a+b%2Bc%zz%4"), "a b+c%zz%4");
}

TEST(S3Settings, PutsTheBucketInTheHostOnlyWhereThatWorks) {
  Settings settings{.region = "eu-west-1"};
  EXPECT_EQ(settings.address({"b", "x y/z"}), "https://b.s3.eu-west-1.amazonaws.com/x%20y/z");
  EXPECT_EQ(settings.address({"a.b", "x"}), "https://s3.eu-west-1.amazonaws.com/a.b/x");
  settings.endpoint = "http://store.test:9000";
  EXPECT_EQ(settings.address({"b", "x"}), "http://store.test:9000/b/x");
  settings.addressing = Settings::Addressing::VirtualHost;
  EXPECT_EQ(settings.address({"b"}), "http://b.store.test:9000/");
}

TEST(WithoutSecrets, DropsOnlyAUrlsPassword) {
  EXPECT_EQ(without_secrets("to s3://me:a/b+c@bucket/x now"), "to s3://***@bucket/x now");
  EXPECT_EQ(without_secrets("https://token@mirror.test/a@b"), "https://***@mirror.test/a@b");
  for (const char* text : {"s3://b/icon@2x.png", "http://store.test:9000/a@b", "s3://", "a:b@c"}) {
    EXPECT_EQ(without_secrets(text), text);
  }
}

TEST(WithoutSecrets, FindsASecretThatKeptItsNewline) {
  setenv("AWS_SESSION_TOKEN", "made-up-token\n", 1);
  EXPECT_EQ(without_secrets(R"("made-up-token\n")"), R"("${AWS_SESSION_TOKEN}\n")");
  unsetenv("AWS_SESSION_TOKEN");
}

}  // namespace
}  // namespace tahr::storage::s3
