#pragma once

#include <tahr/recipe/run.h>
#include <tahr/strategy/distribute.h>

#include <filesystem>
#include <optional>

#include "core/trace_recording.h"

namespace tahr::recipe {

/// The accelerator's name. Empty for the CPU.
std::string accelerator_name(const std::string& device);

/// What a profile says about its run.
Config profile_facts(const std::string& name, const RunOptions& options,
                     const DistributeOptions& distribute, const History& history);

/// Records a run on all of its processes. Every process makes a Profiler, and the first process
/// decides whether to record.
class Profiler {
 public:
  explicit Profiler(bool is_wanted);

  /// Has the first process write the files, with `facts` among their metadata, and returns whether
  /// it did. A run that took no step leaves an earlier profile as it is.
  bool finish(const std::filesystem::path& folder, const Config& facts);

 private:
  std::optional<trace::Recording> recording_;
  Config circumstances_;
};

}  // namespace tahr::recipe
