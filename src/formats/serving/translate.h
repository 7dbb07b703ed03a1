#pragma once

#include <map>
#include <vector>

#include "formats/serving/ref.h"
#include "formats/serving/served_model.h"

namespace tahr::formats::serving {

/// Writes the model's ops into `target`, from `inputs` on, and returns its outputs.
Refs translate(const ServedModel& model, const Refs& inputs, Target& target);

/// False for the ops that only training uses.
bool has_translation(graph::Op op);

/// How often each value is read, for all that `results` depend on.
std::map<graph::Value, int> count_uses(const std::vector<graph::Value>& results);

}  // namespace tahr::formats::serving
