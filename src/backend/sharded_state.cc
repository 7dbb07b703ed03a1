#include "backend/sharded_state.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "collective/slices.h"
#include "core/fail.h"
#include "graph/filled.h"

namespace tahr::backend {
namespace {

using collective::IndexRange;

// Zeroes the values, and gives their pages back.
void release(std::span<float> values) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = values.data();
  size_t bytes = values.size_bytes();
  if (std::align(page, page, start, bytes) != nullptr) {
    bytes -= bytes % page;
    madvise(start, bytes, MADV_DONTNEED);
    std::fill(values.data(), static_cast<float*>(start), 0.F);
    values = values.subspan(static_cast<float*>(start) - values.data() + bytes / sizeof(float));
  }
  std::ranges::fill(values, 0.F);
}

// The slices of a variable that other processes hold.
class OtherSlices final : public graph::RemoteValue {
 public:
  using Server = std::shared_ptr<collective::SliceServer>;

  OtherSlices(Server server, size_t number, std::string name, bool warns)
      : server_(std::move(server)), number_(number), name_(std::move(name)), warns_(warns) {}

  void copy_to(Tensor& value) const override {
    try {
      server_->fetch(number_, value);
    } catch (const std::exception&) {
      // The job has failed, and its next wait says why. The weights must still be possible to save.
      release(value.values<float>());
      if (!warns_) return;
      fmt::print(stderr, "warning: '{}' was divided among the processes, and is reset to zeros\n",
                 name_);
    }
  }

 private:
  Server server_;
  size_t number_;
  std::string name_;
  bool warns_;
};

struct Sharded {
  graph::VariablePtr variable;
  IndexRange team;
  std::shared_ptr<OtherSlices> others;
};

// There is one for the process, since all of a model's programs update the same variables.
struct ShardedState {
  OtherSlices::Server server;
  std::vector<Sharded> variables;
  int leader_only_scopes = 0;
};

ShardedState& sharded_state() {
  static auto& state = *new ShardedState;  // Never destroyed: its group may have gone by then.
  return state;
}

}  // namespace

void edit_slice(collective::Group& group, IndexRange team, const graph::VariablePtr& variable) {
  ShardedState& state = sharded_state();
  if (!state.server) state.server = std::make_shared<collective::SliceServer>(group);
  const size_t number =
      std::ranges::find(state.variables, variable, &Sharded::variable) - state.variables.begin();
  if (number == state.variables.size()) {
    state.variables.push_back(
        {variable, team,
         std::make_shared<OtherSlices>(state.server, number, variable->name(), group.leads())});
  }
  const Sharded& sharded = state.variables[number];
  if (sharded.team != team) fail("two steps divide '{}' in different ways", variable->name());
  if (variable->remote() != sharded.others.get()) {
    const collective::Slices slices = {team, variable->shape()[0], variable->shape()[1]};
    const IndexRange own = slices.floats_of(group.rank());
    const graph::Filled* filled = graph::Filled::of(*variable);
    Tensor memory = filled != nullptr ? variable->memory() : variable->value();
    const std::span<float> values = memory.values<float>();
    if (filled != nullptr) filled->fill(values.subspan(own.begin, own.size()));
    state.server->offer(number, slices, memory);
    release(values.first(own.begin));
    release(values.subspan(own.end));
  }
  variable->assign(sharded.others);
}

void gather_sharded_state(collective::Group& group) {
  ShardedState& state = sharded_state();
  if (group.size() == 1 || !state.server) return;
  for (const Sharded& sharded : state.variables) {
    if (group.leads() || state.leader_only_scopes == 0) sharded.variable->value();
  }
  state.server->close();
  for (const auto& [variable, team, others] : state.variables) {
    if (variable->remote() != others.get()) continue;
    release(Tensor(variable->memory()).values<float>());
    variable->assign(std::make_shared<graph::Filled>(0));
  }
  state.variables.clear();
  state.server.reset();
}

OnlyLeaderGathers::OnlyLeaderGathers() { ++sharded_state().leader_only_scopes; }

OnlyLeaderGathers::~OnlyLeaderGathers() { --sharded_state().leader_only_scopes; }

}  // namespace tahr::backend
