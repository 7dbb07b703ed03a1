#include "train/engine/step_feed.h"

#include <algorithm>

namespace tahr::train {

using collective::IndexRange;
using collective::share_of;

StepFeed::StepFeed(BoundDataset& pass, const FitOptions& options, int threads,
                   const collective::Group& group)
    : pass_(pass),
      rows_(pass.dataset().size()),
      batch_rows_(std::min(options.batch_size, rows_)),
      step_rows_(batch_rows_ * options.distribute.accumulate),
      replicas_(*options.distribute.replicas),
      own_(share_of(replicas_, group.rank(), group.size())),
      prefetch_(options.prefetch),
      loader_(pass.dataset(), pass.layout(),
              {.batch_size = pass.batch_layout().rows * own_.size(),
               .shuffle = options.shuffle,
               .seed = options.seed,
               .training = true,
               .prefetch = prefetch_,
               .threads = threads}) {}

void StepFeed::request(int64_t step, IndexRange replicas) {
  const int64_t in_sweep = step % steps_in_sweep();
  const int64_t begin = in_sweep * step_rows_;
  const int64_t end = std::min(begin + step_rows_, rows_);
  for (int64_t first = begin; first < end; first += batch_rows_) {
    const int64_t rows = std::min(batch_rows_, end - first);
    Request& request = queue_.emplace_back();
    request.shares = {.batch_rows = rows,
                      .step_rows = end - begin,
                      .begins_step = first == begin,
                      .ends_step = first + rows == end};
    for (int64_t replica = replicas.begin; replica < replicas.end; ++replica) {
      request.rows.push_back(share_of(rows, replica, replicas_).size());
    }
    loader_.request(origin_ + step - in_sweep,
                    first + share_of(rows, replicas.begin, replicas_).begin,
                    first + share_of(rows, replicas.end - 1, replicas_).end);
  }
}

void StepFeed::request_steps(int64_t first, int64_t end) {
  requested_steps_ = std::max(requested_steps_, first);
  while (requested_steps_ < std::min(first + 1 + prefetch_, end)) request(requested_steps_++, own_);
}

void StepFeed::request_share(int64_t number) {
  request(number / replicas_, {number % replicas_, number % replicas_ + 1});
}

const strategy::Shares& StepFeed::next() {
  given_ = std::move(queue_.front());
  queue_.pop_front();
  given_.shares.inputs = pass_.arguments(*loader_.next());
  given_.shares.rows = given_.rows;
  return given_.shares;
}

}  // namespace tahr::train
