#include <algorithm>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/keras2/old_hard_sigmoid.h"
#include "formats/upgrade/parts.h"
#include "nn/layer_impl.h"
#include "nn/weights/initializers.h"

namespace tahr::formats {
namespace {

Config layer_config(std::string_view type, Config::Map options) {
  return nn::keras_spec("keras.layers", type, std::move(options));
}

/// Whether the layer is, or holds, a BatchNormalization that takes statistics in training.
bool takes_statistics(const Config& layer) {
  const Config& options = entry(layer, "config");
  if (entry(options, "trainable") == false) return false;
  const Config& layers = entry(options, "layers");
  return class_of(layer) == "BatchNormalization" ||
         (layers.is_list() && std::ranges::any_of(layers.as_list(), takes_statistics));
}

/// One layer, which each method brings a step nearer to today's.
class OldLayer {
 public:
  OldLayer(const Config& layer, Upgrade& upgrade)
      : layer_(layer),
        name_(listed_name(layer)),
        type_(class_of(layer)),
        options_(layer.at("config").as_map()),
        upgrade_(upgrade) {}

  Config::List upgraded() {
    restore_old_hard_sigmoid(layer_, options_);
    if (type_ == "RNN") take_cell();
    to_flags(options_,
             {"center", "go_backwards", "mask_zero", "normalize", "reset_after", "return_sequences",
              "return_state", "stateful", "trainable", "unit_forget_bias", "use_bias"});
    if (type_.find("Normalization") != std::string::npos) to_flags(options_, {"scale"});
    if (upgrade_.version.is_keras2()) {
      rename_class();
      rename_options();
      drop_idle_options();
      upgrade_initializers();
      if (is_recurrent()) keep_recurrent_meanings();
      if (type_ == "Resizing" && upgrade_.may_take_integer_images) resize_as_floats();
      if (upgrade_.version.is_standalone()) keep_standalone_meanings();
    }
    if (!is_recurrent()) split_off_activation();
    upgrade_wrapped();
    layer_["class_name"] = type_;
    layer_["config"] = std::move(options_);
    followers_.insert(followers_.begin(), std::move(layer_));
    return std::move(followers_);
  }

 private:
  const Config& option(std::string_view key) const { return entry(options_, key); }
  bool is_recurrent() const { return is_one_of(type_, {"GRU", "LSTM", "SimpleRNN"}); }
  void remark(const std::string& text) { upgrade_.remarks[text].push_back(name_); }

  /// RNN(LSTMCell(...)) is LSTM(...).
  void take_cell() {
    const Config cell = option("cell");
    const std::string& type = class_of(cell);
    const bool is_custom = cell.is_map() && nn::Spec::parse(cell).custom;
    if (is_custom || !is_one_of(type, {"GRUCell", "LSTMCell", "SimpleRNNCell"})) return;
    type_ = type.substr(0, type.find("Cell"));
    Config merged = cell.at("config").as_map();
    for (const char* key : {"name", "trainable", "return_sequences", "return_state", "go_backwards",
                            "stateful", "time_major", "zero_output_for_mask", "num_constants"}) {
      if (!option(key).is_null()) merged[key] = option(key);
    }
    options_ = std::move(merged);
  }

  void rename_class() {
    if (type_ == "SyncBatchNormalization") options_["synchronized"] = true;
    if (is_one_of(type_,
                  {"BatchNormalizationV1", "BatchNormalizationV2", "SyncBatchNormalization"})) {
      type_ = "BatchNormalization";
    } else if (type_ == "CuDNNLSTM" || type_ == "CuDNNGRU") {
      type_ = type_.substr(std::string_view("CuDNN").size());
      options_["recurrent_activation"] = "sigmoid";
      if (type_ == "GRU") options_["reset_after"] = true;
    } else if (type_ == "ThresholdedReLU") {
      type_ = "ReLU";
      rename_entry(options_, "theta", "threshold");
    } else if (type_ == "Merge" && option("layers").is_null() && option("mode").is_string()) {
      rename_merge();
    }
  }

