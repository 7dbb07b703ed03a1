#include "graph/op_table.h"

#include <array>

namespace tahr::graph {
namespace {

namespace shape = shape_rules;
namespace gradient = gradient_rules;

constexpr std::array<OpRecord, kOpCount> kRecords = {{
    {Op::Input, "Input", shape::stated, gradient::zero},
    {Op::Variable, "Variable", shape::stated, gradient::zero},
    {Op::Constant, "Constant", shape::stated, gradient::zero},
    {Op::RowCount, "RowCount", shape::stated, gradient::zero},
    {Op::StandIn, "StandIn", shape::stated, gradient::zero},
    {Op::Neg, "Neg", shape::arithmetic, gradient::neg},
    {Op::Abs, "Abs", shape::arithmetic, gradient::abs},
    {Op::Sign, "Sign", shape::arithmetic, gradient::zero},
    {Op::Exp, "Exp", shape::elementwise, gradient::exp},
    {Op::Log, "Log", shape::elementwise, gradient::log},
    {Op::Log1p, "Log1p", shape::elementwise, gradient::log1p},
    {Op::Sqrt, "Sqrt", shape::elementwise, gradient::sqrt},
    {Op::Tanh, "Tanh", shape::elementwise, gradient::tanh},
    {Op::Sigmoid, "Sigmoid", shape::elementwise, gradient::sigmoid},
    {Op::Relu, "Relu", shape::elementwise, gradient::relu},
    {Op::Relu6, "Relu6", shape::elementwise, gradient::relu6},
    {Op::Erf, "Erf", shape::elementwise, gradient::erf},
    {Op::Sin, "Sin", shape::elementwise, gradient::sin},
    {Op::Cos, "Cos", shape::elementwise, gradient::cos},
    {Op::Atan, "Atan", shape::elementwise, gradient::atan},
    {Op::Add, "Add", shape::arithmetic, gradient::add},
    {Op::Sub, "Sub", shape::arithmetic, gradient::sub},
    {Op::Mul, "Mul", shape::arithmetic, gradient::mul},
    {Op::Div, "Div", shape::elementwise, gradient::div},
    {Op::Quotient, "Quotient", shape::quotient, gradient::zero},
    {Op::Pow, "Pow", shape::elementwise, gradient::pow},
    {Op::Maximum, "Maximum", shape::arithmetic, gradient::extremum},
    {Op::Minimum, "Minimum", shape::arithmetic, gradient::extremum},
    {Op::Greater, "Greater", shape::comparison, gradient::zero},
    {Op::GreaterEqual, "GreaterEqual", shape::comparison, gradient::zero},
    {Op::Equal, "Equal", shape::comparison, gradient::zero},
    {Op::Select, "Select", shape::select, gradient::select},
    {Op::StopGradient, "StopGradient", shape::same, gradient::zero},
    {Op::Mark, "Mark", shape::same, nullptr},  // See MarkRule.
    {Op::Cast, "Cast", shape::cast, gradient::zero},
    {Op::Reshape, "Reshape", shape::reshape, gradient::reshape},
    {Op::Broadcast, "Broadcast", shape::broadcast, gradient::add},
    {Op::Transpose, "Transpose", shape::transpose, gradient::transpose},
    {Op::Concat, "Concat", shape::concat, gradient::concat},
    {Op::Slice, "Slice", shape::slice, gradient::slice},
    {Op::Pad, "Pad", shape::pad, gradient::pad},
    {Op::Reverse, "Reverse", shape::reverse, gradient::reverse},
    {Op::Sum, "Sum", shape::reduce, gradient::sum},
    {Op::Max, "Max", shape::reduce, gradient::max},
    {Op::Moments, "Moments", shape::moments, gradient::moments},
    {Op::AllReduce, "AllReduce", shape::all_reduce, gradient::all_reduce},
    {Op::ArgMax, "ArgMax", shape::argmax, gradient::zero},
    {Op::TopK, "TopK", shape::top_k, gradient::zero},
    {Op::Softmax, "Softmax", shape::softmax, gradient::softmax},
    {Op::LogSoftmax, "LogSoftmax", shape::softmax, gradient::log_softmax},
    {Op::OneHot, "OneHot", shape::one_hot, gradient::zero},
    {Op::Gather, "Gather", shape::gather, gradient::gather},
    {Op::ScatterAdd, "ScatterAdd", shape::stated, gradient::scatter_add},
    {Op::TakeAlong, "TakeAlong", shape::take_along, gradient::take_along},
    {Op::TakeAlongGrad, "TakeAlongGrad", shape::stated, gradient::take_along_grad},
    {Op::RandomUniform, "RandomUniform", shape::random_uniform, gradient::zero},
    {Op::MatMul, "MatMul", shape::matmul, gradient::matmul},
    {Op::MatMulInputGrad, "MatMulInputGrad", shape::matmul_input_grad, gradient::matmul_input_grad},
    {Op::MatMulWeightGrad, "MatMulWeightGrad", shape::matmul_weight_grad,
     gradient::matmul_weight_grad},
    {Op::BatchMatMul, "BatchMatMul", shape::batch_matmul, gradient::batch_matmul},
    {Op::Conv, "Conv", shape::conv, gradient::conv},
    {Op::ConvInputGrad, "ConvInputGrad", shape::stated, gradient::conv_input_grad},
    {Op::ConvFilterGrad, "ConvFilterGrad", shape::stated, gradient::conv_filter_grad},
    {Op::MaxPool, "MaxPool", shape::max_pool, gradient::max_pool},
    {Op::MaxPoolGrad, "MaxPoolGrad", shape::stated, gradient::max_pool_grad},
    {Op::Resize, "Resize", shape::resize, gradient::resize},
    {Op::ResizeGrad, "ResizeGrad", shape::stated, gradient::resize_grad},
    {Op::Warp, "Warp", shape::warp, gradient::warp},
    {Op::WarpGrad, "WarpGrad", shape::stated, gradient::warp_grad},
    {Op::Attention, "Attention", shape::attention, gradient::attention, decompositions::attention},
    {Op::AttentionGrad, "AttentionGrad", shape::attention_grad, gradient::of_decomposition,
     decompositions::attention_grad},
    {Op::Normalize, "Normalize", shape::normalize, gradient::normalize, decompositions::normalize},
    {Op::NormalizeGrad, "NormalizeGrad", shape::same, gradient::of_decomposition,
     decompositions::normalize_grad},
    {Op::Gelu, "Gelu", shape::elementwise, gradient::gelu, decompositions::gelu},
    {Op::GeluGrad, "GeluGrad", shape::elementwise, gradient::of_decomposition,
     decompositions::gelu_grad},
    {Op::SoftmaxCrossEntropy, "SoftmaxCrossEntropy", shape::cross_entropy, gradient::cross_entropy,
     decompositions::cross_entropy},
    {Op::SoftmaxCrossEntropyGrad, "SoftmaxCrossEntropyGrad", shape::cross_entropy_grad,
     gradient::of_decomposition, decompositions::cross_entropy_grad},
    {Op::ListTokens, "ListTokens", shape::stated, nullptr},
    {Op::MoveTokens, "MoveTokens", shape::stated, nullptr},
    {Op::Scan, "Scan", shape::scan, nullptr},  // See scan_gradients().
    {Op::Recurrent, "Recurrent", shape::recurrent, gradient::recurrent},
    {Op::RecurrentGrad, "RecurrentGrad", shape::recurrent_grad, nullptr},
}};

consteval bool is_in_order() {
  for (int i = 0; i < kOpCount; ++i) {
    if (kRecords[i].op != static_cast<Op>(i)) return false;
  }
  return true;
}
static_assert(is_in_order(), "each Op needs a record, in the order of the enumeration");

}  // namespace

const OpRecord& record_of(Op op) { return kRecords[static_cast<int>(op)]; }

std::string_view to_string(Op op) { return record_of(op).name; }

}  // namespace tahr::graph
