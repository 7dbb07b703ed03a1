#include <algorithm>
#include <climits>
#include <map>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/plan/plan.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLineFloats = 16;

struct Parcel {
  CallId kernel_call;
  int ready;
  int due;
};

// The exchanges, in the order in which they are ready.
std::vector<Parcel> list_parcels(const Plan& plan) {
  const Flow flow(plan);
  const std::vector<int> phase_of = phases_of_calls(plan);
  std::vector<Parcel> parcels;
  for (CallId id = 0; id < plan.calls.size(); ++id) {
    const KernelCall& kernel_call = plan.calls[id];
    if (kernel_call.exchange)
      parcels.push_back({id, phase_of[flow.writer[kernel_call.inputs[0]]], phase_of[id]});
  }
  std::ranges::stable_sort(parcels, {}, &Parcel::ready);
  return parcels;
}

}  // namespace

void mark_replicated(Plan& plan, const std::function<bool(const graph::Variable&)>& has_copies) {
  for (Buffer& buffer : plan.buffers) {
    buffer.is_replicated |=
        buffer.kind != Buffer::Kind::Whole || (buffer.variable && has_copies(*buffer.variable));
    buffer.needs_rows |= buffer.kind != Buffer::Kind::Whole;
  }
  for (const Phase& phase : plan.phases) {
    for (const CallId id : phase.calls) {
      KernelCall& kernel_call = plan.calls[id];
      if (kernel_call.exchange) continue;
      for (const std::vector<BufferId>* buffers : {&kernel_call.inputs, &kernel_call.outputs}) {
        for (const BufferId buffer : *buffers) {
          if (buffer == kNone) continue;
          kernel_call.is_replicated |= plan.buffers[buffer].is_replicated;
          kernel_call.needs_rows |= plan.buffers[buffer].needs_rows;
        }
      }
      for (const BufferId output : kernel_call.outputs) {
        if (output == kNone) continue;
        plan.buffers[output].is_replicated = kernel_call.is_replicated;
        plan.buffers[output].needs_rows = kernel_call.needs_rows;
      }
    }
  }
}

void fill_buckets(Plan& plan, const collective::Reducer& reducer) {
  std::map<bool, size_t> open;  // The open bucket for compressed data, and for plain.
  for (const auto& [id, ready, due] : list_parcels(plan)) {
    const KernelCall& kernel_call = plan.calls[id];
    const bool is_table = kernel_call.exchange->row_width > 0;
    const bool compressed = kernel_call.exchange->compressible && reducer.compresses() && !is_table;
    const auto has_room = [&, phase = ready](const Plan::Bucket& bucket) {
      return phase <= bucket.due &&
             (phase == bucket.ready || bucket.payload.size < reducer.full_bucket());
    };
    size_t chosen = plan.buckets.size();
    if (!is_table && open.contains(compressed) && has_room(plan.buckets[open[compressed]])) {
      chosen = open[compressed];
    } else {
      plan.buckets.push_back(
          {.payload = {0, kernel_call.exchange->row_width, compressed}, .due = INT_MAX});
      if (!is_table) open[compressed] = chosen;
    }
    Plan::Bucket& bucket = plan.buckets[chosen];
    const int64_t offset = round_up(bucket.payload.size, kLineFloats);
    plan.buffers[kernel_call.inputs[0]].offset = plan.buffers[kernel_call.outputs[0]].offset =
        offset;
    bucket.payload.size = offset + kernel_call.exchange->size;
    bucket.calls.push_back(id);
    bucket.ready = ready;
    bucket.due = std::min(bucket.due, due);
  }
}

}  // namespace tahr::backend::cpu
