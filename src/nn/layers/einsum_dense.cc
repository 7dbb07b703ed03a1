#include <algorithm>
#include <cmath>
#include <map>

#include "nn/array_ops.h"
#include "nn/layers/adaptable.h"

namespace tahr::nn {
namespace {

double gain_as_matrix(const Config& initializer, const Shape& shape, int64_t rows) {
  const Spec spec = Spec::parse(initializer);
  std::string mode;
  if (spec.name.starts_with("Glorot")) mode = "fan_avg";
  if (spec.name.starts_with("He") || spec.name.starts_with("Lecun")) mode = "fan_in";
  if (spec.is("VarianceScaling")) mode = spec.options.at("mode").as_string();
  if (mode.empty()) return 1;
  const auto size = static_cast<double>(element_count(shape));
  const auto fan = [&](double in, double out) {
    return (mode == "fan_out" ? 0 : in) + (mode == "fan_in" ? 0 : out);
  };
  return std::sqrt(fan(size / shape.back(), size / shape[shape.size() - 2]) /
                   fan(rows, size / rows));
}

class EinsumDenseLayer : public AdaptableLayer {
 public:
  explicit EinsumDenseLayer(OptionReader& reader) : AdaptableLayer(reader, {}) {
    reader.require("equation");
    reader.text("equation", equation_);
    if (!equation_.empty() && !split_equation()) {
      reader.refuse("equation",
                    "it must be like 'ab,bc->ac', '...b,bc->...c' or 'ab...,bc->ac...'");
    }
    reader.require("output_shape");
    reader.integers("output_shape", output_shape_);
    reader.record("output_shape", shape_config(output_shape_));
    Config axes;
    reader.any("bias_axes", axes, [&](const Config& given) {
      bias_axes_ = given.is_null() ? "" : given.as_string();
      return given;
    });
    read_kernel_and_bias(reader, options_);
    reader.omit("use_bias");
    if (!options_.use_bias) reader.refuse("use_bias", "it has a bias only along its bias_axes");
  }

 private:
  // Splits the equation into the letters of its three terms.
  bool split_equation() {
    const size_t comma = equation_.find(',');
    const size_t arrow = equation_.find("->");
    if (arrow == std::string::npos || comma > arrow) return false;
    input_ = equation_.substr(0, comma);
    kernel_ = equation_.substr(comma + 1, arrow - comma - 1);
    output_ = equation_.substr(arrow + 2);
    leads_ = input_.starts_with("...") && output_.starts_with("...");
    trails_ = !leads_ && input_.ends_with("...") && output_.ends_with("...");
    for (std::string* term : {&input_, &output_}) {
      if (leads_ || trails_) *term = term->substr(leads_ ? 3 : 0, term->size() - 3);
    }
    const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
    return !input_.empty() && kernel_.size() >= 2 && !output_.empty() &&
           std::ranges::all_of(input_ + kernel_ + output_, is_letter);
  }

  // The length of each letter's axis. `output_shape` has the output's lengths, without the batch
  // axis.
  std::map<char, int64_t> lengths_for(const Shape& input) const {
    const int64_t elided = std::ssize(input) - std::ssize(input_);
    if (elided < 0 || (elided > 0 && !leads_ && !trails_)) {
      reject("the equation '{}' does not fit an input of shape {}", equation_,
             to_string(public_shape(input)));
    }
    std::map<char, int64_t> lengths;
    for (size_t i = 0; i < input_.size(); ++i)
      lengths[input_[i]] = input[i + (leads_ ? elided : 0)];
    const std::string letters = leads_ && elided > 0 ? output_ : output_.substr(1);
    if (letters.size() != output_shape_.size()) {
      reject("the equation '{}' needs an output_shape of {} lengths, got {}", equation_,
             letters.size(), output_shape_.size());
    }
    for (size_t i = 0; i < letters.size(); ++i) {
      const int64_t known = lengths.try_emplace(letters[i], output_shape_[i]).first->second;
      if (output_shape_[i] != kUnknown && known != kUnknown && known != output_shape_[i]) {
        reject("axis '{}' has length {} in the input, and {} in output_shape", letters[i], known,
               output_shape_[i]);
      }
    }
    return lengths;
  }

  void build(const Shape& input) override {
    const std::map<char, int64_t> lengths = lengths_for(input);
    const auto length_of = [&](char letter) {
      if (!lengths.contains(letter) || lengths.at(letter) < 1) {
        reject("a weight's axis '{}' needs a known length in the input or in output_shape", letter);
      }
      return lengths.at(letter);
    };
    Shape shape;
    Shape summed;
    for (const char letter : kernel_) {
      shape.push_back(length_of(letter));
      if (output_.find(letter) == std::string::npos) summed.push_back(shape.back());
    }
    check_size(shape);
    Weight kernel = kernel_of(options_, shape);
    draw_as_matrix(kernel, element_count(summed));
    add_adaptable(std::move(kernel));

    if (!bias_axes_.empty()) {
      if (bias_axes_.find_first_not_of(output_) != std::string::npos) {
        reject("bias_axes '{}' are not all among the output's, '{}'", bias_axes_, output_);
      }
      Weight bias = bias_of(options_, 1);
      bias.shape.clear();
      for (const char letter : output_.substr(output_.find_first_of(bias_axes_))) {
        bias.shape.push_back(bias_axes_.find(letter) != std::string::npos ? length_of(letter) : 1);
      }
      if (trails_) bias.shape.insert(bias.shape.end(), input.size() - input_.size(), 1);
      bias_ = &add_weight(std::move(bias));
    }
    add_adapters();
  }

  Values forward(ForwardContext& context, const Values& inputs) override {
    Value y = einsum(equation_, {inputs[0], read_adapted(context)});
    if (bias_ != nullptr) y = with_bias(y, context.read(*bias_));
    return {activate(options_.activation, y)};
  }

  // A bias that is added before heads are split off can go into the product's kernel.
  static Value with_bias(Value y, Value bias) {
    const Value product = y.op() == graph::Op::Reshape ? y.input(0) : y;
    const bool covers_columns =
        product.op() == graph::Op::MatMul && product.shape().back() == bias.type().size() &&
        std::ranges::equal(bias.shape(), std::span(y.shape()).last(bias.rank()));
    return covers_columns ? reshape(product + reshape(bias, {bias.type().size()}), y.shape())
                          : y + bias;
  }

  DenseOptions options_;
  std::string equation_;
  std::string input_;
  std::string kernel_;
  std::string output_;
  bool leads_ = false;   // Whether "..." stands before the input's and the output's letters,
  bool trails_ = false;  // or after them.
  std::vector<int64_t> output_shape_;
  std::string bias_axes_;
  const Weight* bias_ = nullptr;
};

}  // namespace

void draw_as_matrix(Weight& kernel, int64_t rows) {
  kernel.after_initializer = [initializer = kernel.initializer, shape = kernel.shape,
                              rows](std::span<float> values) {
    const auto gain = static_cast<float>(gain_as_matrix(initializer, shape, rows));
    for (float& value : values) value *= gain;
  };
}

LayerPtr read_einsum_dense(OptionReader& reader) {
  return std::make_shared<EinsumDenseLayer>(reader);
}

}  // namespace tahr::nn
