#pragma once

#include <tahr/core/config.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "recipe/exports/exporter.h"
#include "recipe/input_files.h"
#include "recipe/recorder.h"

// The exports at the end of a run.

namespace tahr::recipe {

/// The recipe's `export`, and its `output` if that is a URL. Relative paths go under `folder`.
/// Throws InputError, and touches nothing.
std::vector<ExportTarget> export_targets(const Config& settings,
                                         const std::filesystem::path& folder);

class RunExports {
 public:
  RunExports() = default;

  /// Throws InputError unless every target can be written, and would replace no `reserved` file
  /// and none of the `inputs`.
  RunExports(const std::vector<ExportTarget>& targets, std::vector<std::filesystem::path> reserved,
             const InputFiles& inputs);

  void check(const Model& model) const;

  /// Writes the exports that the recorder has not recorded. If any fails, it tries the rest, and
  /// then throws Error with the commands that try again. `keep` returns the path of a whole local
  /// model.
  void write(const Model& model, Recorder& recorder, const std::function<std::string()>& keep);

 private:
  std::vector<Exporter> exporters_;
};

}  // namespace tahr::recipe
