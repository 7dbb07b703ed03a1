#pragma once

#include <tahr/data/dataset.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "data/layout.h"

namespace tahr::data {

struct Batch {
  int64_t rows = 0;
  int64_t first_place = 0;  ///< The first row's place in the epoch.
  std::vector<Tensor> inputs;
  std::vector<Tensor> targets;  ///< The targets, then the rows' weights if they have any.
  Tensor keys;  ///< Int32 [rows, 2], a function of (seed, epoch, the row's place in the epoch).
};

struct LoaderOptions {
  int64_t batch_size = 32;
  bool shuffle = false;
  uint64_t seed = 0;
  bool training = false;  ///< Lets random transforms, such as augmentation, draw.
  int64_t prefetch = 0;   ///< The number of batches that are read ahead, in the background.
  int threads = 1;        ///< The most threads that read at once.
};

/// Reads batches of an epoch's rows, whose order is a function of (seed, epoch). It reads only what
/// is asked for, and neither threads nor prefetching change a bit of it.
///
///     loader.start(epoch);
///     while (const Batch* batch = loader.next()) ...
class Loader {
 public:
  /// `layout` comes from conform().
  Loader(Dataset dataset, const Layout& layout, LoaderOptions options);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// Batches in an epoch; the last may be short.
  int64_t steps() const;

  /// The rows of the largest batch.
  int64_t max_rows() const { return buffers_[0].rows; }

  /// Queues a batch of the rows at these places of an epoch: from none to max_rows().
  void request(int64_t epoch, int64_t begin, int64_t end);

  /// Queues an epoch's batches from `step` on.
  void start(int64_t epoch, int64_t step = 0);

  /// The oldest queued batch, valid until the next call; null if there is none. Throws what the
  /// source threw for it.
  const Batch* next();

  /// The time that next() has taken in all.
  double seconds_waited() const { return seconds_waited_; }

 private:
  struct Job {
    std::shared_ptr<const std::vector<int64_t>> order;  // Null if the rows are not shuffled.
    uint64_t key = 0;
    int64_t begin = 0;
    int64_t rows = 0;
    int64_t pieces = 0;
    int64_t claimed = 0;
    int64_t finished = 0;
    double seconds = 0;
    int64_t failed_piece = 0;
    std::exception_ptr failure;
  };

  Job* open_job(size_t within, size_t& position);
  void read_piece(std::unique_lock<std::mutex>& lock, Job& job, size_t position);
  void gather(const Job& job, int64_t piece, const Batch& buffer) const;
  void wake_reader();
  void read_ahead();

  Dataset dataset_;
  LoaderOptions options_;
  std::vector<size_t> fields_;  // The fields of the inputs, then of the targets.
  std::vector<Batch> buffers_;  // A ring; the first job's is at `first_buffer_`.
  Batch given_;
  double seconds_waited_ = 0;

  int64_t ordered_epoch_ = 0;
  std::shared_ptr<const std::vector<int64_t>> order_;

  std::mutex mutex_;
  std::condition_variable work_waits_;
  std::condition_variable job_finished_;
  std::deque<Job> jobs_;
  size_t first_buffer_ = 0;
  bool holds_first_ = false;
  bool is_slow_ = false;
  bool is_closed_ = false;
  int idle_readers_ = 0;
  std::vector<std::thread> readers_;
};

}  // namespace tahr::data
