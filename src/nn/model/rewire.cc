#include "nn/model/rewire.h"

#include <map>

#include "nn/model/call_order.h"

namespace tahr::nn {

std::shared_ptr<Network> rewired(const Network& network, const Remake& remake) {
  Network::Wiring wiring = network.wiring();
  std::map<const Call*, std::vector<Symbol>> made;
  const auto counterparts = [&](std::vector<Symbol> symbols) {
    for (Symbol& symbol : symbols) symbol = made.at(symbol.call().get())[symbol.output()];
    return symbols;
  };
  for (const Symbol& input : wiring.inputs) {
    made[input.call().get()] = remake(*input.call(), {input});
  }
  for (const Call* call : order_calls(wiring.inputs, wiring.outputs).calls) {
    if (!call->inputs.empty()) made[call] = remake(*call, counterparts(call->inputs));
  }
  wiring.outputs = counterparts(wiring.outputs);
  auto copy = std::make_shared<Network>(std::move(wiring), network.name(), network.trainable());
  copy->set_mask_rules(network.mask_rules());
  return copy;
}

std::vector<Symbol> call_again(const Call& call, std::vector<Symbol> inputs, LayerPtr layer) {
  if (call.inputs.empty()) return inputs;
  Call again = call;
  again.inputs = std::move(inputs);
  again.outputs.clear();
  if (layer) again.layer = std::move(layer);
  return make_call(std::move(again));
}

}  // namespace tahr::nn
