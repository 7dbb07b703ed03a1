#include "nn/model/call_order.h"

#include <algorithm>
#include <map>
#include <set>

namespace tahr::nn {
namespace {

/// A depth-first walk back from the outputs.
struct Walk {
  void visit(const Call* call) {
    if (!seen_calls.insert(call).second) return;
    if (seen_layers.insert(call->layer.get()).second) layers_as_met.push_back(call->layer);
    for (const Symbol& input : call->inputs) visit(input.call().get());
    calls_as_left.push_back(call);
  }

  std::set<const Call*> seen_calls;
  std::set<const LayerImpl*> seen_layers;
  std::vector<LayerPtr> layers_as_met;
  std::vector<const Call*> calls_as_left;
};

/// Ties keep their order.
template <typename Pointer, typename Distances>
void put_farthest_first(std::vector<Pointer>& items, Distances& distances) {
  std::multimap<int, Pointer> sorted;
  for (const Pointer& item : items) sorted.emplace(-distances[&*item], item);
  items.clear();
  for (const auto& entry : sorted) items.push_back(entry.second);
}

}  // namespace

// A call or layer is placed by its greatest distance from an output.
CallOrder order_calls(const std::vector<Symbol>& inputs, const std::vector<Symbol>& outputs) {
  Walk walk;
  for (const Symbol& output : outputs) walk.visit(output.call().get());

  CallOrder order;
  std::map<const Call*, int> call_distance;
  std::map<const LayerImpl*, int> layer_distance;
  const auto at_least = [&](const Call* call, int distance) {
    const auto [entry, is_new] = call_distance.try_emplace(call, distance);
    if (is_new) order.calls.push_back(call);
    return entry->second = std::max(entry->second, distance);
  };
  std::ranges::reverse(walk.calls_as_left);
  for (const Call* call : walk.calls_as_left) {
    int& distance = layer_distance[call->layer.get()];
    distance = at_least(call, distance);
    for (const Symbol& input : call->inputs) at_least(input.call().get(), distance + 1);
  }
  for (const Symbol& input : inputs) {
    if (walk.seen_calls.contains(input.call().get())) continue;
    at_least(input.call().get(), 0);
    order.layers.push_back(input.call()->layer);
  }
  order.layers.insert(order.layers.end(), walk.layers_as_met.begin(), walk.layers_as_met.end());

  put_farthest_first(order.calls, call_distance);
  put_farthest_first(order.layers, layer_distance);
  return order;
}

}  // namespace tahr::nn
