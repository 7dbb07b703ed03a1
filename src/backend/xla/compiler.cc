// A file of the cache is a line with the format's version and the executable's checksum, then all
// that it was compiled from, then the executable.

#include "backend/xla/compiler.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/fail.h"
#include "core/trace.h"
#include "storage/checksums/checksum.h"
#include "storage/environment.h"
#include "storage/files/file.h"

namespace tahr::backend::xla {
namespace {

namespace fs = std::filesystem;
using storage::environment;

constexpr int kFormatVersion = 1;
constexpr std::string_view kSuffix = ".program";
constexpr uintmax_t kMostCachedBytes = uintmax_t{1} << 30;

std::optional<fs::path> cache_folder() {
  if (const std::optional<std::string> chosen = environment("TAHR_PROGRAM_CACHE")) {
    return chosen == "off" ? std::nullopt : std::optional<fs::path>(*chosen);
  }
  const std::optional<fs::path> cache = storage::user_path("XDG_CACHE_HOME", ".cache");
  return cache ? std::optional(*cache / "tahr" / "programs") : std::nullopt;
}

// The processor's features, in which machines that share a home folder may differ.
std::string processor_features() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return line;
  }
  return {};
}

// A line that changes whenever the file is replaced. Asking each tool would need a call of its own.
std::string version_of(const fs::path& file) {
  std::error_code ignored;
  return fmt::format("{} {} {}\n", fs::canonical(file, ignored).string(),
                     fs::file_size(file, ignored),
                     fs::last_write_time(file, ignored).time_since_epoch().count());
}

std::string first_line(std::string_view executable) {
  return fmt::format("tahr program {} {:08x}\n", kFormatVersion,
                     storage::checksum(executable.data(), executable.size()));
}

// Shrinks the cache, removing the least recently used files first.
void prune(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::directory_entry>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kSuffix) files.emplace_back(entry.last_write_time(), entry);
  }
  std::ranges::sort(files, std::greater());
  uintmax_t bytes = 0;
  for (const auto& [time, entry] : files) {
    bytes += entry.file_size();
    if (bytes > kMostCachedBytes) fs::remove(entry);
  }
}

}  // namespace

Compiler::Compiler(const Client& client, std::vector<CompilerFlag> flags,
                   std::vector<fs::path> tools)
    : client_(client), flags_(std::move(flags)), folder_(cache_folder()) {
  tools.push_back(client.plugin().file());
  for (const fs::path& tool : tools) surroundings_ += version_of(tool);
  surroundings_ += fmt::format("{} {}\n{}\n{}\n{}\n", client.platform(), client.platform_version(),
                               environment("XLA_FLAGS").value_or(""),
                               environment("LIBTPU_INIT_ARGS").value_or(""),
                               client.platform() == "cpu" ? processor_features() : "");
}

Executable Compiler::compile(const std::string& module, std::span<const Device> devices) const {
  const std::string options = compile_options(devices, flags_);
  const std::string key =
      fmt::format("{}{}\n{}\n", surroundings_, devices[0].kind, options) + module;
  const fs::path name = fmt::format("{:016x}{}", std::hash<std::string>()(key), kSuffix);
  if (Executable cached = folder_ ? load(*folder_ / name, key) : nullptr) return cached;

  const trace::LongSpan span("compile");
  Executable executable = client_.compile(module, options);
  if (folder_) store(*folder_ / name, key, executable);
  return executable;
}

Executable Compiler::load(const fs::path& file, const std::string& key) const {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return nullptr;
  try {
    const trace::LongSpan span("load a compiled program");
    const std::string content = storage::read_file(file, kMostCachedBytes);
    const size_t key_start = first_line({}).size();
    if (content.size() <= key_start + key.size()) return nullptr;
    const std::string_view bytes = std::string_view(content).substr(key_start + key.size());
    if (!content.starts_with(first_line(bytes) + key)) return nullptr;
    fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
    return client_.deserialize(bytes);
  } catch (const Error&) {
    return nullptr;
  }
}

void Compiler::store(const fs::path& file, const std::string& key,
                     const Executable& executable) const {
  try {
    const std::string bytes = client_.serialize(executable);
    storage::write_file(file, first_line(bytes) + key + bytes);
    prune(*folder_);
  } catch (const std::runtime_error&) {
    return;  // The plug-in cannot save programs, or the folder cannot take them.
  }
}

}  // namespace tahr::backend::xla
