#include "nn/layers/support.h"
#include "nn/options/registry.h"

namespace tahr {
namespace nn {
namespace {

bool has_flag(const LayerImpl& layer, std::string_view key) {
  const Config* flag = layer.options().find(key);
  return flag != nullptr && *flag == true;
}

/// The recurrent layer that an option gives, or null.
LayerPtr read_pattern(OptionReader& reader, std::string_view key,
                      const std::optional<Layer>& given) {
  LayerPtr layer = given ? given->impl() : nullptr;
  const Config* spec = reader.take(key);
  if (spec != nullptr && !spec->is_null()) {
    Problems inner;
    layer = read_layer(without_origins(*spec), inner);
    for (const std::string& line : inner.lines()) reader.refuse(key, line);
    if (!inner.empty()) return nullptr;
  } else if (!layer && key == "layer") {
    reader.refuse(key, "it is required");
  }
  if (!layer || layer->options().find("go_backwards") != nullptr) return layer;
  reader.refuse(key, fmt::format("expected a recurrent layer, got {}", layer->class_name()));
  return nullptr;
}

Config accept_merge_mode(const Config& given) {
  for (const char* mode : {"concat", "sum", "mul", "ave"}) {
    if (given.is_null() || given == mode) return given;
  }
  reject("expected concat, sum, mul, ave or null, got {}", to_string(given));
}

class BidirectionalLayer : public LayerImpl {
 public:
  explicit BidirectionalLayer(OptionReader& reader, const BidirectionalOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), merge_mode_(options.merge_mode) {
    reader.any("merge_mode", merge_mode_, accept_merge_mode);
    const LayerPtr forward = read_pattern(reader, "layer", options.layer);
    const LayerPtr backward = read_pattern(reader, "backward_layer", options.backward_layer);
    if (!forward) return;
    const bool flipped = has_flag(*forward, "go_backwards");
    if (backward && has_flag(*backward, "go_backwards") == flipped) {
      reader.refuse("layer", "exactly one of the two layers must have go_backwards");
    }
    for (const char* key : {"return_sequences", "return_state"}) {
      if (backward && has_flag(*backward, key) != has_flag(*forward, key)) {
        reader.refuse("backward_layer", fmt::format("its {} must be the same as layer's", key));
      }
    }
    forward_ = copy(reader, "layer", *forward, "forward_", flipped);
    backward_ =
        copy(reader, "backward_layer", backward ? *backward : *forward, "backward_", !flipped);
  }

  std::vector<Part> parts() const override {
    return {{"forward_layer", forward_->name(), forward_},
            {"backward_layer", backward_->name(), backward_}};
  }

  bool takes_keyword(std::string_view keyword) const override {
    return forward_ && forward_->takes_keyword(keyword);  // Null if the layer was refused.
  }

 private:
  LayerPtr copy(OptionReader& reader, std::string_view key, const LayerImpl& pattern,
                const std::string& prefix, bool go_backwards) const {
    Config options = pattern.options();
    const std::string stem =
        pattern.name().empty() ? snake_case(pattern.class_name()) : pattern.name();
    options["name"] = stem.starts_with(prefix) ? stem : prefix + stem;
    options["go_backwards"] = go_backwards;
    options["zero_output_for_mask"] = has_flag(pattern, "return_sequences");
    options["trainable"] = trainable() && pattern.trainable();
    // Keras copies these layers as it loads them, and tells objects apart by their addresses. A
    // policy made for one of them may be taken for an object that has gone; its global one cannot
    // be.
    options.erase("dtype");
    const Config spec = keras_spec("keras.layers", pattern.class_name(), std::move(options));
    reader.record(key, spec);
    return read_layer(spec, reader.problems());
  }

  /// Each direction takes half of the initial states.
  Values run(LayerImpl& direction, size_t half, ForwardContext& context,
             const Arguments& given) const {
    const Values states = given.all("initial_state");
    if (states.size() % 2 != 0)
      reject("its initial_state must have as many tensors for each direction");
    Arguments arguments = {.inputs = given.inputs, .masks = given.masks};
    for (size_t i = 0; i < states.size() / 2; ++i) {
      arguments.tensors.emplace_back("initial_state", states[half * states.size() / 2 + i]);
    }
    if (!states.empty() && mask_rules().states_hide_mask && given.all("mask").empty())
      arguments.masks.clear();
    return direction.invoke(context, std::move(arguments)).values;
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Values ahead = run(*forward_, 0, context, arguments);
    const Values behind = run(*backward_, 1, context, arguments);
    Value aligned = behind[0];
    if (has_flag(*backward_, "return_sequences")) {
      aligned = aligned.op() == graph::Op::Reverse ? aligned.input(0) : reverse(aligned, 1);
    }
    Values outputs = merge(ahead[0], aligned);
    const bool passes_on =
        has_flag(*backward_, "return_sequences") && mask_rules().recurrence_passes_on;
    const Values masks(outputs.size(), passes_on ? arguments.mask() : Value());
    outputs.insert(outputs.end(), ahead.begin() + 1, ahead.end());
    outputs.insert(outputs.end(), behind.begin() + 1, behind.end());
    return {outputs, masks};
  }

  Values merge(Value a, Value b) const {
    if (merge_mode_ == "concat") return {graph::concat({a, b}, -1)};
    if (merge_mode_ == "sum") return {a + b};
    if (merge_mode_ == "mul") return {a * b};
    if (merge_mode_ == "ave") return {(a + b) * 0.5};
    return {a, b};
  }

  Config merge_mode_;
  LayerPtr forward_;
  LayerPtr backward_;
};

}  // namespace

LayerPtr read_bidirectional(OptionReader& reader) {
  return std::make_shared<BidirectionalLayer>(reader);
}

}  // namespace nn

Layer Bidirectional(const BidirectionalOptions& options) {
  return nn::make_layer<nn::BidirectionalLayer>("Bidirectional", options);
}

}  // namespace tahr
