#pragma once

#include <tahr/core/config.h>

#include "graph/graph.h"

namespace tahr::nn {

/// Keras's fuzz factor, in constraints and in cross-entropies.
inline constexpr double kEpsilon = 1e-7;

/// Checks a constraint, and returns it as a Keras file holds it. Null stays null.
Config resolve_constraint(const Config& constraint);

/// The weight `w` brought within the constraint, which may be null.
graph::Value constrain(const Config& constraint, graph::Value w);

}  // namespace tahr::nn
