#include <algorithm>

#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

/// As Keras does, gives inputs of a lower rank more axes just after the batch's.
Values match_ranks(Values inputs) {
  const int rank = std::ranges::max(inputs, {}, &Value::rank).rank();
  for (Value& input : inputs) {
    if (input.rank() == rank) continue;
    Shape shape = input.shape();
    shape.insert(shape.begin() + 1, rank - input.rank(), 1);
    input = reshape(input, shape);
  }
  return inputs;
}

class AddLayer : public LayerImpl {
 public:
  explicit AddLayer(OptionReader& reader, const AddOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)) {}

  bool takes_list() const override { return true; }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    Value total;
    for (const Value term : match_ranks(inputs)) total = total ? total + term : term;
    return {total};
  }
};

class ConcatenateLayer : public LayerImpl {
 public:
  explicit ConcatenateLayer(OptionReader& reader, const ConcatenateOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), axis_(options.axis) {
    reader.integer("axis", axis_);
  }

  bool takes_list() const override { return true; }

 private:
  Values forward(Pass& /*pass*/, const Values& inputs) override {
    return {concat(inputs, row_axis(inputs[0].shape(), axis_))};
  }

  int64_t axis_;
};

}  // namespace

LayerPtr read_add(OptionReader& reader) { return std::make_shared<AddLayer>(reader); }

LayerPtr read_concatenate(OptionReader& reader) {
  return std::make_shared<ConcatenateLayer>(reader);
}

}  // namespace nn

Layer Add(const AddOptions& options) { return nn::make_layer<nn::AddLayer>("Add", options); }

Layer Concatenate(const ConcatenateOptions& options) {
  return nn::make_layer<nn::ConcatenateLayer>("Concatenate", options);
}

}  // namespace tahr
