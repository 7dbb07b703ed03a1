#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "collective/reducer.h"

namespace tahr::collective {

/// Lets programs that run in turn share their buckets. Each shape of batch has its own program,
/// and each would otherwise hold several copies of the gradients. A copy is the same pool.
class ReductionPool {
 public:
  /// A reducer for one more program, which plans through `reducer` only what the pool lacks. All
  /// of a pool's reducers must sum alike, and every process must ask for them in the same order.
  std::unique_ptr<Reducer> share(std::unique_ptr<Reducer> reducer) const;

 private:
  class Borrower;
  using Key = std::pair<int64_t, bool>;  // A bucket's size, and whether it is compressible.
  using Reductions = std::map<Key, std::vector<std::shared_ptr<Reduction>>>;

  std::shared_ptr<Reductions> reductions_ = std::make_shared<Reductions>();
};

}  // namespace tahr::collective
