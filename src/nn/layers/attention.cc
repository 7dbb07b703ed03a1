#include <tahr/nn/sequence_layers.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/array_ops.h"
#include "nn/layers/adaptable.h"
#include "nn/options/spec.h"

namespace tahr {
namespace nn {
namespace {

/// A Dense layer from the last `taken` axes to the axes `made`, as Keras's EinsumDense stores it.
class Projection : public LayerImpl {
 public:
  Projection(CommonOptions common, const MultiHeadAttentionOptions& options, int taken, Shape made)
      : LayerImpl("EinsumDense", std::move(common)),
        options_(options),
        taken_(taken),
        made_(std::move(made)) {}

 private:
  void build(const Shape& input) override {
    Shape shape;
    for (int axis = -taken_; axis < 0; ++axis) shape.push_back(known_length(input, axis));
    const int64_t rows = element_count(shape);
    shape.insert(shape.end(), made_.begin(), made_.end());
    Weight kernel = kernel_of(options_, shape);
    draw_as_matrix(kernel, rows);
    kernel_ = &add_weight(std::move(kernel));
    Weight bias = bias_of(options_, 1);
    bias.shape = made_;
    if (options_.use_bias) bias_ = &add_weight(std::move(bias));
  }

  Values forward(ForwardContext& context, const Values& inputs) override {
    const Shape& input = inputs[0].shape();
    Shape shape(input.begin(), input.end() - taken_);
    const int64_t width = element_count(made_);
    shape.push_back(product_of({input.end() - taken_, input.end()}));
    Value y = matmul(reshape(inputs[0], shape), reshape(context.read(*kernel_), {kUnknown, width}));
    if (bias_ != nullptr) y = y + reshape(context.read(*bias_), {width});
    shape.pop_back();
    shape.insert(shape.end(), made_.begin(), made_.end());
    return {reshape(y, shape)};
  }

  MultiHeadAttentionOptions options_;
  int taken_;
  Shape made_;
  const Weight* kernel_ = nullptr;
  const Weight* bias_ = nullptr;
};

Value both(Value a, Value b) { return a && b ? a * b : a ? a : b; }

void expect_query_and_value(const Values& inputs) {
  if (inputs.size() < 2 || inputs.size() > 3) {
    reject("it takes a query, a value and perhaps a key, got {} inputs", inputs.size());
  }
}

/// MultiHeadAttention, and GroupedQueryAttention, in which several heads share keys and values.
class AttentionLayer : public LayerImpl {
 public:
  explicit AttentionLayer(OptionReader& reader, const MultiHeadAttentionOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), options_(options) {
    reader.count(is_grouped() ? "num_query_heads" : "num_heads", options_.num_heads);
    reader.count(is_grouped() ? "head_dim" : "key_dim", options_.key_dim);
    if (is_grouped()) reader.count("num_key_value_heads", groups_);
    if (groups_ > 0 && options_.num_heads % groups_ != 0) {
      reader.refuse("num_key_value_heads", "it must divide num_query_heads");
    }
    const auto optional_count = [&](std::string_view key, std::optional<int64_t>& value) {
      reader.integer(key, value);
      if (value && (*value < 1 || *value > kLargestCount))
        reader.refuse(key, "it must be a positive length, or null");
    };
    if (!is_grouped()) optional_count("value_dim", options_.value_dim);
    optional_count("sliding_window", options_.sliding_window);
    reader.number("dropout", options_.dropout, kProperFraction);
    reader.integer("seed", options_.seed);
    reader.flag("use_gate", options_.use_gate);
    if (!is_grouped()) {
      read_optional_integers(reader, "output_shape", options_.output_shape);
      read_optional_integers(reader, "attention_axes", options_.attention_axes);
    }
    if (std::ranges::any_of(options_.output_shape, [](int64_t length) { return length < 1; })) {
      reader.refuse("output_shape", "lengths must be positive");
    }
    read_kernel_and_bias(reader, options_);
    reader.ignore("flash_attention");
    // Releases of Keras from before these options must be able to open our files.
    if (!options_.sliding_window) reader.omit("sliding_window");
    if (!options_.use_gate) reader.omit("use_gate");
  }

