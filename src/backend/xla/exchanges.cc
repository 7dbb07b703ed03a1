#include "backend/xla/exchanges.h"

#include <algorithm>
#include <numeric>

#include "collective/sums/sparse_rows.h"
#include "core/trace.h"

namespace tahr::backend::xla {
namespace {

Tensor in_place(float* values, hlo::Array array) {
  return {DType::Float32, array.shape(), {std::shared_ptr<void>(), values}};
}

void pack_table(const Tensor& table, int64_t width, float* packed) {
  std::vector<int32_t> rows(table.size() / width);
  std::iota(rows.begin(), rows.end(), 0);
  const collective::SparseRows all = {rows, table.values<float>().data(), width};
  collective::pack_non_zero({&all, 1}, packed);
}

}  // namespace

Exchanges::Exchanges(const std::vector<Lowered::Exchange>& exchanges, collective::Reducer* reducer,
                     const Client& client, std::span<const Device> devices)
    : client_(client), devices_(devices) {
  transfers_.reserve(exchanges.size());
  for (const Lowered::Exchange& exchange : exchanges) {
    Transfer& transfer =
        transfers_.emplace_back(Transfer{exchange, reducer->plan(exchange.payload)});
    if (exchange.payload.row_width > 0) {
      transfer.part = transfer.sum = Tensor(DType::Float32, exchange.part.shape());
    } else {
      transfer.part = in_place(transfer.reduction->input(0), exchange.part);
      transfer.sum = in_place(transfer.reduction->output(), exchange.sum);
    }
  }
}

void Exchanges::before_segment(const std::vector<int>& arguments, std::vector<Held>& held) {
  for (Transfer& transfer : transfers_) {
    const hlo::Array sum = transfer.exchange.sum;
    if (transfer.stage == Transfer::Stage::Idle || std::ranges::count(arguments, sum.id()) == 0) {
      continue;
    }
    finish(transfer);
    const trace::Span span(trace::Kind::Communication, "copy a sum to the device");
    for (size_t device = 0; device < devices_.size(); ++device) {
      held[device][sum.id()] = client_.upload(transfer.sum, devices_[device]);
    }
  }
}

// The devices have added their parts. That sum goes in as the first replica's, and the other
// replicas' parts stay zero.
void Exchanges::after_launch(int segment, const std::vector<Held>& held) {
  for (Transfer& transfer : transfers_) {
    if (transfer.exchange.segment != segment) continue;
    transfer.downloads.clear();
    transfer.downloads.emplace_back(held[0].at(transfer.exchange.part.id()), transfer.part);
    transfer.stage = Transfer::Stage::Downloading;
  }
  send_parts(segment);
}

void Exchanges::end_run() {
  for (Transfer& transfer : transfers_) {
    if (transfer.stage != Transfer::Stage::Idle) finish(transfer);
  }
}

void Exchanges::send_parts(int end_segment) {
  for (Transfer& transfer : transfers_) {
    if (transfer.stage != Transfer::Stage::Downloading) continue;
    if (transfer.exchange.segment >= end_segment) return;
    {
      const trace::Span span(trace::Kind::Compute, "wait for the device");
      for (Download& download : transfer.downloads) download.finish();
    }
    const trace::Span span(trace::Kind::Communication, "start a sum");
    collective::Reduction& reduction = *transfer.reduction;
    if (const int64_t width = transfer.exchange.payload.row_width; width > 0) {
      pack_table(transfer.part, width, reduction.input(0));
    }
    for (int64_t task = 0; task < reduction.tasks(); ++task) reduction.prepare(task);
    reduction.start();
    transfer.stage = Transfer::Stage::Summing;
  }
}

// Parts are sent in one order in all processes, so those before this one go first.
void Exchanges::finish(Transfer& transfer) {
  send_parts(transfer.exchange.segment + 1);
  const trace::Span span(trace::Kind::Communication, "sum over the replicas");
  transfer.reduction->finish();
  if (const int64_t width = transfer.exchange.payload.row_width; width > 0) {
    collective::SparseRows::unpack(transfer.reduction->output(), width)
        .expand({0, transfer.sum.size() / width}, transfer.sum.values<float>().data());
  }
  transfer.stage = Transfer::Stage::Idle;
}

}  // namespace tahr::backend::xla