  void rename_merge() {
    const std::string mode = option("mode").as_string();
    Config options = Config::Map{{"name", name_}};
    if (mode == "concat") options["axis"] = option("concat_axis");
    if (mode == "dot") options["axes"] = option("dot_axes");
    for (const auto& [old, type] : {std::pair{"sum", "Add"},
                                    {"mul", "Multiply"},
                                    {"ave", "Average"},
                                    {"max", "Maximum"},
                                    {"concat", "Concatenate"},
                                    {"dot", "Dot"}}) {
      if (mode != old) continue;
      type_ = type;
      options_ = options;
    }
  }

  void rename_options() {
    if (!name_.empty()) options_["name"] = name_;
    if (type_ == "InputLayer") {
      rename_entry(options_, "batch_input_shape", "batch_shape");
      options_.erase("trainable");
    } else if (option("trainable").is_null()) {
      options_["trainable"] = true;  // This option tells the layer Add from the op Add.
    }
    if (type_ == "LeakyReLU") rename_entry(options_, "alpha", "negative_slope");
    const Config& axis = option("axis");
    if (type_ == "BatchNormalization" && axis.is_list() && axis.as_list().size() == 1) {
      options_["axis"] = Config(axis.as_list()[0]);
    }
    if (option("activation") == "softmax_v2") options_["activation"] = "softmax";
    if (option("activation") == "log_softmax_v2") options_["activation"] = "log_softmax";
  }

  /// Drops the options that Keras 3 removed and that never changed the maths. The layer refuses any
  /// other.
  void drop_idle_options() {
    for (const char* key :
         {"batch_input_shape", "input_length", "implementation", "rank", "fused", "autocast",
          "dynamic", "query_shape", "key_shape", "value_shape", "rng_type"}) {
      options_.erase(key);
    }
    if (option("num_constants") == 0) options_.erase("num_constants");
    const bool is_depthwise = type_.starts_with("Depthwise") || type_.starts_with("Separable");
    if (is_depthwise) {
      for (const char* key : {"kernel_initializer", "kernel_regularizer", "kernel_constraint"}) {
        options_.erase(key);
      }
    }
    if ((is_depthwise || type_.ends_with("Transpose")) && option("groups") == 1) {
      options_.erase("groups");
    }
    // `dtype` used to be the type of the input, and only later became that of the arithmetic.
    const Config& dtype = option("dtype");
    const bool is_of_input =
        upgrade_.version.is_before(2, 3) ||
        (dtype.is_string() && !dtype.as_string().ends_with("float16") && dtype != "float64");
    if (type_ != "InputLayer" && is_of_input) options_.erase("dtype");
  }

  void upgrade_initializers() {
    Config::Map kept;
    for (auto [key, value] : options_.as_map()) {
      if (key.ends_with("_initializer")) {
        if (entry(value, "config").is_map()) value["config"].erase("dtype");
        if (value.is_map()) value.erase("module");
        nn::Problems unknown;
        unknown.attempt({}, [&given = value] { nn::resolve_initializer(given); });
        if (!unknown.empty()) {
          remark("an initializer that is not supported gives way to the default one");
          continue;
        }
      }
      kept.emplace_back(key, std::move(value));
    }
    options_ = std::move(kept);
  }

  void keep_recurrent_meanings() {
    if (type_ != "SimpleRNN" && option("recurrent_activation").is_null()) {
      const bool is_hard = upgrade_.version.is_before(2, 3);
      options_["recurrent_activation"] = is_hard ? "hard_sigmoid" : "sigmoid";
    }
    for (const char* key : {"activation", "recurrent_activation"}) {
      if (option(key) != "hard_sigmoid") continue;
      options_[key] = kOldHardSigmoid;
      remark(fmt::format("{} hard_sigmoid is clip(0.2 x + 0.5, 0, 1)", key));
    }
    if (type_ != "GRU") return;
    if (option("reset_after").is_null()) options_["reset_after"] = false;
    if (option("reset_after") == false) remark("reset_after is false");
  }

