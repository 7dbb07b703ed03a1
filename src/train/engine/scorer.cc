#include "train/engine/scorer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>

#include "core/fail.h"
#include "train/reporting/progress.h"

namespace tahr::train {
namespace {

using collective::IndexRange;

void check_predictions(const std::vector<Tensor>& predictions, const Dataset& rows) {
  int64_t first = rows.size();
  for (const Tensor& output : predictions) {
    if (output.dtype() != DType::Float32) continue;
    const std::span<const float> values = output.values<float>();
    const auto nan = std::ranges::find_if(values, [](float value) { return std::isnan(value); });
    if (nan == values.end()) continue;
    first = std::min(first, (nan - values.begin()) / (output.size() / output.shape()[0]));
  }
  if (first == rows.size()) return;
  const std::string name = rows.row_name(first);
  fail(
      "{}: the prediction for {} is NaN; the model overflows or divides by zero there, or its "
      "weights hold NaN",
      rows.name(), name.empty() ? fmt::format("row {}", rows.source_row(first)) : name);
}

int64_t count_batches(const BoundDataset& rows, int64_t batch_size) {
  return (rows.dataset().size() - 1) / batch_size + 1;
}

int64_t first_row(const BoundDataset& rows, int64_t batch_size, int64_t batch) {
  return std::min(batch * batch_size, rows.dataset().size());
}

}  // namespace

void TallySum::add(int64_t number, const nn::Tally& part) {
  for (const int64_t count : {number, part.rows, std::ssize(part.sums)}) {
    parts_.push_back(static_cast<double>(count));
  }
  parts_.insert(parts_.end(), part.sums.begin(), part.sums.end());
}

nn::Tally TallySum::gather(collective::Group& group, nn::Tally start) const {
  std::multimap<double, nn::Tally> by_number;
  for (const std::string& bytes : group.all_gather(
           {reinterpret_cast<const char*>(parts_.data()), parts_.size() * sizeof(double)})) {
    std::vector<double> parts(bytes.size() / sizeof(double));
    if (!parts.empty()) std::memcpy(parts.data(), bytes.data(), bytes.size());
    for (auto part = parts.begin(); part != parts.end();) {
      const auto end = part + 3 + static_cast<ptrdiff_t>(part[2]);
      by_number.emplace(part[0], nn::Tally{static_cast<int64_t>(part[1]), {part + 3, end}});
      part = end;
    }
  }
  for (const auto& [number, part] : by_number) {
    start.rows += part.rows;
    start.sums.resize(std::max(start.sums.size(), part.sums.size()));
    for (size_t i = 0; i < part.sums.size(); ++i) start.sums[i] += part.sums[i];
  }
  return start;
}

void Scorer::compile(StepProgram& program, std::shared_ptr<backend::Backend> backend) {
  program.scorer = backend->compile(program.step().graph(), program.layout().rows);
  program.backend = std::move(backend);
}

// The processes take turns at the first share, since a stream brings one batch at a time.
IndexRange Scorer::batches_of(int process, int64_t batches) const {
  if (options_.sharing != Sharing::SplitBatches) return {0, batches};
  return collective::share_of(batches, (process + batches_before_) % group_.size(), group_.size());
}

void Scorer::score(BoundDataset& rows, int64_t batch_size, int64_t batches,
                   const AfterBatch& after_batch, bool may_change_model) {
  const StepProgram& program = *rows.program();
  const IndexRange own = batches_of(group_.rank(), batches);
  data::Loader loader(rows.dataset(), rows.layout(),
                      {.batch_size = batch_size,
                       .seed = options_.seed,
                       .prefetch = own.size() > 1 ? options_.prefetch : 0,
                       .threads = options_.threads});
  const auto rows_of = [&](int64_t batch) {
    return IndexRange{first_row(rows, batch_size, batch), first_row(rows, batch_size, batch + 1)};
  };
  for (int64_t batch = own.begin; batch < own.end; ++batch) {
    loader.request(batches_before_, rows_of(batch).begin, rows_of(batch).end);
  }
  const size_t ahead = may_change_model ? 0 : program.backend->runs_ahead();
  std::deque<backend::Pending> started;
  for (int64_t taken = own.begin; taken < own.end; ++taken) {
    while (const data::Batch* batch = started.size() <= ahead ? loader.next() : nullptr) {
      started.push_back(program.scorer->start(rows.arguments(*batch), {&batch->rows, 1}));
    }
    std::vector<Tensor> sums = started.front()();
    started.pop_front();
    exposed_.assign(sums.end() - static_cast<ptrdiff_t>(program.exposed_count()), sums.end());
    sums.resize(sums.size() - exposed_.size());
    last_rows_ = rows_of(taken);
    tally_.add(sums, last_rows_.size());
    if (group_.size() > 1 && options_.sharing != Sharing::Repeat) {
      nn::Tally part;
      part.add(sums, last_rows_.size());
      parts_.add(batches_before_ + taken, part);
    }
    group_.note_progress();
    if (!after_batch(++done_)) break;
  }
  batches_before_ += batches;
}

std::vector<Tensor> Scorer::predict(BoundDataset& rows, int64_t batch_size, int64_t batches,
                                    const AfterBatch& after_batch, bool may_change_model) {
  const StepProgram& program = *rows.program();
  std::vector<Tensor> results;
  for (const graph::Value output :
       std::span(program.step().graph().outputs()).last(program.exposed_count())) {
    results.emplace_back(output.type().dtype,
                         output.type().with_rows(first_row(rows, batch_size, batches)));
  }
  std::vector<IndexRange> shares;
  shares.reserve(group_.size());
  for (int process = 0; process < group_.size(); ++process) {
    shares.push_back(batches_of(process, batches));
  }
  const auto keep = [&](int64_t done) {
    for (size_t i = 0; i < results.size(); ++i) {
      Tensor part = results[i].rows(last_rows_.begin, last_rows_.end);
      std::memcpy(part.data(), exposed_[i].data(), part.byte_size());
    }
    if (after_batch(done)) return true;
    for (Tensor& result : results) result = result.rows(0, last_rows_.end);
    return false;
  };
  score(rows, batch_size, batches, keep, may_change_model);
  for (int process = 0; process < group_.size() && group_.size() > 1; ++process) {
    for (const Tensor& result : results) {
      Tensor part = result.rows(first_row(rows, batch_size, shares[process].begin),
                                first_row(rows, batch_size, shares[process].end));
      group_.broadcast(part.data(), part.byte_size(), process);
    }
  }
  check_predictions(results, rows.dataset());
  return results;
}

void Scorer::finish() {
  if (group_.size() > 1 && options_.sharing != Sharing::Repeat) tally_ = parts_.gather(group_);
}

Logs Scorer::evaluate_all(BoundDataset& rows, const std::string& title, bool verbose) {
  const StepProgram& program = *rows.program();
  const int64_t batches = count_batches(rows, program.layout().rows);
  ProgressBar bar(title, batches_of(group_.rank(), batches).size(), verbose);
  score(rows, program.layout().rows, batches, [&](int64_t done) {
    bar.update(done, program.read(tally_));
    return true;
  });
  finish();
  return program.read(tally_);
}

std::vector<Tensor> Scorer::predict_all(BoundDataset& rows, bool verbose) {
  const int64_t batch_size = rows.program()->layout().rows;
  const int64_t batches = count_batches(rows, batch_size);
  ProgressBar bar("Predicting", batches_of(group_.rank(), batches).size(), verbose);
  return predict(rows, batch_size, batches, [&](int64_t done) {
    bar.update(done, {});
    return true;
  });
}

}  // namespace tahr::train
