// Attention as calls of cuDNN's fused kernels, which never store the scores.

#include <fmt/core.h>

#include "backend/xla/hlo/custom_call.h"
#include "backend/xla/lower/rules.h"
#include "graph/fused/fused_ops.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;

constexpr int64_t kWidestHead = 128;
constexpr double kFarBelow = -0x1p40;

// Swaps steps and heads. cuDNN takes [batch, steps, heads, width]. Its results have that order in
// memory too, but their shapes name the heads first.
const Axes kSwap = {0, 2, 1, 3};
const Axes kResultLayout = {3, 1, 2, 0};

Type result_like(Array x) {
  const Shape& shape = x.shape();
  return {Element::BFloat16, {shape[0], shape[2], shape[1], shape[3]}};
}

Array from_result(Array result) { return convert(transpose(result, kSwap), Element::Float32); }

// One of the products, as the axis that each factor sums over, and the axes of their heads.
std::string product(std::string_view name, int left, int right, int left_heads) {
  return fmt::format(R"("{}_dot_dimension_numbers": {{"lhs_contracting_dimensions": [{}], )"
                     R"("rhs_contracting_dimensions": [{}], "lhs_batch_dimensions": [0, {}], )"
                     R"("rhs_batch_dimensions": [0, 2]}})",
                     name, left, right, left_heads);
}

// cuDNN takes a mask as a bias. For a query that sees no key, that would leave the gradient a
// normalizer that has lost all its digits. Such a query is zeroed and sees every key instead, which
// gives it the same equal shares.
class CudnnAttention {
 public:
  explicit CudnnAttention(const Site& site)
      : attending_(site.node.get<graph::Attending>()), query_(site.input(0)) {
    if (const graph::Value given = graph::attention_extras(site.node).mask) {
      const Array stretched = site.replica[given];
      const Shape shape = {stretched.shape()[0], stretched.shape()[1], query_.shape()[1],
                           site.input(1).shape()[1]};
      const Array shown = compare(broadcast(stretched, shape), "NE", 0);
      const Array sees = compare(max(indicator(shown), {3}), "GT", 0);
      const Array hidden = select(shown, 0, filled(query_.code(), {.shape = shape}, kFarBelow));
      bias_ = convert(select(broadcast(sees, shape, {0, 1, 2}), hidden, 0), Element::BFloat16);
      sees_ = broadcast(sees, query_.shape(), {0, 2, 1});
    }
    for (const Array x : {where_seeing(query_), site.input(1), site.input(2)}) {
      operands_.push_back(convert(x, Element::BFloat16));
    }
  }

  // The node's note is the logarithm of each query's normalizer.
  Arrays forward() const {
    const Shape& shape = query_.shape();
    Arrays operands = operands_;
    if (bias_) operands.push_back(bias_);
    const Arrays results =
        call("", product("bmm1", 3, 3, 2) + ", " + product("bmm2", 3, 1, 1), operands,
             {result_like(query_), {.shape = {shape[0], shape[2], shape[1]}}});
    const Array mixed = from_result(results[0]);
    return {attending_.zeroes ? where_seeing(mixed) : mixed,
            broadcast(results[1], {shape[0], shape[1], shape[2], 2}, {0, 2, 1})};
  }

  Arrays backward(Array mixed, Array note, Array slope) const {
    const Shape& shape = query_.shape();
    const Array normalizers =
        transpose(reshape(slice(note, 3, 0, 1), {shape[0], shape[1], shape[2]}), {0, 2, 1});
    Arrays operands = operands_;
    operands.push_back(normalizers);
    operands.push_back(convert(attending_.zeroes ? where_seeing(slope) : slope, Element::BFloat16));
    if (bias_) operands.push_back(bias_);
    operands.push_back(convert(mixed, Element::BFloat16));
    const std::string products = fmt::format(
        "{}, {}, {}, {}", product("bmm1_grad_gemm1", 2, 1, 1), product("bmm1_grad_gemm2", 3, 1, 1),
        product("bmm2_grad_gemm1", 2, 1, 1), product("bmm2_grad_gemm2", 3, 3, 2));
    const Arrays slopes =
        call("Backward", products, operands,
             {result_like(query_), result_like(operands_[1]), result_like(operands_[2])});
    return {where_seeing(from_result(slopes[0])), from_result(slopes[1]), from_result(slopes[2])};
  }

 private:
  Array where_seeing(Array x) const { return sees_ ? select(sees_, x, 0) : x; }

  Arrays call(std::string_view suffix, const std::string& products, const Arrays& operands,
              const std::vector<Type>& results) const {
    const Shape& shape = query_.shape();
    const std::string target =
        fmt::format("__cudnn$fmha{}Softmax{}", bias_ ? "ScaleBias" : "", suffix);
    CustomCall call = {.target = target, .operands = operands, .results = results};
    call.config = fmt::format(
        R"({{"cudnn_fmha_backend_config": {{"algorithm": {{"math_type": "TENSOR_OP_MATH", )"
        R"("workspace_size": 0}}, "fmha_scale": {}, "is_flash_attention": true, )"
        R"("mask_type": "NO_MASK", "max_seg_per_batch": 1, "intermediate_tensor_shape": )"
        R"({{"element_type": "BF16", "dimensions": [{}, {}, {}, {}], "layout": )"
        R"({{"minor_to_major": [3, 2, 1, 0]}}, "is_dynamic_dimension": [false, false, false, )"
        R"(false]}}, {}}}}})",
        attending_.scale, shape[0], shape[2], shape[1], operands_[1].shape()[1], products);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].element == Element::BFloat16) call.layouts[i] = kResultLayout;
    }
    call.results.push_back({Element::UInt8, {0}});  // The workspace, which the compiler sizes.
    return emit(query_.code(), call);
  }

  graph::Attending attending_;
  Array query_;
  Arrays operands_;  // The query, key and value.
  Array bias_;       // This and the next are empty without a mask.
  Array sees_;       // Whether a query sees any key, in the queries' shape.
};

}  // namespace

// cuDNN's dropout would not draw the bits of the other back ends, and it would round a bias.
bool fits_cudnn_attention(const graph::Node& node) {
  if (node.op != graph::Op::Attention && node.op != graph::Op::AttentionGrad) return false;
  const auto& attending = node.get<graph::Attending>();
  const Shape& query = node.inputs[0].shape();
  const Shape& value = node.inputs[2].shape();
  const auto suits = [&](int64_t steps) { return steps > 1 && !(attending.masked && steps % 2); };
  return attending.cap == 0 && !attending.biased && !attending.dropped && query[3] == value[3] &&
         query[3] % 8 == 0 && query[3] <= kWidestHead && suits(query[1]) && suits(value[1]);
}

Arrays lower_attention(const Site& site) {
  const CudnnAttention attention(site);
  if (site.node.op == graph::Op::Attention) return attention.forward();
  const int first = site.node.get<graph::Attending>().inputs();
  return attention.backward(site.input(first), site.input(first + 1), site.input(first + 2));
}

}  // namespace tahr::backend::xla
