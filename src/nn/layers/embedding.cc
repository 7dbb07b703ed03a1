#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class EmbeddingLayer : public LayerImpl {
 public:
  explicit EmbeddingLayer(OptionReader& reader, const EmbeddingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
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
    table_ = &add_weight({"embeddings",
                          {options_.input_dim, options_.output_dim},
                          options_.embeddings_initializer,
                          options_.embeddings_regularizer,
                          options_.embeddings_constraint});
  }

  Results respond(ForwardContext& pass, const Arguments& arguments) override {
    const Value tokens = arguments.inputs[0];
    return {{pass.look_up(*table_, cast(tokens, DType::Int32))},
            {options_.mask_zero ? truth(tokens) : Value()}};
  }

  EmbeddingOptions options_;
  const Weight* table_ = nullptr;
};

}  // namespace

LayerPtr read_embedding(OptionReader& reader) { return std::make_shared<EmbeddingLayer>(reader); }

}  // namespace nn

Layer Embedding(const EmbeddingOptions& options) {
  return nn::make_layer<nn::EmbeddingLayer>("Embedding", options);
}

}  // namespace tahr
