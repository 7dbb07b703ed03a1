#pragma once

#include <tahr/core/config.h>
#include <tahr/train/callback.h>

#include <filesystem>
#include <vector>

#include "recipe/input_files.h"

namespace tahr::recipe {

struct RunFiles {
  std::filesystem::path folder;
  std::vector<std::filesystem::path> reserved;  ///< The files that the run itself writes.
  InputFiles inputs;
};

/// A recipe's `callbacks`, with their files under `run.folder`.
std::vector<CallbackPtr> make_callbacks(const Config& settings, const RunFiles& run);

}  // namespace tahr::recipe
