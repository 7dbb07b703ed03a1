#pragma once

#include <string>
#include <vector>

#include "nn/layer_impl.h"

// The arguments of one call of a layer, as an entry of `inbound_nodes` holds them.

namespace tahr::formats {

/// Keras refers to a tensor as [layer, call, output], and flattens a dict in the order of its keys.
/// Returns false if `nest` holds anything but tensors; it still collects those.
bool collect_tensors(const Config& nest, std::vector<const Config*>& tensors,
                     std::vector<std::string>* keys = nullptr);

struct StoredCall {
  nn::Call call;                       ///< The call, without its inputs.
  std::vector<const Config*> tensors;  ///< The references to its inputs.
};

/// What is not supported is added to `problems`.
StoredCall read_call(const Config& node, const nn::LayerPtr& layer, int minor_version,
                     nn::Problems& problems);

/// `tensors` stand for the call's inputs.
Config write_call(const nn::Call& call, const Config::List& tensors);

/// Nests the items as a dict if there are keys, else as a list, or as the one item by itself.
Config nest(Config::List items, const std::vector<std::string>& keys, bool as_list);

}  // namespace tahr::formats
