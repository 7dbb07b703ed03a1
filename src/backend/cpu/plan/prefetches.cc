// While a stage computes, it fetches the batches that it will need next from memory.

#include <algorithm>
#include <map>
#include <utility>

#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/plan/bands.h"
#include "core/switches.h"

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kCachedFloats = 1 << 20;

// A band's visits, or those of whole rows up to one that looks ahead.
struct Round {
  std::vector<Visit*> lookers;
  std::vector<Visit::Wanted> needs;
};

bool is_band(const Plan& plan, const Visit& visit) {
  return visit.end - visit.begin < plan.calls[visit.call].steps.count;
}

std::vector<Round> rounds_of(const Plan& plan, Phase& stage) {
  std::vector<Round> rounds(1);
  // How far each place in memory has been touched. Buffers that overwrite each other share one.
  std::map<std::pair<Buffer::Home, int64_t>, int64_t> fetched;
  bool was_band = false;
  for (Visit& visit : stage.visits) {
    const bool in_bands = is_band(plan, visit);
    for (const Touch& touch : touches(plan, visit)) {
      const Buffer& buffer = plan.buffers[touch.buffer];
      const bool is_far = in_bands ? buffer.window == 0 && buffer.home != Buffer::Home::Input
                                   : buffer.home == Buffer::Home::Shared &&
                                         plan.shared_size >= 4 * kCachedFloats &&
                                         buffer.size * stage.tile_rows <= kCachedFloats;
      if (!is_far) continue;
      int64_t& done = fetched[{buffer.home, buffer.offset}];
      // An earlier sweep has left nothing of its start in cache.
      if (in_bands && touch.begin == 0 && done >= buffer.size) done = 0;
      if (touch.end > done) rounds.back().needs.push_back({touch.buffer, done, touch.end - done});
      done = std::max(done, touch.end);
    }
    const KernelCall& call = plan.calls[visit.call];
    if (call.looks_ahead || (in_bands && call.steps.looks_ahead)) {
      visit.looks_ahead = in_bands;
      rounds.back().lookers.push_back(&visit);
    }
    was_band = !visit.ends_band && (was_band || in_bands);
    if (visit.ends_band || (call.looks_ahead && !was_band)) rounds.emplace_back();
  }
  return rounds;
}

// Gives each looker a share of what is needed, by the time that it takes.
void share_out(const Plan& plan, const std::vector<Visit*>& lookers,
               std::vector<Visit::Wanted> needs) {
  const auto cycles_of = [&](const Visit* visit) {
    const KernelCall& call = plan.calls[visit->call];
    return 1 + call.cycles * static_cast<double>(visit->end - visit->begin) /
                   static_cast<double>(call.steps.count);
  };
  double cycles = 0;
  int64_t floats = 0;
  for (const Visit* visit : lookers) cycles += cycles_of(visit);
  for (const Visit::Wanted& need : needs) floats += need.count;
  auto need = needs.begin();
  for (Visit* visit : lookers) {
    const auto own = static_cast<int64_t>(static_cast<double>(floats) * cycles_of(visit) / cycles);
    for (int64_t left = visit == lookers.back() ? floats : round_up(own, kMostLanes);
         left > 0 && need != needs.end();) {
      const int64_t count = std::min(left, need->count);
      visit->wanted.push_back({need->buffer, need->first, count, need->is_next_tile});
      visit->looks_ahead = true;
      left -= count;
      need->first += count;
      need->count -= count;
      if (need->count == 0) ++need;
    }
  }
}

}  // namespace

void plan_prefetches(Plan& plan) {
  if (!enabled("look-ahead")) return;
  for (Phase& stage : plan.phases) {
    std::vector<Round> rounds = rounds_of(plan, stage);
    // A round's needs go to the last round before it that has lookers, in this tile or the last.
    std::vector<Visit::Wanted> needs;
    for (const Round& round : rounds) {
      for (Visit::Wanted need : round.needs) {
        need.is_next_tile = true;
        needs.push_back(need);
      }
      if (!round.lookers.empty()) break;
    }
    for (auto round = rounds.rbegin(); round != rounds.rend(); ++round) {
      if (!round->lookers.empty()) share_out(plan, round->lookers, std::exchange(needs, {}));
      needs.insert(needs.begin(), round->needs.begin(), round->needs.end());
    }
  }
}

}  // namespace tahr::backend::cpu
