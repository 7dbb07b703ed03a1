#include "nn/ops/function.h"

#include <algorithm>
#include <numeric>

#include "graph/rewrites/patterns.h"
#include "nn/ops/constant.h"

namespace tahr::nn::ops {

Values Given::operands(std::string_view name) const {
  Values found;
  for (const auto& [key, value] : tensors) {
    if (key == name) found.push_back(value);
  }
  return option(name).is_null() ? found : mix_constants(graph, option(name).as_list(), found);
}

Value Given::operand(std::string_view name) const {
  const auto found =
      std::ranges::find(tensors, name, [](const auto& entry) { return entry.first; });
  return found != tensors.end() ? found->second : typed_constant(graph, required(name));
}

Values Given::alike(std::initializer_list<std::string_view> names) const {
  Values values;
  std::string_view too_large;
  bool has_floats = false;
  for (const std::string_view name : names) {
    if (graph::is_integer(values.emplace_back(operand(name)))) continue;
    if (is_integral(option(name))) {
      too_large = name;
    } else {
      has_floats = true;
    }
  }
  if (!has_floats && !too_large.empty()) {
    reject("{}: arithmetic on integers has 32 bits, which cannot hold {}", too_large,
           to_string(option(too_large)));
  }
  return promoted(values);
}

bool Given::has(std::string_view name) const {
  return !option(name).is_null() ||
         std::ranges::any_of(tensors, [&](const auto& entry) { return entry.first == name; });
}

const Config& Given::required(std::string_view name) const {
  if (option(name).is_null()) reject("{}: it is required", name);
  return option(name);
}

const Config& Given::option(std::string_view name) const {
  static const Config kMissing;
  const Config* found = settings.find(name);
  return found != nullptr ? *found : kMissing;
}

double Given::number(std::string_view name, double otherwise) const {
  return option(name).is_null() ? otherwise : option(name).as_number();
}

int Given::axis(int rank, int64_t otherwise) const {
  return inner_axis(option("axis").is_null() ? otherwise : option("axis").as_int(), rank);
}

graph::Axes Given::axes(int rank) const {
  if (option("axis").is_null()) reject_mixing("working along all axes");
  graph::Axes result;
  for (const int64_t axis : integers(option("axis"))) result.push_back(inner_axis(axis, rank));
  std::ranges::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) reject("an axis is named twice");
  return result;
}

Value converted(Value x, const Config& dtype) {
  if (dtype.is_null()) return x;
  if (dtype == "float32" || dtype == "float64") return cast(x, DType::Float32);
  if (dtype == "int32" || dtype == "int64") return cast(x, DType::Int32);
  if (dtype == "uint8") {
    if (!graph::is_integer(x)) return cast(clip(x, 0, 255), DType::Int32);
    return floor_remainder(x, x.graph().constant(Tensor::of<int32_t>({}, {256})));
  }
  if (dtype != "bool") reject("dtype: {} is not supported", to_string(dtype));
  return as_bool(truth(x));
}

int positive_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) reject("there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int inner_axis(int64_t axis, int rank) {
  const int positive = positive_axis(axis, rank);
  if (positive == 0) reject_mixing("working along axis 0");
  return positive;
}

graph::Axes swapped_axes(int rank, int a, int b) {
  graph::Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return order;
}

std::vector<int64_t> integers(const Config& config) {
  if (!config.is_list()) return {config.as_int()};
  std::vector<int64_t> numbers;
  for (const Config& item : config.as_list())
    numbers.push_back(item.is_null() ? kUnknown : item.as_int());
  return numbers;
}

}  // namespace tahr::nn::ops
