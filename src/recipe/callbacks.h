#pragma once

#include <tahr/core/config.h>
#include <tahr/train/callback.h>

#include <filesystem>
#include <vector>

namespace tahr::recipe {

/// A recipe's `callbacks`, with their files under `run_dir`.
std::vector<CallbackPtr> make_callbacks(const Config& settings,
                                        const std::filesystem::path& run_dir);

}  // namespace tahr::recipe
