#include "collective/open_mpi.h"

#include <fmt/format.h>
#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

namespace tahr::collective {
namespace {

pid_t parent_of(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

}  // namespace

std::optional<OpenMpiLauncher> OpenMpiLauncher::find() {
  constexpr std::array kPrograms = {"orterun", "orted", "prte", "prted"};
  for (pid_t process = getppid(); process > 0; process = parent_of(process)) {
    std::error_code ignored;
    const auto program =
        std::filesystem::read_symlink(fmt::format("/proc/{}/exe", process), ignored);
    if (std::ranges::count(kPrograms, program.filename()) > 0) return {{process, program}};
  }
  return std::nullopt;
}

// Open MPI 4 passes its options on in variables. Version 5 has them only on mpirun's command line.
bool OpenMpiLauncher::is_binding_requested() const {
  constexpr const char* kOptions =
      "^--?(bind-to|cpu-(set|list)|cpus-per-|rankfile|rf$)|(^|=)(rankfile|pe-list)|:pe(-list)?=|"
      "binding_policy|_cpu_(set|list)|_rankfile|^taskset$|^--(cpunode|physcpu)bind";
  std::vector<std::string> words;
  std::ifstream command(fmt::format("/proc/{}/cmdline", process));
  for (std::string word; std::getline(command, word, '\0');) words.push_back(word);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (text.starts_with("OMPI_MCA_") || text.starts_with("PRTE_MCA_")) words.emplace_back(text);
  }
  regex_t options;
  regcomp(&options, kOptions, REG_EXTENDED | REG_ICASE | REG_NOSUB);
  const bool is_found = std::ranges::any_of(words, [&](const std::string& word) {
    return regexec(&options, word.c_str(), 0, nullptr, 0) == 0;
  });
  regfree(&options);
  return is_found;
}

}  // namespace tahr::collective
