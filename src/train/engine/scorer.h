#pragma once

#include <functional>
#include <memory>

#include "backend/backend.h"
#include "collective/group.h"
#include "collective/shares.h"
#include "train/engine/bound_dataset.h"

namespace tahr::train {

/// Throws Error, naming the first row whose prediction is NaN. Each of `predictions` starts with
/// the stretch `predicted` of the rows.
void check_predictions(const std::vector<Tensor>& predictions, const Dataset& rows,
                       collective::IndexRange predicted);

/// Runs a pass of evaluation or prediction over all its rows, each once. The batches are shared out
/// among the processes, which must all call it, and all get the same bits as one alone would.
class Scorer {
 public:
  /// All of the references must outlive it.
  Scorer(BoundDataset& pass, backend::Backend& backend, collective::Group& group, int64_t prefetch,
         int threads);

  Logs evaluate(const std::string& title, bool verbose);
  std::vector<Tensor> predict(bool verbose);

 private:
  collective::IndexRange batches_of(int process) const;
  int64_t first_row(int64_t batch) const;
  void run(
      const std::function<void(collective::IndexRange rows, const std::vector<Tensor>&)>& take);

  BoundDataset& pass_;
  collective::Group& group_;
  std::unique_ptr<backend::Program> program_;
  size_t runs_ahead_;
  data::Loader loader_;
};

}  // namespace tahr::train
