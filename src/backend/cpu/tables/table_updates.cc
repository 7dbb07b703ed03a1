#include "backend/cpu/tables/table_updates.h"

#include <algorithm>

#include "backend/cpu/tables/table_pass.h"
#include "backend/sharded_state.h"
#include "collective/slices.h"
#include "core/switches.h"
#include "core/trace.h"

namespace tahr::backend::cpu {
namespace {

using collective::IndexRange;
using collective::SparseRows;

constexpr int64_t kLeastShardedFloats = int64_t{1} << 22;

// The update that the buffer completes in its variable's own memory; null if there is none.
const Plan::Update* update_by(const Plan& plan, BufferId value) {
  const auto found = std::ranges::find(plan.updates, value, &Plan::Update::value);
  return found != plan.updates.end() && plan.buffers[value].variable ? &*found : nullptr;
}

// New weights go to every process of the team. If all rows move, that is too much for a network.
IndexRange team_for(const TablePass& pass, const collective::Group& group) {
  if (pass.skips_rows()) return {0, group.size()};
  if (std::ssize(group.hosts()) == group.size()) return {};
  return *std::ranges::find_if(group.hosts(), [&](IndexRange h) { return group.rank() < h.end; });
}

}  // namespace

TableUpdates::TableUpdates(const Plan& plan, const Replicas& replicas)
    : group_(replicas.group), passes_(plan.phases.size()) {
  const Flow flow(plan);
  for (size_t phase = 0; phase < plan.phases.size(); ++phase) {
    for (const CallId id : plan.phases[phase].calls) {
      const KernelCall& kernel_call = plan.calls[id];
      if (!kernel_call.table_pass) continue;
      TablePass& table = *kernel_call.table_pass;
      table.check_in_place(plan, kernel_call);
      Pass& pass = passes_[phase].emplace_back(
          Pass{kernel_call.inputs[0], table.width(), table.skips_rows()});
      shard(plan, flow, id, replicas, pass);
      for (const BufferId output : kernel_call.outputs) {
        const graph::VariablePtr& variable = plan.buffers[output].variable;
        if (!pass.skips_rows || update_by(plan, output) == nullptr || is_sharded(*variable))
          continue;
        const auto copies = replicas.copies.find(variable.get());
        const std::vector<graph::VariablePtr> all =
            copies != replicas.copies.end() ? copies->second : std::vector{variable};
        for (int64_t replica = 0; replica < std::ssize(all); ++replica) {
          pass.row_edits.push_back({all[replica], replica});
          edited_.insert(all[replica].get());
        }
      }
    }
  }
}

void TableUpdates::shard(const Plan& plan, const Flow& flow, CallId id, const Replicas& replicas,
                         Pass& pass) {
  const KernelCall& kernel_call = plan.calls[id];
  TablePass& table = *kernel_call.table_pass;
  const auto is_table = [&](BufferId output) {
    const graph::VariablePtr& variable = plan.buffers[output].variable;
    return variable && variable->shape() == Shape{table.rows(), table.width()};
  };
  if (group_ == nullptr || group_->size() == 1 || kernel_call.is_replicated ||
      table.rows() * table.width() < kLeastShardedFloats || !enabled("shard-state") ||
      !std::ranges::all_of(kernel_call.outputs, is_table)) {
    return;
  }
  std::vector<graph::VariablePtr> state;
  std::vector<graph::VariablePtr> weights;
  for (const BufferId output : kernel_call.outputs) {
    const graph::VariablePtr& variable = plan.buffers[output].variable;
    const Plan::Update* update = update_by(plan, output);
    const bool is_private = update != nullptr && replicas.state.contains(variable.get()) &&
                            flow.readers[update->variable] == std::vector{id} &&
                            flow.readers[output].empty();
    (is_private ? state : weights).push_back(variable);
  }
  const IndexRange team = team_for(table, *group_);
  // Only the arrival of new weights shows that a process's slice of the state is up to date.
  if (state.empty() || weights.empty() || team.size() == 0) return;
  table.limit_to(collective::Slices{team, table.rows(), table.width()}.rows_of(group_->rank()));
  for (const graph::VariablePtr& variable : state) {
    sharded_.insert(variable.get());
    edited_.insert(variable.get());
  }
  pass.team = team;
  pass.state = std::move(state);
  pass.weights = std::move(weights);
}

void TableUpdates::before_phase(size_t phase, const Locate& locate) const {
  for (const Pass& pass : passes_[phase]) {
    for (const graph::VariablePtr& variable : pass.state) edit_slice(*group_, pass.team, variable);
    for (const auto& [variable, replica] : pass.row_edits) {
      const float* gradient = locate(replica, pass.gradient);
      if (gradient != nullptr) variable->edit_rows(SparseRows::unpack(gradient, pass.width).rows);
    }
  }
}

void TableUpdates::after_phase(size_t phase, const Locate& locate) const {
  for (const Pass& pass : passes_[phase]) {
    for (const graph::VariablePtr& variable : pass.weights) {
      const trace::Span span(trace::Kind::Communication, "share a table's slices");
      const collective::Slices slices = {pass.team, variable->shape()[0], pass.width};
      if (pass.skips_rows) {
        share_rows(*group_, slices, variable->memory(),
                   SparseRows::unpack(locate(0, pass.gradient), pass.width).rows);
      } else {
        share_slices(*group_, slices, variable->memory());
      }
    }
  }
}

}  // namespace tahr::backend::cpu
