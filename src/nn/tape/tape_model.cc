#include "nn/tape/tape_model.h"

#include "graph/ops.h"
#include "nn/layers/input.h"
#include "nn/model/model_impl.h"

namespace tahr::nn {
namespace {

class TapeLayer : public LayerImpl {
 public:
  TapeLayer(std::shared_ptr<const Tape> tape, const std::string& name)
      : LayerImpl("Traced", {.name = name}), tape_(std::move(tape)) {}

  bool takes_list() const override { return true; }

 private:
  bool takes_integers() const override { return true; }

  void build(const Shape& /*input*/) override {
    own_weights() = tape_->holder().impl().network->own_weights();
  }

  Values forward(ForwardContext& outer, const Values& inputs) override {
    graph::Graph& graph = outer.graph();
    // The exporters refuse random draws, so the rows' keys are never read.
    const graph::Value keys = cast(broadcast(graph.scalar(0), {graph::kBatch, 2}), DType::Int32);
    ForwardContext context(graph, ForwardContext::Kind::Training, keys);
    const Replication alone;
    Tape::Playback playback{.context = context, .replicas = alone, .unrolls = true};
    Values typed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      typed.push_back(cast(inputs[i], tape_->inputs()[i].dtype));
    }
    tape_->play(playback, typed);
    return playback.exposed;
  }

  std::shared_ptr<const Tape> tape_;
};

}  // namespace

Model model_of_tape(std::shared_ptr<const Tape> tape, const std::string& name,
                    const std::vector<std::pair<std::string, std::string>>& inputs,
                    std::vector<std::string> output_names) {
  Network::Wiring wiring{.output_keys = std::move(output_names)};
  for (const auto& [key, dtype] : inputs) {
    const Shape& shape = tape->inputs().at(wiring.inputs.size()).shape;
    const Config::Map options{{"shape", Config::List(shape.begin() + 1, shape.end())},
                              {"dtype", dtype}};
    wiring.inputs.push_back(input_from_recipe(options, {}));
    wiring.input_keys.push_back(key);
  }
  wiring.outputs = Layer(std::make_shared<TapeLayer>(std::move(tape), name)).apply(wiring.inputs);
  return make_model(std::make_shared<Network>(std::move(wiring), name));
}

}  // namespace tahr::nn
