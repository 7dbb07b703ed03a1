#pragma once

#include <map>
#include <string>
#include <string_view>

#include "backend/xla/hlo/ops.h"

namespace tahr::backend::xla::hlo {

/// A call of something that only some plug-ins have. Operands are row-major.
struct CustomCall {
  std::string_view target;
  std::string config;
  Arrays operands;
  std::vector<Type> results;
  std::map<size_t, Axes> layouts;    ///< From minor to major, for results that are not row-major.
  std::map<size_t, size_t> aliases;  ///< The operand whose memory a result takes.
};

Arrays emit(Code& code, const CustomCall& call);

/// An MLIR string.
std::string in_quotes(std::string_view text);

}  // namespace tahr::backend::xla::hlo
