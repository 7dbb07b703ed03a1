#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "collective/group.h"
#include "collective/shares.h"
#include "train/engine/bound_dataset.h"

namespace tahr::train {

/// Adds tallies in the order of their numbers, whichever processes they come from.
class TallySum {
 public:
  /// Parts with equal numbers are added in the order of their processes' ranks.
  void add(int64_t number, const nn::Tally& part);

  /// Returns the sum over all the processes. Each must call this, and gets the same bits.
  nn::Tally gather(collective::Group& group, nn::Tally start = {}) const;

 private:
  std::vector<double> parts_;  // Each part: its number, its rows, a count of sums, and the sums.
};

enum class Sharing {
  SplitBatches,  ///< The processes have the same rows, and each scores some of the batches.
  Repeat,        ///< Each process scores all the batches by itself.
  Shards,        ///< Each process has rows of its own.
};

struct ScorerOptions {
  Sharing sharing = Sharing::SplitBatches;
  int64_t prefetch = 2;
  int threads = 1;
  uint64_t seed = 0;  ///< For layers that draw random numbers at inference.
};

/// One pass of evaluation or prediction, over a data set or over many in turn. Each row counts
/// once, and all the processes get the bits that one alone would.
class Scorer {
 public:
  /// Gets the number of batches that this process has scored, and returns whether to go on.
  using AfterBatch = std::function<bool(int64_t done)>;

  Scorer(collective::Group& group, ScorerOptions options) : group_(group), options_(options) {}

  static void compile(StepProgram& program, std::shared_ptr<backend::Backend> backend);

  /// Scores the first `batches` batches, of up to `batch_size` rows. If `may_change_model`, no
  /// batch starts before `after_batch` has returned from the one before.
  void score(BoundDataset& rows, int64_t batch_size, int64_t batches, const AfterBatch& after_batch,
             bool may_change_model = false);

  /// As score(), and returns the exposed outputs for all the rows that were scored. Throws Error,
  /// naming the first row whose prediction is NaN.
  std::vector<Tensor> predict(BoundDataset& rows, int64_t batch_size, int64_t batches,
                              const AfterBatch& after_batch, bool may_change_model = false);

  /// Sums the tally over all the processes, which must all call this.
  void finish();

  const nn::Tally& tally() const { return tally_; }

  /// The last batch's exposed outputs, valid until the next batch starts.
  const std::vector<Tensor>& exposed() const { return exposed_; }

  /// evaluate_all() and predict_all() score all the rows, and show a bar.
  Logs evaluate_all(BoundDataset& rows, const std::string& title, bool verbose);
  std::vector<Tensor> predict_all(BoundDataset& rows, bool verbose);

 private:
  collective::IndexRange batches_of(int process, int64_t batches) const;

  collective::Group& group_;
  ScorerOptions options_;
  int64_t batches_before_ = 0;  // In the data sets before this one.
  int64_t done_ = 0;
  collective::IndexRange last_rows_;
  nn::Tally tally_;
  TallySum parts_;
  std::vector<Tensor> exposed_;
};

}  // namespace tahr::train
