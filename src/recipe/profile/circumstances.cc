#include <build_commit.h>
#include <fmt/core.h>
#include <sys/utsname.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <fstream>

#include "core/cores.h"
#include "core/memory.h"
#include "recipe/profile/profile_data.h"
#include "recipe/shell_word.h"
#include "storage/environment.h"
#include "storage/text/unicode.h"

namespace tahr::recipe {
namespace {

std::string processor_name(const utsname& system) {
  std::ifstream lines("/proc/cpuinfo");
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("model name")) {
      return std::string(storage::trimmed(line.substr(line.find(':') + 1)));
    }
  }
  return system.machine;
}

std::string command_line() {
  std::ifstream words("/proc/self/cmdline");
  std::string command;
  for (std::string word; std::getline(words, word, '\0');) {
    command += (command.empty() ? "" : " ") + shell_word(storage::without_secrets(word));
  }
  return command;
}

std::string utc_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
  return text.data();
}

// The git commit. Empty outside a repository, or without git.
std::string commit_of_current_folder() {
  std::array<char, 80> line{};
  FILE* git = popen("git rev-parse --verify --quiet HEAD 2>/dev/null", "re");
  if (git == nullptr) return {};
  const bool has_line = std::fgets(line.data(), line.size(), git) != nullptr;
  pclose(git);
  return has_line ? std::string(storage::trimmed(line.data())) : "";
}

}  // namespace

Config describe_machine() {
  utsname system{};
  uname(&system);
  return Config::Map{{"host", system.nodename},
                     {"system", fmt::format("{} {}", system.sysname, system.release)},
                     {"cpu", processor_name(system)},
                     {"cores", allowed_processors().size()},
                     {"memory_bytes", memory_limit()}};
}

Config describe_circumstances() {
  return Config::Map{{"time", utc_time()},
                     {"command", command_line()},
                     {"tahr_version", kBuildVersion},
                     {"git_commit", kBuildCommit},
                     {"project_git_commit", commit_of_current_folder()}};
}

}  // namespace tahr::recipe
