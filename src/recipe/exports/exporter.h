#pragma once

#include <tahr/nn/model.h>

#include <memory>
#include <string>
#include <vector>

#include "formats/serving.h"
#include "storage/files/destination.h"

namespace tahr::recipe {

/// One export: a format, and a path or URL.
struct ExportTarget {
  std::string format;
  std::string to;

  /// An empty `format` is told by the ending of `to`. Throws InputError, and touches nothing.
  static ExportTarget named(std::string format, std::string to);
};

/// Throws InputError if the format cannot hold the model.
void check_exportable(const Model& model, const ExportTarget& target);

/// Puts a model at one target.
class Exporter {
 public:
  /// Throws InputError unless the target can be written. It leaves nothing there.
  explicit Exporter(ExportTarget target);

  const ExportTarget& target() const { return target_; }

  /// Returns the path or URL of the file, or of the version's folder. With `may_be_there`, adds no
  /// version if the highest one is this very model.
  std::string write(const Model& model, bool may_be_there = false);

 private:
  bool is_versioned() const { return name_.empty(); }

  ExportTarget target_;
  std::string name_;
  std::unique_ptr<storage::Destination> destination_;
};

}  // namespace tahr::recipe
