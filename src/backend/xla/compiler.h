#pragma once

#include <filesystem>
#include <optional>

#include "backend/xla/pjrt/client.h"

namespace tahr::backend::xla {

/// Compiles StableHLO, and keeps the results in $TAHR_PROGRAM_CACHE, by default tahr/programs in
/// the user's cache. A cache that cannot be read or written only costs time.
class Compiler {
 public:
  /// `tools` are the files, besides the plug-in, that take part in compiling.
  Compiler(const Client& client, std::vector<CompilerFlag> flags,
           std::vector<std::filesystem::path> tools);

  Executable compile(const std::string& module, std::span<const Device> devices) const;

 private:
  Executable load(const std::filesystem::path& file, const std::string& key) const;
  void store(const std::filesystem::path& file, const std::string& key,
             const Executable& executable) const;

  const Client& client_;
  std::vector<CompilerFlag> flags_;
  std::optional<std::filesystem::path> folder_;
  std::string surroundings_;  // Everything besides the program that the result depends on.
};

}  // namespace tahr::backend::xla
