#include "train/engine/scorer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "core/fail.h"
#include "train/reporting/progress.h"

namespace tahr::train {

void check_predictions(const std::vector<Tensor>& predictions, const Dataset& rows,
                       collective::IndexRange predicted) {
  int64_t first = predicted.end;
  for (const Tensor& output : predictions) {
    if (output.dtype() != DType::Float32) continue;
    const std::span<const float> values = output.values<float>();
    const auto nan = std::ranges::find_if(values, [](float value) { return std::isnan(value); });
    if (nan == values.end()) continue;
    const int64_t row_size = output.size() / output.shape()[0];
    first = std::min(first, predicted.begin + (nan - values.begin()) / row_size);
  }
  if (first == predicted.end) return;
  const std::string name = rows.row_name(first);
  fail(
      "{}: the prediction for {} is NaN; the model overflows or divides by zero there, or its "
      "weights hold NaN",
      rows.name(), name.empty() ? fmt::format("row {}", rows.source_row(first)) : name);
}

Scorer::Scorer(BoundDataset& pass, backend::Backend& backend, collective::Group& group,
               int64_t prefetch, int threads)
    : pass_(pass),
      group_(group),
      program_(backend.compile(pass.step().graph(), pass.batch_layout().rows)),
      runs_ahead_(backend.runs_ahead()),
      loader_(pass.dataset(), pass.layout(),
              {.batch_size = pass.batch_layout().rows, .prefetch = prefetch, .threads = threads}) {}

collective::IndexRange Scorer::batches_of(int process) const {
  return collective::share_of(loader_.steps(), process, group_.size());
}

int64_t Scorer::first_row(int64_t batch) const {
  return std::min(batch * loader_.max_rows(), pass_.dataset().size());
}

void Scorer::run(
    const std::function<void(collective::IndexRange rows, const std::vector<Tensor>&)>& take) {
  const collective::IndexRange own = batches_of(group_.rank());
  for (int64_t batch = own.begin; batch < own.end; ++batch) {
    loader_.request(0, first_row(batch), first_row(batch + 1));
  }
  std::deque<backend::Pending> started;
  for (int64_t taken = own.begin; taken < own.end; ++taken) {
    while (const data::Batch* batch = started.size() <= runs_ahead_ ? loader_.next() : nullptr) {
      started.push_back(program_->start(pass_.arguments(*batch), {&batch->rows, 1}));
    }
    take({first_row(taken), first_row(taken + 1)}, started.front()());
    started.pop_front();
    group_.note_progress();
  }
}

Logs Scorer::evaluate(const std::string& title, bool verbose) {
  ProgressBar bar(title, batches_of(group_.rank()).size(), verbose);
  nn::Tally tally;
  Logs logs;
  std::string own_sums;
  int64_t done = 0;
  run([&](collective::IndexRange batch, const std::vector<Tensor>& outputs) {
    tally.add(outputs, batch.size());
    for (size_t i = 0; i < outputs.size() && !group_.leads(); ++i) {
      own_sums.append(static_cast<const char*>(outputs[i].data()), outputs[i].byte_size());
    }
    pass_.read(tally, logs);
    bar.update(++done, logs);
  });
  if (group_.size() == 1) return logs;

  // The leader's batches are the first. It adds the others', in their order too.
  Tensor sums(DType::Float32, {pass_.sum_count()});
  for (int process = 1; process < group_.size(); ++process) {
    const collective::IndexRange batches = batches_of(process);
    if (group_.leads()) own_sums.resize(batches.size() * sums.byte_size());
    group_.transfer(own_sums.data(), batches.size() * sums.byte_size(), process, 0);
    for (int64_t batch = batches.begin; batch < batches.end && group_.leads(); ++batch) {
      std::memcpy(sums.data(), &own_sums[(batch - batches.begin) * sums.byte_size()],
                  sums.byte_size());
      tally.add({sums}, first_row(batch + 1) - first_row(batch));
    }
  }
  tally.rows = pass_.dataset().size();
  tally.sums.resize(sums.size());
  group_.broadcast(tally.sums.data(), tally.sums.size() * sizeof(double));
  pass_.read(tally, logs);
  return logs;
}

std::vector<Tensor> Scorer::predict(bool verbose) {
  ProgressBar bar("Predicting", batches_of(group_.rank()).size(), verbose);
  std::vector<Tensor> results;
  for (const graph::Value output : pass_.step().graph().outputs()) {
    results.emplace_back(DType::Float32, output.type().with_rows(pass_.dataset().size()));
  }
  int64_t done = 0;
  run([&](collective::IndexRange batch, const std::vector<Tensor>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      Tensor rows = results[i].rows(batch.begin, batch.end);
      std::memcpy(rows.data(), outputs[i].cast(DType::Float32).data(), rows.byte_size());
    }
    bar.update(++done, {});
  });
  for (int process = 0; process < group_.size(); ++process) {
    const collective::IndexRange batches = batches_of(process);
    for (const Tensor& result : results) {
      Tensor rows = result.rows(first_row(batches.begin), first_row(batches.end));
      group_.broadcast(rows.data(), rows.byte_size(), process);
    }
  }
  check_predictions(results, pass_.dataset(), {0, pass_.dataset().size()});
  return results;
}

}  // namespace tahr::train