  std::vector<Part> parts() const override {
    std::vector<Part> all = {{"query_dense", "query", query_},
                             {"key_dense", "key", key_},
                             {"_gate_dense", "gate", gate_},
                             {"value_dense", "value", value_},
                             {"output_dense", "attention_output", output_}};
    std::erase_if(all, [](const Part& part) { return !part.layer; });
    for (Part& part : all) {
      if (is_grouped() && !part.path.starts_with('_')) part.path.insert(0, "_");
    }
    return all;
  }

  bool takes_list() const override { return true; }

  bool takes_keyword(std::string_view keyword) const override {
    return keyword == "query_mask" || keyword == "value_mask" || keyword == "key_mask" ||
           keyword == "attention_mask" || keyword == "use_causal_mask" ||
           keyword == "return_attention_scores";
  }

 private:
  bool is_grouped() const { return class_name() == "GroupedQueryAttention"; }

  /// Keys or values, with a head for each of the query's.
  Value with_every_head(Value x) const {
    if (!is_grouped() || groups_ == options_.num_heads) return x;
    expect_rank(x.shape(), 4, "(batch, steps, features)");
    Shape shape = x.shape();
    shape.insert(shape.begin() + 3, options_.num_heads / groups_);
    return reshape(broadcast(expand_dims(x, 3), shape),
                   {kBatch, shape[1], options_.num_heads, shape[4]});
  }

  void build(const Shape& query) override {
    const auto projection = [&](const char* part, int taken, Shape made) {
      // This layer's own penalty on its output takes the place of the last projection's.
      const CommonOptions common = {
          fmt::format("{}/{}", name().empty() ? snake_case(class_name()) : name(), part),
          trainable(), taken == 1 ? options().at("activity_regularizer") : Config()};
      return std::make_shared<Projection>(common, options_, taken, std::move(made));
    };
    const Shape values = {options_.num_heads, options_.value_dim.value_or(options_.key_dim)};
    query_ = projection("query", 1, {options_.num_heads, options_.key_dim});
    const int64_t groups = is_grouped() ? groups_ : options_.num_heads;
    key_ = projection("key", 1, {groups, options_.key_dim});
    value_ = projection("value", 1, {groups, values[1]});
    if (options_.use_gate) gate_ = projection("gate", 1, values);
    output_ = projection(
        "attention_output", 2,
        options_.output_shape.empty() ? Shape{known_length(query, -1)} : options_.output_shape);
  }

  graph::Axes attended_axes(const Shape& query) const {
    graph::Axes axes(query.size() - 2);
    std::iota(axes.begin(), axes.end(), 1);
    if (options_.attention_axes.empty()) return axes;
    const graph::Axes given = row_axes(query, options_.attention_axes);
    if (given.back() > axes.back()) reject("its attention_axes cannot include the last axis");
    return given;
  }

  Value input_mask(const Arguments& arguments, size_t input, std::string_view keyword) const {
    const Value given = arguments.find(keyword);
    // The Keras releases that strip their inputs' masks take the query's mask only from the query
    // itself.
    const bool counts =
        given && (input > 0 || is_grouped() || !mask_rules().attention_strips_inputs);
    return counts ? truth(given) : arguments.mask(input);
  }

