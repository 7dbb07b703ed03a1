#pragma once

#include <tahr/nn/model.h>

#include <string>
#include <vector>

#include "formats/serving/spellings.h"
#include "graph/graph.h"

namespace tahr::formats::serving {

/// An input or an output, as a request or an answer has it.
struct Port {
  std::string name;
  Element element;
  graph::Value value;
};

/// A model's forward pass from raw numbers on, with its unknown axes left unknown.
struct ServedModel {
  /// Throws InputError, listing every reason, if it cannot be exported.
  explicit ServedModel(const Model& model);

  graph::Graph graph;
  std::vector<Port> inputs;  ///< The inputs' names are distinct, as are the outputs'.
  std::vector<Port> outputs;
};

}  // namespace tahr::formats::serving
