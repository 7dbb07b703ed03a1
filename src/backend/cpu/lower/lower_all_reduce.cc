#include <fmt/core.h>

#include "backend/cpu/lower/rules.h"
#include "graph/all_reduce.h"

namespace tahr::backend::cpu {

void lower_all_reduce(Lowering& lowering, const Node& node) {
  const auto payload_kind = static_cast<graph::PayloadKind>(node.get<int64_t>());
  const int64_t size = node.types[0].size();
  lowering.add_exchange(fmt::format("sum over the replicas [{}]", size),
                        lowering.read_for_exchange(node.inputs[0]), lowering.write(node.output()),
                        {.size = size, .compressible = payload_kind != graph::PayloadKind::Exact});
}

}  // namespace tahr::backend::cpu
