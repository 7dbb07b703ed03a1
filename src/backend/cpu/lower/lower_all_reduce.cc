#include <fmt/core.h>

#include "backend/cpu/lower/rules.h"
#include "graph/all_reduce.h"

namespace tahr::backend::cpu {

void lower_all_reduce(Lowering& lowering, const Node& node) {
  const auto payload_kind = static_cast<graph::PayloadKind>(node.get<int64_t>());
  const int64_t size = node.types[0].size();
  const int64_t row_width =
      payload_kind == graph::PayloadKind::TableGradient ? size / node.types[0].shape[0] : 0;
  lowering.add({
      .name = fmt::format("sum over the replicas [{}]{}", size, row_width > 0 ? ", by rows" : ""),
      .inputs = {lowering.read_for_exchange(node.inputs[0])},
      .outputs = {lowering.write(node.output())},
      .tasks = 0,
      .exchange = collective::Bucket{size, row_width, payload_kind != graph::PayloadKind::Exact},
  });
}

}  // namespace tahr::backend::cpu
