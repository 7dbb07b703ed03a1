#include "nn/array_ops.h"
#include "nn/layers/adaptable.h"

namespace tahr {
namespace nn {
namespace {

class EmbeddingLayer : public AdaptableLayer {
 public:
  explicit EmbeddingLayer(OptionReader& reader, const EmbeddingOptions& options = {})
      : AdaptableLayer(reader, CommonOptions::of(options)), options_(options) {
    reader.count("input_dim", options_.input_dim);
    reader.count("output_dim", options_.output_dim);
    read_initializer(reader, "embeddings_initializer", options_.embeddings_initializer);
    read_regularizer(reader, "embeddings_regularizer", options_.embeddings_regularizer);
    read_constraint(reader, "embeddings_constraint", options_.embeddings_constraint);
    reader.flag("mask_zero", options_.mask_zero);
    reader.ignore("input_length");
  }

 private:
  bool takes_integers() const override { return true; }

  void build(const Shape& /*input*/) override {
    add_adaptable({"embeddings",
                   {options_.input_dim, options_.output_dim},
                   options_.embeddings_initializer,
                   options_.embeddings_regularizer,
                   options_.embeddings_constraint});
    add_adapters();
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Value tokens = arguments.inputs[0];
    return {{look_up_adapted(context, cast(tokens, DType::Int32))},
            {options_.mask_zero ? truth(tokens) : Value()}};
  }

  EmbeddingOptions options_;
};

}  // namespace

LayerPtr read_embedding(OptionReader& reader) { return std::make_shared<EmbeddingLayer>(reader); }

}  // namespace nn

Layer Embedding(const EmbeddingOptions& options) {
  return nn::make_layer<nn::EmbeddingLayer>("Embedding", options);
}

}  // namespace tahr
