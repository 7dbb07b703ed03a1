#pragma once

#include <tahr/core/config.h>
#include <tahr/core/tensor.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tahr::train {

inline constexpr uint32_t kCheckpointVersion = 1;

/// A checkpoint as its file holds it.
struct CheckpointData {
  Config header;
  std::vector<Tensor> shared;  ///< What every process needs.
  std::vector<Tensor> copies;  ///< One for each replica that has its own variables.
  std::string file;            ///< The path, if it was read from a file.
};

/// Each tensor's type and shape, and tensors of zeros made from that.
Config describe_tensors(const std::vector<Tensor>& tensors);
std::vector<Tensor> make_tensors(const Config& description);

/// Writes the checkpoint of that step whole or not at all, then removes all but the last `keep`.
std::filesystem::path write_checkpoint(const std::filesystem::path& folder, int64_t step,
                                       const CheckpointData& data, int64_t keep);

/// The newest undamaged checkpoint. Each damaged one draws a warning if `warns`. Throws InputError
/// for a checkpoint that a later release wrote.
std::optional<CheckpointData> read_newest_checkpoint(const std::filesystem::path& folder,
                                                     bool warns = true);

bool has_checkpoints(const std::filesystem::path& folder);

}  // namespace tahr::train
