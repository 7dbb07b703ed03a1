#include "data/loading/loader.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "core/random.h"
#include "core/trace.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

using Clock = std::chrono::steady_clock;

// These streams keep the two kinds of draw apart from each other, and from others made with the
// same seed.
constexpr uint64_t kOrderStream = 0x6f72646572;  // "order"
constexpr uint64_t kRowStream = 0x726f7773;      // "rows"

// Shorter work ends sooner than another thread could be woken for it.
constexpr double kSecondsWorthAThread = 300e-6;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::vector<Tensor> make_buffers(const std::vector<Slot>& slots, int64_t rows) {
  std::vector<Tensor> buffers;
  for (const Slot& slot : slots) {
    Shape shape = slot.shape;
    shape.insert(shape.begin(), rows);
    buffers.emplace_back(slot.dtype, std::move(shape));
  }
  return buffers;
}

Batch rows_of(Batch batch, int64_t begin, int64_t end) {
  batch.rows = end - begin;
  for (Tensor& input : batch.inputs) input = input.rows(begin, end);
  for (Tensor& target : batch.targets) target = target.rows(begin, end);
  batch.keys = batch.keys.rows(begin, end);
  return batch;
}

}  // namespace

Loader::Loader(Dataset dataset, const Layout& layout, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(options) {
  if (options.batch_size < 1) reject("batch_size must be at least 1, not {}", options.batch_size);
  Layout fitted = conform(dataset_, layout);
  const Schema& schema = dataset_.source().schema();
  for (size_t i = 0; i < fitted.inputs.size(); ++i) fields_.push_back(i);
  for (size_t i = 0; i < fitted.targets.size(); ++i) fields_.push_back(schema.input_count + i);
  if (schema.weighted && !fitted.targets.empty()) {
    fields_.push_back(schema.weight_field());
    fitted.targets.push_back({.shape = schema.fields.back().shape});
  }
  const int64_t rows = std::min(options.batch_size, dataset_.size());
  for (int64_t buffer = 0; buffer <= options.prefetch; ++buffer) {
    buffers_.push_back({.rows = rows,
                        .inputs = make_buffers(fitted.inputs, rows),
                        .targets = make_buffers(fitted.targets, rows),
                        .keys = Tensor(DType::Int32, {rows, 2})});
  }
}

Loader::~Loader() {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  work_waits_.notify_all();
  for (std::thread& reader : readers_) reader.join();
}

int64_t Loader::steps() const { return (dataset_.size() + max_rows() - 1) / max_rows(); }

void Loader::request(int64_t epoch, int64_t begin, int64_t end) {
  if (begin < 0 || end < begin || end - begin > max_rows() || end > dataset_.size()) {
    fail("{}: cannot read places {} to {} as one batch", dataset_.name(), begin, end);
  }
  const auto key = [&](uint64_t stream) {
    return derive_key(derive_key(options_.seed, stream), epoch);
  };
  if (options_.shuffle && (!order_ || ordered_epoch_ != epoch)) {
    order_ = std::make_shared<std::vector<int64_t>>(
        RandomStream(key(kOrderStream)).permutation(dataset_.size()));
    ordered_epoch_ = epoch;
  }
  const std::lock_guard lock(mutex_);
  jobs_.push_back({.order = order_, .key = key(kRowStream), .begin = begin, .rows = end - begin});
}

void Loader::start(int64_t epoch, int64_t step) {
  if (step < 0 || step > steps()) {
    reject("{}: an epoch has {} steps, so it cannot start at step {}", dataset_.name(), steps(),
           step);
  }
  for (int64_t place = step * max_rows(); place < dataset_.size(); place += max_rows()) {
    request(epoch, place, std::min(place + max_rows(), dataset_.size()));
  }
}

const Batch* Loader::next() {
  const trace::Span span(trace::Kind::Input, "get a batch");
  const Clock::time_point start = Clock::now();
  std::unique_lock lock(mutex_);
  if (std::exchange(holds_first_, false)) {
    jobs_.pop_front();
    first_buffer_ = (first_buffer_ + 1) % buffers_.size();
  }
  if (jobs_.empty()) return nullptr;
  holds_first_ = true;
  Job& job = jobs_.front();
  size_t position = 0;
  while (open_job(1, position) != nullptr) {
    if (is_slow_ && job.claimed + 1 < job.pieces) wake_reader();
    read_piece(lock, job, 0);
  }
  job_finished_.wait(lock, [&] { return job.finished == job.pieces; });
  if (job.rows > 0) is_slow_ = job.seconds > kSecondsWorthAThread;
  if (is_slow_ && open_job(buffers_.size(), position) != nullptr) wake_reader();
  if (job.failure) std::rethrow_exception(job.failure);
  given_ = rows_of(buffers_[first_buffer_], 0, job.rows);
  given_.first_place = job.begin;
  seconds_waited_ += seconds_since(start);
  return &given_;
}

// The oldest of the first `within` jobs that has a piece left to read.
Loader::Job* Loader::open_job(size_t within, size_t& position) {
  for (position = 0; position < std::min(within, jobs_.size()); ++position) {
    Job& job = jobs_[position];
    if (job.pieces == 0)
      job.pieces = std::min<int64_t>(job.rows, is_slow_ ? 2 * options_.threads : 1);
    if (job.claimed < job.pieces) return &job;
  }
  return nullptr;
}

void Loader::read_piece(std::unique_lock<std::mutex>& lock, Job& job, size_t position) {
  const int64_t piece = job.claimed++;
  const Batch& buffer = buffers_[(first_buffer_ + position) % buffers_.size()];
  lock.unlock();
  const Clock::time_point start = Clock::now();
  std::exception_ptr failure;
  try {
    gather(job, piece, buffer);
  } catch (...) {
    failure = std::current_exception();
  }
  const double seconds = seconds_since(start);
  lock.lock();
  job.seconds += seconds;
  if (failure && (!job.failure || piece < job.failed_piece)) {
    job.failure = failure;
    job.failed_piece = piece;
  }
  if (++job.finished == job.pieces) job_finished_.notify_one();
  if (seconds > kSecondsWorthAThread && open_job(buffers_.size(), position) != nullptr)
    wake_reader();
}

void Loader::gather(const Job& job, int64_t piece, const Batch& buffer) const {
  const trace::Span span(trace::Kind::Input, "read rows");
  const int64_t first = job.rows * piece / job.pieces;
  Batch batch = rows_of(buffer, first, job.rows * (piece + 1) / job.pieces);
  // In a loop of their own, the cache misses of a long shuffled data set overlap.
  std::vector<int64_t> rows(batch.rows);
  std::iota(rows.begin(), rows.end(), job.begin + first);
  for (int64_t& row : rows) row = dataset_.source_row(job.order ? (*job.order)[row] : row);
  std::vector<uint64_t> keys;
  const std::span<int32_t> halves = batch.keys.values<int32_t>();
  for (int64_t row = 0; row < batch.rows; ++row) {
    const uint64_t key = derive_key(job.key, job.begin + first + row);
    halves[2 * row] = static_cast<int32_t>(key);
    halves[2 * row + 1] = static_cast<int32_t>(key >> 32);
    if (options_.training) keys.push_back(key);
  }
  auto field = fields_.begin();
  for (Tensor& input : batch.inputs) dataset_.source().gather(*field++, rows, keys, input);
  for (Tensor& target : batch.targets) dataset_.source().gather(*field++, rows, keys, target);
}

// Readers are started as they are needed: arrays in memory need none, and photographs all.
void Loader::wake_reader() {
  if (options_.prefetch == 0 || is_closed_) return;
  if (idle_readers_ > 0) {
    work_waits_.notify_one();
  } else if (std::ssize(readers_) < options_.threads) {
    readers_.emplace_back(&Loader::read_ahead, this);
  }
}

void Loader::read_ahead() {
  std::unique_lock lock(mutex_);
  while (!is_closed_) {
    size_t position = 0;
    if (Job* job = open_job(buffers_.size(), position)) {
      read_piece(lock, *job, position);
      continue;
    }
    ++idle_readers_;
    work_waits_.wait(lock);
    --idle_readers_;
  }
}

}  // namespace tahr::data