  /// [batch or 1, ..., queries, keys]; empty if all may attend to all.
  Value allowed_pairs(const Arguments& arguments) const {
    Value allowed;
    if (const Value mask = input_mask(arguments, 0, "query_mask"))
      allowed = expand_dims(mask, mask.rank());
    for (const Value mask :
         {input_mask(arguments, 1, "value_mask"), input_mask(arguments, 2, "key_mask")}) {
      if (mask) allowed = both(allowed, expand_dims(mask, mask.rank() - 1));
    }
    const bool causal = arguments.flag("use_causal_mask");
    if (causal || options_.sliding_window) {
      const auto reach = static_cast<double>(options_.sliding_window.value_or(graph::kFarEnd) - 1);
      allowed =
          both(allowed, band(arguments.inputs[0], arguments.inputs[1], causal ? 0 : -reach, reach));
    }
    const Value given = arguments.find("attention_mask");
    return given ? both(allowed, truth(given)) : allowed;
  }

  /// The softmax of `scores` over their last `count` axes.
  Value weigh(Value scores, int count, const Arguments& arguments) const {
    graph::Axes keys(count);
    std::iota(keys.begin(), keys.end(), scores.rank() - count);
    Value allowed = allowed_pairs(arguments);
    if (!allowed) return softmax_over(scores, keys);
    while (allowed.rank() < scores.rank()) {
      allowed =
          expand_dims(allowed, std::max(allowed.rank() - 2 * count, allowed.batched() ? 1 : 0));
    }
    // For a query that may see nothing, Keras's fused attention gives equal shares.
    const bool fused = options_.dropout == 0 && !arguments.flag("return_attention_scores") &&
                       arguments.inputs[0].rank() == 3;
    return masked_softmax(scores, allowed, keys, !fused && mask_rules().softmax_zeroes);
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Values& inputs = arguments.inputs;
    expect_query_and_value(inputs);
    const int rank = inputs[0].rank();
    for (const Value input : inputs)
      expect_rank(input.shape(), std::max(rank, 3), "(batch, steps, ..., features)");
    const Value query = query_->call(context, {inputs[0]})[0] * (1 / std::sqrt(options_.key_dim));
    const Value key = with_every_head(key_->call(context, {inputs.back()})[0]);
    const Value value = with_every_head(value_->call(context, {inputs[1]})[0]);

    // The query's axes are labelled by their numbers, and so are the key's that are not attended.
    const graph::Axes attended = attended_axes(inputs[0].shape());
    std::vector<int> of_query(rank + 1);
    std::iota(of_query.begin(), of_query.end(), 0);
    std::vector<int> of_key = of_query;
    std::vector<int> of_scores;
    std::ranges::set_difference(of_query, attended, std::back_inserter(of_scores));
    of_scores.pop_back();
    of_scores.insert(of_scores.end(), attended.begin(), attended.end());
    for (const int axis : attended) of_scores.push_back(of_key[axis] = -axis);

    const Value scores = contract({{query, of_query}, {key, of_key}}, of_scores);
    const Value shares = weigh(scores, static_cast<int>(attended.size()), arguments);
    const Value kept = context.drop_out(shares, options_.dropout, shares.shape(), options_.seed);
    Value mixed = contract({{kept, of_scores}, {value, of_key}}, of_query);
    if (gate_) mixed = mixed * sigmoid(gate_->call(context, {inputs[0]})[0]);

    Results results = {output_->call(context, {mixed}), {arguments.mask()}};
    if (arguments.flag("return_attention_scores")) results.values.push_back(shares);
    return results;
  }

  MultiHeadAttentionOptions options_;
  int64_t groups_ = 0;
  LayerPtr query_;
  LayerPtr key_;
  LayerPtr value_;
  LayerPtr gate_;
  LayerPtr output_;
};

/// Attention and AdditiveAttention, which have one head and no projections.
class PlainAttentionLayer : public LayerImpl {
 public:
  template <typename Options>
  PlainAttentionLayer(OptionReader& reader, const Options& options)
      : LayerImpl(reader, CommonOptions::of(options)),
        use_scale_(options.use_scale),
        dropout_(options.dropout),
        seed_(options.seed) {
    reader.flag("use_scale", use_scale_);
    if constexpr (requires { options.score_mode; }) {
      mode_ = options.score_mode;
      reader.choice("score_mode", mode_, {"dot", "concat"});
    }
    reader.number("dropout", dropout_, kProperFraction);
    reader.integer("seed", seed_);
  }

