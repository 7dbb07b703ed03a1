#pragma once

#include "backend/cpu/plan/plan.h"

// One large image outgrows the cache, so consecutive kernel calls take it a band at a time. What
// they pass on among themselves lies in a window that slides down the image.

namespace tahr::backend::cpu {

/// Fills in each stage's visits, and the windows of its buffers.
void cut_into_bands(Plan& plan);

/// Whether `writer` writes each part of `output` only after the stage is done with that of `input`.
bool trails(const Plan& plan, const Phase& stage, CallId writer, BufferId output, BufferId input);

/// Has the visits that look ahead prefetch what the next ones need from memory. Buffers must have
/// their places.
void plan_prefetches(Plan& plan);

/// Some of the elements in each row of a buffer.
struct Touch {
  BufferId buffer;
  int operand;  ///< Among the kernel call's inputs, then its outputs.
  int64_t begin;
  int64_t end;
};

/// What a visit reads and writes of batches.
std::vector<Touch> touches(const Plan& plan, const Visit& visit);

}  // namespace tahr::backend::cpu
