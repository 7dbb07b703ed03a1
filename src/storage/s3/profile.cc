#include "storage/s3/profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "storage/environment.h"
#include "storage/text/unicode.h"

namespace tahr::storage::s3 {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestProfileFile = size_t{4} << 20;

// Adds one section of an INI file to `options`, and returns whether the file has it. The options
// under `s3 =` count as the section's own, and are also listed as "s3.OPTION". inih cannot read
// these files: it cuts a section's title at 49 characters, with no switch for that, so profiles
// with long names would be lost or merged.
bool read_section(const std::optional<fs::path>& file, const std::string& name,
                  std::map<std::string, std::string>& options) {
  if (std::error_code error; !file || !fs::is_regular_file(*file, error)) return false;
  std::istringstream lines(read_text(*file, kLargestProfileFile));
  bool is_found = false;
  bool is_inside = false;
  std::string service;
  for (std::string whole; std::getline(lines, whole);) {
    const std::string_view line = trimmed(whole);
    if (line.starts_with('[')) {
      const std::string_view title = trimmed(line.substr(1, line.find(']') - 1));
      is_inside = (title.starts_with("profile ") ? trimmed(title.substr(8)) : title) == name;
      is_found |= is_inside;
      service.clear();
    } else if (const size_t equals = line.find('='); is_inside && equals != std::string::npos) {
      const std::string option = lower_case(trimmed(line.substr(0, equals)));
      const std::string_view value = trimmed(line.substr(equals + 1));
      options[option] = value;
      if (value.empty()) service = option;
      if (service == "s3") options["s3." + option] = value;
    }
  }
  return is_found;
}

}  // namespace

Profile Profile::read(const std::string& name) {
  const auto credentials = user_path("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials");
  const auto config = user_path("AWS_CONFIG_FILE", ".aws/config");
  Profile profile;
  profile.name_ = name;
  profile.credentials_file_ = credentials.value_or("~/.aws/credentials");
  profile.config_file_ = config.value_or("~/.aws/config");
  const bool has_credentials = read_section(credentials, profile.name_, profile.credentials_);
  const bool has_config = read_section(config, profile.name_, profile.config_);
  profile.is_missing_ = !has_credentials && !has_config && profile.name_ != "default";
  if (Section services; read_section(config, "services " + profile["services"], services)) {
    profile.config_["s3.endpoint_url"] = services["s3.endpoint_url"];
  }
  // A key and its token belong together, so they come from one file.
  if (profile.credentials_.contains("aws_access_key_id")) {
    profile.config_.erase("aws_secret_access_key");
    profile.config_.erase("aws_session_token");
  }
  return profile;
}

std::string Profile::operator[](const std::string& option) const {
  for (const Section* section : {&credentials_, &config_}) {
    if (const auto found = section->find(option); found != section->end()) return found->second;
  }
  return {};
}

std::string Profile::place_of(const std::string& option) const {
  const bool is_in_config = config_.contains(option) && !credentials_.contains(option);
  return fmt::format("the profile '{}' of {}", name_,
                     is_in_config ? config_file_ : credentials_file_);
}

// Trimmed, because a secret that is mounted from a file often keeps its newline.
std::string variable(const char* name) {
  return std::string(trimmed(environment(name).value_or("")));
}

std::string first_of(std::initializer_list<std::string> values) {
  const auto* found = std::ranges::find_if_not(values, &std::string::empty);
  return found != values.end() ? *found : "";
}

bool is_off(const std::string& value) {
  const std::string word = lower_case(value);
  return word == "0" || word == "false" || word == "no" || word == "off";
}

bool is_on(const std::string& value) { return !value.empty() && !is_off(value); }

bool is_one_word(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c < 127; });
}

}  // namespace tahr::storage::s3
