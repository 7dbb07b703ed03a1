#include "fuzz.h"
#include "storage/s3/profile.h"

void tahr::fuzz::check(std::string_view bytes) {
  const std::string path = as_file(bytes);
  setenv("AWS_SHARED_CREDENTIALS_FILE", path.c_str(), 1);
  setenv("AWS_CONFIG_FILE", path.c_str(), 1);
  if (const auto profile = unless_refused([] { return storage::s3::Profile::read("work"); })) {
    const std::string region = (*profile)["region"];
    require(region.empty() || !profile->is_missing(), "only a section that is there has options");
    require(region.find('\n') == std::string::npos, "a value ends with its line");
  }
}
