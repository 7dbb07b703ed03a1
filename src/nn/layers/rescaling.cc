#include "nn/layers/support.h"
#include "nn/ops/constant.h"

namespace tahr {
namespace nn {
namespace {

Config accept_factors(const Config& given) {
  for (const Config& item : given.is_list() ? given.as_list() : Config::List{given}) {
    Interval().check(item.as_number());
  }
  if (given.is_list() && given.as_list().empty()) reject("the list is empty");
  return given;
}

class RescalingLayer : public LayerImpl {
 public:
  explicit RescalingLayer(OptionReader& reader, const RescalingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.any("scale", options_.scale, accept_factors);
    reader.any("offset", options_.offset, accept_factors);
  }

 private:
  bool keeps_mask() const override { return true; }

  Values forward(ForwardContext& context, const Values& inputs) override {
    graph::Graph& graph = context.graph();
    const Value scaled = inputs[0] * graph.constant(read_constant(options_.scale));
    if (options_.offset == 0) return {scaled};
    return {scaled + graph.constant(read_constant(options_.offset))};
  }

  RescalingOptions options_;
};

}  // namespace

LayerPtr read_rescaling(OptionReader& reader) {
  reader.require("scale");
  return std::make_shared<RescalingLayer>(reader);
}

}  // namespace nn

Layer Rescaling(const RescalingOptions& options) {
  return nn::make_layer<nn::RescalingLayer>("Rescaling", options);
}

}  // namespace tahr
