#include <algorithm>
#include <array>
#include <charconv>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/upgrade/parts.h"
#include "nn/layer_impl.h"
#include "nn/ops/constant.h"

// tf.keras records a TensorFlow function that is applied to a layer's output as a layer. From
// TensorFlow 2.4 that is a TFOpLambda, which names the function; before, a TensorFlowOpLayer, which
// holds a node of TensorFlow's graph. Neither holds code.

namespace tahr::formats {
namespace {

struct Option {
  std::string_view tensorflow;
  std::string_view keras;
};

struct OpRow {
  std::string_view functions;  // Each between spaces: the functions' names, and the nodes'.
  std::string_view type;
  std::array<std::string_view, 2> operands;  // The keywords of the operands after the first.
  std::array<Option, 2> options;
  std::string_view module = "numpy";
};

constexpr std::array<Option, 2> kAxis = {{{"axis", "axis"}}};
constexpr std::array<Option, 2> kReduction = {{{"axis", "axis"}, {"keepdims", "keepdims"}}};

constexpr auto kOps = std::to_array<OpRow>({
    {" add Add AddV2 ", "Add", {"y"}},
    {" bias_add BiasAdd ", "Add", {"bias"}},
    {" subtract Sub ", "Subtract", {"y"}},
    {" multiply Mul ", "Multiply", {"y"}},
    {" truediv divide realdiv RealDiv ", "TrueDivide", {"y"}},
    {" floordiv floor_div FloorDiv ", "FloorDivide", {"y"}},
    {" floormod mod FloorMod ", "Mod", {"y"}},
    {" pow Pow ", "Power", {"y"}},
    {" maximum Maximum ", "Maximum", {"y"}},
    {" minimum Minimum ", "Minimum", {"y"}},
    {" greater Greater ", "Greater", {"y"}},
    {" greater_equal GreaterEqual ", "GreaterEqual", {"y"}},
    {" less Less ", "Less", {"y"}},
    {" less_equal LessEqual ", "LessEqual", {"y"}},
    {" equal Equal ", "Equal", {"y"}},
    {" not_equal NotEqual ", "NotEqual", {"y"}},
    {" eq ", "Equal", {"other"}},
    {" ne ", "NotEqual", {"other"}},
    {" logical_and LogicalAnd ", "LogicalAnd", {"y"}},
    {" logical_or LogicalOr ", "LogicalOr", {"y"}},
    {" logical_not LogicalNot ", "LogicalNot"},
    {" where SelectV2 ", "Where", {"x", "y"}},
    {" matmul MatMul BatchMatMul BatchMatMulV2 ", "Matmul", {"b"}},
    {" negative Neg ", "Negative"},
    {" abs Abs ", "Absolute"},
    {" exp Exp ", "Exp"},
    {" log Log ", "Log"},
    {" sqrt Sqrt ", "Sqrt"},
    {" square Square ", "Square"},
    {" tanh Tanh ", "Tanh"},
    {" sin Sin ", "Sin"},
    {" cos Cos ", "Cos"},
    {" rsqrt Rsqrt ", "Rsqrt", {}, {}, "math"},
    {" log1p Log1p ", "Log1p"},
    {" sign Sign ", "Sign"},
    {" zeros_like ", "ZerosLike"},
    {" ones_like ", "OnesLike"},
    {" stop_gradient StopGradient ", "StopGradient", {}, {}, "core"},
    {" clip_by_value ", "Clip", {}, {{{"clip_value_min", "x_min"}, {"clip_value_max", "x_max"}}}},
    {" reduce_mean Mean ", "Mean", {}, kReduction},
    {" reduce_sum Sum ", "Sum", {}, kReduction},
    {" reduce_max Max ", "Max", {}, kReduction},
    {" reduce_min Min ", "Min", {}, kReduction},
    {" reduce_prod Prod ", "Prod", {}, kReduction},
    {" reduce_std ", "Std", {}, kReduction},
    {" reduce_variance ", "Var", {}, kReduction},
    {" norm ", "Norm", {}, kReduction, "linalg"},
    {" l2_normalize ", "Normalize", {}, kAxis, "nn"},
    {" argmax ", "Argmax", {}, kAxis},
    {" split ", "Split", {}, {{{"num_or_size_splits", "indices_or_sections"}, {"axis", "axis"}}}},
    {" unstack ", "Unstack", {}, {{{"num", "num"}, {"axis", "axis"}}}, "core"},
    {" pad ", "Pad", {}, {{{"paddings", "pad_width"}}}},
    {" tile ", "Tile", {}, {{{"multiples", "repeats"}}}},
    {" repeat ", "Repeat", {}, {{{"repeats", "repeats"}, {"axis", "axis"}}}},
    {" reverse ", "Flip", {}, kAxis},
    {" reshape Reshape ", "Reshape", {}, {{{"shape", "newshape"}}}},
    {" transpose Transpose ", "Transpose", {}, {{{"perm", "axes"}}}},
    {" expand_dims ExpandDims ", "ExpandDims", {}, kAxis},
    {" squeeze Squeeze ", "Squeeze", {}, kAxis},
    {" concat ConcatV2 ", "Concatenate", {}, kAxis},
    {" stack Pack ", "Stack", {}, kAxis},
    {" gather GatherV2 ", "Take", {"indices"}, kAxis},
    {" getitem StridedSlice ", "GetItem", {"slice_spec"}},
    {" cast Cast ", "Cast", {}, {{{"dtype", "dtype"}}}, "core"},
    {" one_hot ", "OneHot", {}, {{{"depth", "num_classes"}}}, "nn"},
    {" relu Relu ", "Relu", {}, {}, "nn"},
    {" relu6 Relu6 ", "Relu6", {}, {}, "nn"},
    {" leaky_relu LeakyRelu ", "LeakyRelu", {}, {{{"alpha", "negative_slope"}}}, "nn"},
    {" elu Elu ", "Elu", {}, {}, "nn"},
    {" selu Selu ", "Selu", {}, {}, "nn"},
    {" gelu ", "Gelu", {}, {{{"approximate", "approximate"}}}, "nn"},
    {" silu swish ", "Silu", {}, {}, "nn"},
    {" sigmoid Sigmoid ", "Sigmoid", {}, {}, "nn"},
    {" softplus Softplus ", "Softplus", {}, {}, "nn"},
    {" softmax Softmax ", "Softmax", {}, kAxis, "nn"},
    {" log_softmax LogSoftmax ", "LogSoftmax", {}, kAxis, "nn"},
    {" identity convert_to_tensor Identity ", "Identity", {}, {}, {}},
});

const OpRow& find_op(const std::string& function) {
  const std::string word = " " + function.substr(function.rfind('.') + 1) + " ";
  for (const OpRow& row : kOps) {
    if (row.functions.find(word) != std::string_view::npos) return row;
  }
  reject("the TensorFlow function {} is not supported", to_string(Config(function)));
}

struct OpCall {
  Config first;
  Config keywords;
};

/// JSON holds a protocol buffer's 64-bit integers as text.
Config attribute_value(const Config& attribute) {
  if (!attribute.is_map() || attribute.as_map().size() != 1) return {};
  const auto& [kind, value] = attribute.as_map()[0];
  if (kind == "list") return attribute_value(value);
  const auto as_integer = [](const Config& text) {
    if (!text.is_string()) return text;
    int64_t number = 0;
    std::from_chars(text.as_string().data(), text.as_string().data() + text.as_string().size(),
                    number);
    return Config(number);
  };
  if (kind == "i") return value.is_list() ? change_items(value, as_integer) : as_integer(value);
  for (const auto& [code, name] : {std::pair{"DT_FLOAT", "float32"},
                                   {"DT_INT32", "int32"},
                                   {"DT_INT64", "int64"},
                                   {"DT_BOOL", "bool"}}) {
    if (value == code) return name;
  }
  return value;
}

Config strided_slice(const Config::List& inputs, const Config& attributes) {
  constexpr size_t kMostItems = 32;
  if (inputs.size() != 4) reject("expected 4 inputs, got {}", inputs.size());
  const size_t count = inputs[1].as_list().size();
  if (count > kMostItems || inputs[2].as_list().size() != count ||
      inputs[3].as_list().size() != count) {
    reject("its beginnings, ends and strides do not match");
  }
  Config::List items;
  for (size_t i = 0; i < count; ++i) {
    const auto masked = [&](const char* key) {
      const Config mask = attribute_value(entry(attributes, key));
      return !mask.is_null() && (mask.as_int() >> i & 1) != 0;
    };
    if (masked("ellipsis_mask")) {
      items.emplace_back(Config::Map{{"class_name", "__ellipsis__"}});
    } else if (masked("new_axis_mask")) {
      items.emplace_back();
    } else if (masked("shrink_axis_mask")) {
      items.push_back(inputs[1].as_list()[i]);
    } else {
      items.emplace_back(
          Config::Map{{"start", masked("begin_mask") ? Config() : inputs[1].as_list()[i]},
                      {"stop", masked("end_mask") ? Config() : inputs[2].as_list()[i]},
                      {"step", inputs[3].as_list()[i]}});
    }
  }
  return items;
}

/// A node's call, as the function of the same meaning would have been called.
OpCall call_of_node(const OpRow& row, const Config& options, const Config& tensors) {
  Config::List inputs = tensors.is_list() ? tensors.as_list() : Config::List(1, tensors);
  const Config& constants = entry(options, "constants");
  for (size_t place = 0; place <= inputs.size() && inputs.size() < nn::kMostCalls; ++place) {
    const Config& constant = entry(constants, std::to_string(place));
    if (!constant.is_null()) inputs.insert(inputs.begin() + static_cast<int64_t>(place), constant);
  }
  if (inputs.empty()) reject("it has no input");
  const Config& attributes = entry(options.at("node_def"), "attr");
  OpCall call{inputs[0], Config::Map()};
  for (const auto& [attribute, keyword] : {std::pair{"keep_dims", "keepdims"},
                                           {"axis", "axis"},
                                           {"squeeze_dims", "axis"},
                                           {"DstT", "dtype"},
                                           {"alpha", "alpha"},
                                           {"transpose_a", "transpose_a"},
                                           {"transpose_b", "transpose_b"},
                                           {"adj_x", "adjoint_a"},
                                           {"adj_y", "adjoint_b"},
                                           {"batch_dims", "batch_dims"},
                                           {"data_format", "data_format"}}) {
    const Config value = attribute_value(entry(attributes, attribute));
    if (!value.is_null()) call.keywords[keyword] = value;
  }
  if (row.type == "GetItem") {
    call.keywords["slice_spec"] = strided_slice(inputs, attributes);
  } else if (row.type == "Concatenate") {
    call.keywords["axis"] = inputs.back();
    call.first = Config::List(inputs.begin(), inputs.end() - 1);
  } else if (row.type == "Stack") {
    call.first = inputs;
  } else {
    size_t next = 1;
    for (const std::string_view key :
         {row.operands[0], row.operands[1], row.options[0].tensorflow}) {
      if (!key.empty() && next < inputs.size()) call.keywords[key] = inputs[next++];
    }
  }
  return call;
}

Config wrapped(const char* type, Config inside) {
  return Config::Map{{"class_name", type}, {"config", std::move(inside)}};
}

Config todays_index(const Config& index) {
  if (index.is_list()) return change_items(index, todays_index);
  if (class_of(index) == "__ellipsis__") return wrapped("__ellipsis__", Config::Map());
  return index.is_map() && class_of(index).empty() ? wrapped("__slice__", index) : index;
}

Config todays_operand(const OpRow& row, const Config& operand, bool is_first) {
  if (row.type == "Concatenate" || row.type == "Stack") {
    return operand.is_list() ? operand : Config(Config::List(1, operand));
  }
  if (row.type == "GetItem" && !is_first) return todays_index(operand);
  if (!operand.is_list()) return operand;
  const char* dtype = nn::fits_int32(operand) ? "int32" : "float32";
  return wrapped("__numpy__", Config::Map{{"value", operand}, {"dtype", dtype}});
}

/// Fills in TensorFlow's defaults where they differ from Keras's.
void fill_defaults(const OpRow& row, Config& options) {
  if ((row.type == "Take" || row.type == "Stack") && options.find("axis") == nullptr) {
    options["axis"] = 0;
  }
  if (row.type == "Gelu" && options.find("approximate") == nullptr) options["approximate"] = false;
  if (row.type == "Normalize") {
    // No axis means all axes, so axis 0 is set, to be refused.
    if (options.find("axis") == nullptr) options["axis"] = 0;
    options["epsilon"] = 1e-6;
  }
}

/// TensorFlow lists the lengths of the parts, and Keras the places between them.
Config cuts_between(const Config::List& lengths) {
  Config::List cuts;
  int64_t place = 0;
  for (size_t i = 0; i + 1 < lengths.size(); ++i) {
    const int64_t length = lengths[i].as_int();
    if (length < 1 || length > nn::kLargestCount)
      reject("a part of length {} is not supported", length);
    cuts.emplace_back(place += length);
  }
  return cuts;
}

/// The einsum subscripts for a matrix product that transposes a factor; else empty. Removes the
/// transpose flags from `keywords`.
std::string transposing_subscripts(Config& keywords) {
  const auto is_transposed = [&](const std::string& side) {
    const bool is_adjoint = take_entry(keywords, "adjoint_" + side) == true;
    return take_entry(keywords, "transpose_" + side) == true || is_adjoint;
  };
  const bool left = is_transposed("a");
  const bool right = is_transposed("b");
  if (!left && !right) return {};
  return fmt::format("...{},...{}->...ik", left ? "ji" : "ij", right ? "kj" : "jk");
}

/// Moves the op's options from the call to `options`.
Config todays_call(const OpRow& row, OpCall call, Config& options) {
  Config::List operands(1, todays_operand(row, call.first, true));
  for (const std::string_view key : row.operands) {
    if (key.empty()) break;
    if (call.keywords.find(key) == nullptr) reject("the argument '{}' is missing", key);
    operands.push_back(todays_operand(row, take_entry(call.keywords, key), false));
  }
  for (const auto& [key, option] : row.options) {
    const Config value = take_entry(call.keywords, key);
    if (!value.is_null()) options[option] = value;
  }
  fill_defaults(row, options);
  if (const Config& parts = entry(options, "indices_or_sections"); parts.is_list()) {
    options["indices_or_sections"] = cuts_between(parts.as_list());
  }
  for (const auto& [key, value] : call.keywords.as_map()) {
    // A graph node holds the layout's name in Base64.
    const bool is_channels_last = value == "NHWC" || value == "N...C" || value == "TkhXQw==";
    const bool is_default = value.is_null() || value == false || value == 0 ||
                            value == "CONSTANT" || value == "euclidean";
    if (key == "name" || is_default || is_channels_last) continue;
    reject("{}: {} is not supported", to_string(Config(key)), to_string(value));
  }
  return Config::Map{{"args", std::move(operands)}, {"kwargs", Config::Map()}};
}

Config translate(const Config& layer) {
  const Config& old = layer.at("config");
  const bool is_node = class_of(layer) == "TensorFlowOpLayer";
  const OpRow& row =
      find_op((is_node ? old.at("node_def").at("op") : old.at("function")).as_string());
  const Config::List& calls = layer.at("inbound_nodes").as_list();
  if (calls.size() != 1) reject("expected one call, got {}", calls.size());
  const Config& first = calls[0].at("args").as_list()[0];
  Config options = Config::Map{{"name", listed_name(layer)}};
  OpCall old_call = is_node ? call_of_node(row, old, first) : OpCall{first, calls[0].at("kwargs")};
  const std::string subscripts =
      row.type == "Matmul" ? transposing_subscripts(old_call.keywords) : "";
  if (!subscripts.empty()) options["subscripts"] = subscripts;
  const Config call = todays_call(row, std::move(old_call), options);
  const std::string module =
      row.module.empty() ? "keras.layers" : fmt::format("keras.src.ops.{}", row.module);
  Config op = nn::keras_spec(module, subscripts.empty() ? row.type : "Einsum", std::move(options));
  op["inbound_nodes"] = Config::List(1, call);
  return op;
}

}  // namespace

bool is_tensorflow_op(const Config& layer) {
  return is_one_of(class_of(layer), {"SlicingOpLambda", "TFOpLambda", "TensorFlowOpLayer"});
}

Config upgrade_tensorflow_op(const Config& layer, Upgrade& upgrade) {
  // What stands in for a refused op lets the rest of the model be checked.
  Config op = nn::keras_spec("keras.layers", "Flatten", {});
  op["inbound_nodes"] = Config::List();
  upgrade.problems.attempt(nn::describe_layer(class_of(layer), listed_name(layer)), [&] {
    if (!upgrade.version.is_keras2()) reject("only Keras 2 has such layers");
    op = translate(layer);
  });
  return op;
}

}  // namespace tahr::formats