  /// Keras 3 rounds the integers that it resizes. A Rescaling makes floats of them first.
  void resize_as_floats() {
    if (option("interpolation") == "nearest") return;
    remark("integers are resized without rounding");
    followers_.push_back(layer_config(type_, options_.as_map()));
    type_ = "Rescaling";
    options_ = Config::Map{{"name", name_}, {"trainable", option("trainable")}, {"scale", 1.0}};
  }

  void keep_standalone_meanings() {
    if (!option("activity_regularizer").is_null()) {
      remark("an activity penalty is now divided by the batch size");
    }
    if (type_ != "UpSampling2D" || option("interpolation") != "bilinear") return;
    // The old upsampling did not sample at pixel centres: every other pixel was copied, and the
    // rest were means of two.
    if (option("size") != Config::List{2, 2}) {
      upgrade_.problems.add({}, nn::describe_layer(type_, name_) +
                                    ": size: this Keras's bilinear interpolation is supported only "
                                    "for a size of 2");
    }
    options_["interpolation"] = "nearest";
    followers_.push_back(
        layer_config("AveragePooling2D", {{"pool_size", 2},
                                          {"strides", 1},
                                          {"padding", "same"},
                                          {"data_format", option("data_format")}}));
  }

  /// An activation that has no name today becomes layers of its own.
  void split_off_activation() {
    const Config activation = option("activation");
    if (upgrade_.version.is_keras2() && activation == "hard_sigmoid") {
      remark("activation hard_sigmoid is clip(0.2 x + 0.5, 0, 1)");
      followers_ = {layer_config("Rescaling", {{"scale", 0.2}, {"offset", 0.5}}),
                    layer_config("ReLU", {{"max_value", 1.0}})};
    } else if (is_one_of(class_of(activation), {"Activation", "ELU", "LeakyReLU", "ReLU", "Softmax",
                                                "ThresholdedReLU"})) {
      followers_ = upgrade_layer(activation, upgrade_);
      followers_[0].erase("shared_object_id");
    } else if (activation == "LeakyReLU" || activation == "ELU") {
      followers_.push_back(layer_config(activation.as_string(), {}));
    } else {
      return;
    }
    options_["activation"] = "linear";
  }

  void upgrade_wrapped() {
    if (type_ != "Bidirectional" && type_ != "TimeDistributed") return;
    for (const char* key : {"layer", "backward_layer"}) {
      if (option(key).is_null()) continue;
      const Config::List wrapped = upgrade_layer(option(key), upgrade_);
      options_[key] = wrapped[0];
      for (size_t i = 1; i < wrapped.size(); ++i) {
        followers_.push_back(layer_config("TimeDistributed", {{"layer", wrapped[i]}}));
      }
    }
    if (upgrade_.version.is_keras2() && option("trainable") == true &&
        takes_statistics(option("layer"))) {
      remark("a BatchNormalization in TimeDistributed now trains on each step's own statistics");
    }
  }

  Config layer_;
  std::string name_;
  std::string type_;
  Config options_;
  Config::List followers_;
  Upgrade& upgrade_;
};

}  // namespace

Config::List upgrade_layer(const Config& layer, Upgrade& upgrade) {
  Config::List one(1, layer);
  if (is_one_of(class_of(layer), {"Functional", "Model", "Sequential"})) {
    one[0] = upgrade_network(layer, upgrade);
  } else if (is_tensorflow_op(layer)) {
    one[0] = upgrade_tensorflow_op(layer, upgrade);
  } else if (entry(layer, "config").is_map()) {
    return OldLayer(layer, upgrade).upgraded();
  }
  return one;
}

}  // namespace tahr::formats