  bool takes_list() const override { return true; }

  bool takes_keyword(std::string_view keyword) const override {
    return keyword == "mask" || keyword == "use_causal_mask" ||
           keyword == "return_attention_scores";
  }

 private:
  void build(const Shape& query) override {
    if (use_scale_) {
      scale_ = &add_weight(mode_ == "additive"
                               ? Weight{"scale", {known_length(query, -1)}, "glorot_uniform"}
                               : Weight{"scale", {}, "ones"});
    }
    if (mode_ == "concat") score_weight_ = &add_weight({"concat_score_weight", {}, "ones"});
  }

  /// [batch, queries, keys]
  Value scores(ForwardContext& context, Value query, Value key) const {
    const auto scaled = [&](Value x) { return scale_ != nullptr ? x * context.read(*scale_) : x; };
    if (mode_ == "dot") return scaled(einsum("bqf,bkf->bqk", {query, key}));
    const Value pairs = expand_dims(query, 2) + expand_dims(key, 1);
    if (mode_ == "additive") return sum(scaled(tanh(pairs)), {3});
    return sum(tanh(scaled(pairs)), {3}) * context.read(*score_weight_);
  }

  Results respond(ForwardContext& context, const Arguments& arguments) override {
    const Values& inputs = arguments.inputs;
    expect_query_and_value(inputs);
    for (const Value input : inputs) expect_rank(input.shape(), 3, "(batch, steps, features)");
    if (const size_t told = arguments.all("mask").size(); told > 0 && told != inputs.size()) {
      reject("it needs a mask for each of its {} inputs, got {}", inputs.size(), told);
    }
    Value allowed = arguments.mask(1) ? expand_dims(arguments.mask(1), 1) : Value();
    if (arguments.flag("use_causal_mask")) {
      allowed = both(allowed, band(inputs[0], inputs[1], 0, static_cast<double>(graph::kFarEnd)));
    }
    Value shares = scores(context, inputs[0], inputs.back());
    shares = allowed ? masked_softmax(shares, allowed, {2}, mask_rules().softmax_zeroes)
                     : softmax_over(shares, {2});
    shares = context.drop_out(shares, dropout_, shares.shape(), seed_);
    Value mixed = einsum("bqk,bkf->bqf", {shares, inputs[1]});
    if (const Value mask = arguments.mask()) mixed = select(mask_for(mask, mixed), mixed, 0);

    Results results = {{mixed}, {arguments.mask()}};
    if (arguments.flag("return_attention_scores")) results.values.push_back(shares);
    return results;
  }

  bool use_scale_;
  std::string mode_ = "additive";
  double dropout_;
  std::optional<int64_t> seed_;
  const Weight* scale_ = nullptr;
  const Weight* score_weight_ = nullptr;
};

}  // namespace

LayerPtr read_attention(OptionReader& reader) {
  if (reader.spec().name == "Attention")
    return std::make_shared<PlainAttentionLayer>(reader, AttentionOptions());
  return std::make_shared<PlainAttentionLayer>(reader, AdditiveAttentionOptions());
}

LayerPtr read_multi_head_attention(OptionReader& reader) {
  return std::make_shared<AttentionLayer>(reader);
}

}  // namespace nn

Layer Attention(const AttentionOptions& options) {
  return nn::make_layer<nn::PlainAttentionLayer>("Attention", options);
}

Layer AdditiveAttention(const AdditiveAttentionOptions& options) {
  return nn::make_layer<nn::PlainAttentionLayer>("AdditiveAttention", options);
}

Layer MultiHeadAttention(const MultiHeadAttentionOptions& options) {
  return nn::make_layer<nn::AttentionLayer>("MultiHeadAttention", options);
}

}  // namespace tahr
