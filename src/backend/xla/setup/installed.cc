#include "backend/xla/setup/installed.h"

#include <dlfcn.h>

#include <algorithm>
#include <sstream>

#include "storage/environment.h"

namespace tahr::backend::xla {
namespace {

namespace fs = std::filesystem;
using storage::environment;
using Paths = std::vector<fs::path>;

Paths listed_in(const char* variable) {
  Paths paths;
  std::istringstream list(environment(variable).value_or(""));
  for (std::string path; std::getline(list, path, ':');) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

Paths prefixes() {
  std::error_code ignored;
  Paths found = {environment("VIRTUAL_ENV").value_or(""), environment("CONDA_PREFIX").value_or("")};
  for (const fs::path& folder : listed_in("PATH")) {
    if (fs::exists(folder / "python3", ignored)) found.push_back(folder / "..");
  }
  if (const auto home = environment("HOME")) found.push_back(fs::path(*home) / ".local");
  found.insert(found.end(), {"/usr/local", "/usr"});
  std::erase(found, fs::path());
  return found;
}

// The folder of Python packages that holds this code, if pip installed it.
fs::path own_package_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&own_package_folder), &library);
  std::error_code ignored;
  for (fs::path path : {fs::path(library.dli_fname != nullptr ? library.dli_fname : ""),
                        fs::read_symlink("/proc/self/exe", ignored)}) {
    for (; path.has_relative_path(); path = path.parent_path()) {
      if (path.filename() == "site-packages" || path.filename() == "dist-packages") return path;
    }
  }
  return {};
}

Paths package_folders() {
  Paths folders = listed_in("PYTHONPATH");
  if (fs::path own = own_package_folder(); !own.empty()) folders.push_back(std::move(own));
  for (const fs::path& prefix : prefixes()) {
    for (const char* libraries : {"lib", "lib64"}) {
      for (const fs::path& python : entries_like(prefix / libraries, "python3")) {
        folders.insert(folders.end(), {python / "site-packages", python / "dist-packages"});
      }
    }
  }
  return folders;
}

}  // namespace

Paths entries_like(const fs::path& folder, std::string_view prefix) {
  Paths entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

Paths find_installed(std::string_view file) {
  Paths found;
  for (const fs::path& folder : package_folders()) {
    std::error_code error;
    const fs::path path = fs::canonical(folder, error) / file;
    if (!error && fs::exists(path, error) && std::ranges::count(found, path) == 0) {
      found.push_back(path);
    }
  }
  return found;
}

}  // namespace tahr::backend::xla
