#include <algorithm>
#include <climits>
#include <map>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/plan/plan.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLineFloats = 16;

struct Parcel {
  StepId step;
  int ready;
  int due;
};

// The exchanges, in the order in which they are ready.
std::vector<Parcel> list_parcels(const Plan& plan) {
  const Flow flow(plan);
  std::vector<int> phase_of(plan.steps.size());
  for (int phase = 0; phase < plan.phases.size(); ++phase) {
    for (const StepId id : plan.phases[phase].steps) phase_of[id] = phase;
  }
  std::vector<Parcel> parcels;
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    const KernelCall& step = plan.steps[id];
    if (step.exchange) parcels.push_back({id, phase_of[flow.writer[step.inputs[0]]], phase_of[id]});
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
    for (const StepId id : phase.steps) {
      KernelCall& step = plan.steps[id];
      if (step.exchange) continue;
      for (const std::vector<BufferId>* buffers : {&step.inputs, &step.outputs}) {
        for (const BufferId buffer : *buffers) {
          if (buffer == kNone) continue;
          step.is_replicated |= plan.buffers[buffer].is_replicated;
          step.needs_rows |= plan.buffers[buffer].needs_rows;
        }
      }
      for (const BufferId output : step.outputs) {
        if (output == kNone) continue;
        plan.buffers[output].is_replicated = step.is_replicated;
        plan.buffers[output].needs_rows = step.needs_rows;
      }
    }
  }
}

void fill_buckets(Plan& plan, const collective::Reducer& reducer) {
  std::map<bool, size_t> open;  // The open bucket for compressed data, and for plain.
  for (const auto& [id, ready, due] : list_parcels(plan)) {
    const KernelCall& step = plan.steps[id];
    const bool is_table = step.exchange->row_width > 0;
    const bool compressed = step.exchange->compressible && reducer.compresses() && !is_table;
    const auto has_room = [&, phase = ready](const Plan::Bucket& bucket) {
      return phase <= bucket.due &&
             (phase == bucket.ready || bucket.cargo.size < reducer.full_bucket());
    };
    size_t chosen = plan.buckets.size();
    if (!is_table && open.contains(compressed) && has_room(plan.buckets[open[compressed]])) {
      chosen = open[compressed];
    } else {
      plan.buckets.push_back({.cargo = {0, step.exchange->row_width, compressed}, .due = INT_MAX});
      if (!is_table) open[compressed] = chosen;
    }
    Plan::Bucket& bucket = plan.buckets[chosen];
    const int64_t offset = round_up(bucket.cargo.size, kLineFloats);
    plan.buffers[step.inputs[0]].offset = plan.buffers[step.outputs[0]].offset = offset;
    bucket.cargo.size = offset + step.exchange->size;
    bucket.steps.push_back(id);
    bucket.ready = ready;
    bucket.due = std::min(bucket.due, due);
  }
}

}  // namespace tahr::backend::cpu
