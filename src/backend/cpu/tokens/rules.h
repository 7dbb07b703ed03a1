#pragma once

#include "backend/cpu/lower/lowering.h"

// How the fused ops, each with its gradient, and the ops of pack_tokens() become kernel calls.

namespace tahr::backend::cpu {

void lower_attention(Lowering& lowering, const Node& node);
void lower_cross_entropy(Lowering& lowering, const Node& node);
void lower_normalize(Lowering& lowering, const Node& node);
void lower_gelu(Lowering& lowering, const Node& node);
void lower_list_tokens(Lowering& lowering, const Node& node);
void lower_move_tokens(Lowering& lowering, const Node& node);

}  // namespace tahr::backend::cpu
