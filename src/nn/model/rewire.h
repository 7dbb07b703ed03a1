#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "nn/model/network.h"

// Copies of a network that share its layers and weights, with some calls added or left out.

namespace tahr::nn {

/// Returns what stands for the outputs of `call`, given what stands for its inputs. An Input is
/// given its own symbol.
using Remake = std::function<std::vector<Symbol>(const Call& call, std::vector<Symbol> inputs)>;

std::shared_ptr<Network> rewired(const Network& network, const Remake& remake);

/// Repeats `call` on other inputs, and with another layer if one is given.
std::vector<Symbol> call_again(const Call& call, std::vector<Symbol> inputs, LayerPtr layer = {});

}  // namespace tahr::nn
