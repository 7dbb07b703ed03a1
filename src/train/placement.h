#pragma once

#include <tahr/strategy/distribute.h>

#include <cstdint>
#include <string>

// The options that place a run's work, and change none of its results. Each throws InputError for
// a value out of range.

namespace tahr::train {

/// `wanted`, or for 0 this process's part of the machine.
int count_threads(int wanted);

int64_t checked_prefetch(int64_t batches);

void set_timeout(double seconds);

/// Checks that the processes can hold the replicas, whose number must be filled in.
void check_placement(const DistributeOptions& distribute, bool is_resumed);

/// A line for the start of a run with several replicas.
std::string describe_placement(const std::string& strategy, int64_t replicas, int wanted_threads);

}  // namespace tahr::train
