#pragma once

#include <tahr/data/dataset.h>

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "nn/tape/tape.h"

namespace tahr::train {

/// Computes some of a tape's values on the CPU, for checks. A probe changes no weight.
class Probe {
 public:
  Probe(const nn::Tape& tape, const nn::Tape::Ids& values, int64_t max_rows);

  /// Computes the values for the rows from `begin` to `end` of data whose first fields are the
  /// tape's inputs. The results are valid until the next run, and those of a batch may have spare
  /// rows at their end.
  const std::vector<Tensor>& run(const Dataset& rows, int64_t begin, int64_t end);

 private:
  std::vector<graph::Type> input_types_;
  std::unique_ptr<backend::Backend> backend_;
  std::unique_ptr<backend::Program> program_;
};

/// Whether each row of the value follows from that row's data alone, and so never changes.
bool follows_from_row(const nn::Tape& tape, nn::Tape::Id value);

}  // namespace tahr::train
