#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "nn/tape/tape.h"

namespace tahr::nn {

/// A model whose one layer plays a tape that predicts, so that the exporters can write it. It
/// shares the holder's weights. `inputs` has a name and a Keras dtype for each of the tape's
/// inputs.
Model model_of_tape(std::shared_ptr<const Tape> tape, const std::string& name,
                    const std::vector<std::pair<std::string, std::string>>& inputs,
                    std::vector<std::string> output_names);

}  // namespace tahr::nn
