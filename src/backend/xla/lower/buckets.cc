#include "backend/xla/lower/buckets.h"

#include <algorithm>
#include <map>

#include "graph/all_reduce.h"

namespace tahr::backend::xla {
namespace {

using graph::PayloadKind;

// Each wave is a program of its own, which costs a launch and what XLA would fuse across its end.
constexpr int64_t kMostWaves = 8;

PayloadKind kind_of(const graph::Node& sum) { return static_cast<PayloadKind>(sum.get<int64_t>()); }

}  // namespace

std::vector<Wave> plan_waves(std::vector<PendingSum> sums, const Target& target, bool are_last) {
  std::ranges::stable_sort(sums, {}, &PendingSum::ready);
  int64_t total = 0;
  for (const PendingSum& sum : sums) total += sum.node->types[0].size();
  const int64_t full_wave = std::max(target.full_bucket, total / kMostWaves + 1);

  std::vector<Wave> waves(1);
  std::map<bool, size_t> open;  // The wave's bucket for gradients that go apart, and for the rest.
  int64_t filled = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (filled >= full_wave && sums[i].ready > sums[i - 1].ready) {
      waves.emplace_back();
      open.clear();
      filled = 0;
    }
    const graph::Node& sum = *sums[i].node;
    const graph::Type& type = sum.types[0];
    Wave& wave = waves.back();
    filled += type.size();
    if (kind_of(sum) == PayloadKind::TableGradient) {
      wave.push_back({{&sum}, {.size = type.size(), .row_width = type.size() / type.shape[0]}});
      continue;
    }
    // Gradients are not needed before the end, so they must not hold up what the next sums need.
    const bool goes_apart = kind_of(sum) != PayloadKind::Exact && (target.compresses || !are_last);
    const auto [place, is_new] = open.try_emplace(goes_apart, wave.size());
    if (is_new) wave.push_back({.payload = {.compressible = goes_apart && target.compresses}});
    wave[place->second].sums.push_back(&sum);
    wave[place->second].payload.size += type.size();
  }
  return waves;
}

}  // namespace tahr::backend::xla
