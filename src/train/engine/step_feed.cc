#include "train/engine/step_feed.h"

#include <algorithm>

#include "collective/world.h"
#include "core/random.h"
#include "nn/tape/tape.h"
#include "train/placement.h"

namespace tahr::train {

using collective::IndexRange;
using collective::share_of;

namespace {

int64_t most_rows(const BoundDataset& rows, const FeedOptions& options) {
  return options.shard_rows.empty() ? rows.dataset().size() : std::ranges::max(options.shard_rows);
}

FeedOptions with_batch_in_range(FeedOptions options, const BoundDataset& rows) {
  options.batch_size = std::min(options.batch_size, most_rows(rows, options));
  return options;
}

}  // namespace

int64_t largest_share(int64_t batch_size, int64_t replicas) {
  return std::max<int64_t>(1, share_of(batch_size, 0, replicas).size());
}

bool joins_rows(const StepProgram& program, const DistributeOptions& distribute) {
  return distribute.replicas > 1 && distribute.strategy != "pair" && program.exposed_count() > 0;
}

StepFeed::StepFeed(BoundDataset rows, FeedOptions options, const FitOptions& run)
    : rows_(std::move(rows)),
      options_(with_batch_in_range(std::move(options), rows_)),
      rank_(collective::world().rank()),
      own_rows_(options_.shard_rows.empty() ? rows_.dataset().size() : options_.shard_rows[rank_]),
      batches_((most_rows(rows_, options_) - 1) / options_.batch_size + 1),
      accumulate_(run.distribute.accumulate),
      replicas_(*run.distribute.replicas),
      own_(share_of(replicas_, rank_, collective::world().size())),
      tells_places_(joins_rows(*rows_.program(), run.distribute) ||
                    (program()->tape() != nullptr && program()->tape()->takes_places())),
      prefetch_(options_.is_one_step ? 0 : run.prefetch),
      loader_(rows_.dataset(), rows_.layout(),
              {.batch_size = options_.shard_rows.empty()
                                 ? largest_share(options_.batch_size, replicas_) * own_.size()
                                 : options_.batch_size,
               .shuffle = options_.shuffle,
               // Rows at the same place in two shards must not get the same random draws.
               .seed = options_.shard_rows.empty() || rank_ == 0 ? run.seed
                                                                 : derive_key(run.seed, rank_),
               .training = true,
               .prefetch = prefetch_,
               .threads = count_threads(run.threads)}) {}

int64_t StepFeed::rows_in(IndexRange batches, int64_t of_rows) const {
  return std::min(batches.end * options_.batch_size, of_rows) -
         std::min(batches.begin * options_.batch_size, of_rows);
}

// The rows of these batches in the first `shards` shards, or in all the data if it is not sharded.
int64_t StepFeed::rows_of_all(IndexRange batches, size_t shards) const {
  if (options_.shard_rows.empty()) return rows_in(batches, own_rows_);
  int64_t rows = 0;
  for (size_t i = 0; i < std::min(shards, options_.shard_rows.size()); ++i) {
    rows += rows_in(batches, options_.shard_rows[i]);
  }
  return rows;
}

void StepFeed::request(int64_t step, IndexRange replicas) {
  const bool is_sharded = !options_.shard_rows.empty();
  const IndexRange sharers = is_sharded ? own_ : IndexRange{0, replicas_};
  const int64_t in_sweep = step % steps_in_sweep();
  const IndexRange batches{in_sweep * accumulate_,
                           std::min((in_sweep + 1) * accumulate_, batches_)};
  for (int64_t number = batches.begin; number < batches.end; ++number) {
    const IndexRange batch{number, number + 1};
    const auto share = [&, rows = rows_in(batch, own_rows_)](int64_t replica) {
      return share_of(rows, replica - sharers.begin, sharers.size());
    };
    Request& request = queue_.emplace_back();
    request.shares = {.batch_rows = rows_of_all(batch),
                      .step_rows = rows_of_all(batches),
                      .begins_step = number == batches.begin,
                      .ends_step = batch.end == batches.end};
    request.first_place =
        share(replicas.begin).begin + (is_sharded ? rows_of_all(batch, rank_) : 0);
    for (int64_t replica = replicas.begin; replica < replicas.end; ++replica) {
      request.rows.push_back(share(replica).size());
    }
    const int64_t first = rows_in({0, number}, own_rows_);
    loader_.request(origin_ + step - in_sweep, first + share(replicas.begin).begin,
                    first + share(replicas.end - 1).end);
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
  given_.shares.inputs = rows_.arguments(
      *loader_.next(), tells_places_ ? std::optional(given_.first_place) : std::nullopt);
  given_.shares.rows = given_.rows;
  return given_.shares;
}

}  // namespace tahr::train
