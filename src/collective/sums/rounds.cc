#include "collective/sums/rounds.h"

#include <algorithm>
#include <numeric>

namespace tahr::collective {
namespace {

// Four needs half the rounds of two, and fewer passes over memory, for 1.5 times the messages.
constexpr size_t kTeamsInRound = 4;

std::vector<int> thinned(std::vector<int> owners, int64_t most) {
  const int64_t count = std::ssize(owners);
  for (int64_t i = 0; i < most && count > most; ++i) owners[i] = owners[i * count / most];
  owners.resize(std::min(count, most));
  return owners;
}

// Orders the owners by the middles of their slices, so that each keeps a part of what it has.
std::vector<int> merged_owners(std::span<const Team> parts) {
  std::vector<std::pair<double, int>> middles;
  for (const Team& part : parts) {
    const auto count = static_cast<double>(part.owners.size());
    for (int i = 0; i < count; ++i) middles.emplace_back((i + 0.5) / count, part.owners[i]);
  }
  std::ranges::sort(middles);
  std::vector<int> owners(middles.size());
  std::ranges::transform(middles, owners.begin(), &std::pair<double, int>::second);
  return owners;
}

// Parts have a power of two of hosts, to be branches of the sum's tree. A few hosts that are left
// over join the last part, since as one of their own each would exchange with very many.
std::vector<std::span<const IndexRange>> split(std::span<const IndexRange> hosts) {
  size_t each = 1;
  while (2 * each * kTeamsInRound <= hosts.size()) each *= kTeamsInRound;
  std::vector<std::span<const IndexRange>> parts;
  for (; 2 * hosts.size() >= 3 * each; hosts = hosts.subspan(each)) {
    parts.push_back(hosts.first(each));
  }
  parts.push_back(hosts);
  return parts;
}

Team form_team(std::span<const IndexRange> hosts, int process, int64_t most_owners, Rounds& own) {
  Team team{{hosts.front().begin, hosts.back().end}, {}};
  const bool is_member = team.processes.begin <= process && process < team.processes.end;
  if (hosts.size() == 1) {
    team.owners.resize(team.processes.size());
    std::iota(team.owners.begin(), team.owners.end(), static_cast<int>(team.processes.begin));
    team.owners = thinned(std::move(team.owners), most_owners);
    if (is_member) own.host = team;
    return team;
  }
  std::vector<Team> parts;
  for (const auto part : split(hosts)) parts.push_back(form_team(part, process, most_owners, own));
  team.owners = thinned(merged_owners(parts), most_owners);
  if (is_member) own.rounds.push_back({std::move(parts), team});
  return team;
}

}  // namespace

Rounds plan_rounds(std::span<const IndexRange> hosts, int process, int64_t most_owners) {
  Rounds own;
  form_team(hosts, process, most_owners, own);
  return own;
}

}  // namespace tahr::collective
