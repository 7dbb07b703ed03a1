#include "nn/layers/adaptable.h"

namespace tahr {
namespace nn {
namespace {

class DenseLayer : public AdaptableLayer {
 public:
  explicit DenseLayer(OptionReader& reader, const DenseOptions& options = {})
      : AdaptableLayer(reader, CommonOptions::of(options)), options_(options) {
    reader.count("units", options_.units);
    read_kernel_and_bias(reader, options_);
  }

 private:
  bool keeps_mask() const override { return true; }

  void build(const Shape& input) override {
    add_adaptable(kernel_of(options_, {known_length(input, -1), options_.units}));
    if (options_.use_bias) bias_ = &add_weight(bias_of(options_, options_.units));
    add_adapters();
  }

  Values forward(ForwardContext& context, const Values& inputs) override {
    Value y = matmul(inputs[0], read_adapted(context));
    if (bias_ != nullptr) y = y + context.read(*bias_);
    return {activate(options_.activation, y)};
  }

  DenseOptions options_;
  const Weight* bias_ = nullptr;
};

}  // namespace

LayerPtr read_dense(OptionReader& reader) { return std::make_shared<DenseLayer>(reader); }

}  // namespace nn

Layer Dense(const DenseOptions& options) {
  return nn::make_layer<nn::DenseLayer>("Dense", options);
}

}  // namespace tahr
