#pragma once

#include <string_view>

// What ONNX and TensorFlow call the types and the functions that they have in common.

namespace tahr::formats::serving {

struct Element {
  int onnx = 0;
  int tensorflow = 0;

  bool operator==(const Element&) const = default;
};

inline constexpr Element kFloat32 = {1, 1};
inline constexpr Element kInt32 = {6, 3};
inline constexpr Element kInt64 = {7, 9};
inline constexpr Element kBool = {9, 10};

/// A name is empty where a format lacks the function.
struct Function {
  std::string_view onnx;
  std::string_view tensorflow;

  bool operator==(const Function&) const = default;
};

inline constexpr Function kNeg = {"Neg", "Neg"};
inline constexpr Function kAbs = {"Abs", "Abs"};
inline constexpr Function kSign = {"Sign", "Sign"};
inline constexpr Function kExp = {"Exp", "Exp"};
inline constexpr Function kLog = {"Log", "Log"};
inline constexpr Function kLog1p = {"", "Log1p"};
inline constexpr Function kSqrt = {"Sqrt", "Sqrt"};
inline constexpr Function kSin = {"Sin", "Sin"};
inline constexpr Function kCos = {"Cos", "Cos"};
inline constexpr Function kAtan = {"Atan", "Atan"};
inline constexpr Function kErf = {"Erf", "Erf"};

inline constexpr Function kAdd = {"Add", "AddV2"};
inline constexpr Function kSub = {"Sub", "Sub"};
inline constexpr Function kMul = {"Mul", "Mul"};
inline constexpr Function kDiv = {"Div", "RealDiv"};
inline constexpr Function kWholeDiv = {"Div", "Div"};
inline constexpr Function kPow = {"Pow", "Pow"};
inline constexpr Function kMaximum = {"Max", "Maximum"};
inline constexpr Function kMinimum = {"Min", "Minimum"};
inline constexpr Function kGreater = {"Greater", "Greater"};
inline constexpr Function kGreaterEqual = {"GreaterOrEqual", "GreaterEqual"};
inline constexpr Function kEqual = {"Equal", "Equal"};
inline constexpr Function kSelect = {"Where", "SelectV2"};

inline constexpr Function kTanh = {"Tanh", "Tanh"};
inline constexpr Function kSigmoid = {"Sigmoid", "Sigmoid"};
inline constexpr Function kRelu = {"Relu", "Relu"};
inline constexpr Function kRelu6 = {"Clip", "Relu6"};
inline constexpr Function kLeakyRelu = {"LeakyRelu", "LeakyRelu"};
inline constexpr Function kElu = {"Elu", "Elu"};
inline constexpr Function kSelu = {"Selu", "Selu"};
inline constexpr Function kGelu = {"Gelu", ""};
inline constexpr Function kSoftplus = {"Softplus", "Softplus"};
inline constexpr Function kSoftsign = {"Softsign", "Softsign"};
inline constexpr Function kSoftmax = {"Softmax", "Softmax"};
inline constexpr Function kLogSoftmax = {"LogSoftmax", "LogSoftmax"};

// The second operand of these functions is a vector of lengths.
inline constexpr Function kReshape = {"Reshape", "Reshape"};
inline constexpr Function kBroadcast = {"Expand", "BroadcastTo"};

inline constexpr Function kStackedProduct = {"MatMul", "BatchMatMulV2"};

// For Target::reduce().
inline constexpr Function kSumOver = {"ReduceSum", "Sum"};
inline constexpr Function kMeanOver = {"ReduceMean", "Mean"};
inline constexpr Function kMaximumOver = {"ReduceMax", "Max"};
inline constexpr Function kProductOver = {"ReduceProd", "Prod"};

}  // namespace tahr::formats::serving
