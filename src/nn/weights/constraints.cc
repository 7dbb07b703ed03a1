#include "nn/weights/constraints.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/options/names.h"
#include "nn/options/option_reader.h"

namespace tahr {

Config MaxNorm(const MaxNormOptions& options) {
  return with_options("MaxNorm",
                      {{"max_value", options.max_value},
                       {"axis", Config::List(options.axis.begin(), options.axis.end())}});
}

namespace nn {
namespace {

using graph::Value;
using Projection = std::function<Value(Value)>;

/// Scales each slice of a weight along "axis" so that its norm becomes `target(norm)`.
Projection rescale_norms(OptionReader& reader, Projection target) {
  std::vector<int64_t> axes = MaxNormOptions().axis;
  const Config* given = reader.spec().options.find("axis");
  const bool whole = given != nullptr && given->is_null();
  reader.record("axis", {});
  whole ? reader.ignore("axis") : reader.integers("axis", axes);
  if (!whole && axes.size() == 1) reader.record("axis", axes[0]);
  return [axes, whole, target = std::move(target)](Value w) {
    graph::Axes summed;
    for (int axis = 0; axis < w.rank(); ++axis) {
      const auto is_axis = [&](int64_t named) { return named == axis || named == axis - w.rank(); };
      if (whole || std::ranges::any_of(axes, is_axis)) summed.push_back(axis);
    }
    if (!whole && summed.size() != axes.size()) {
      reject("a constraint's axis {} does not fit a weight of shape {}",
             to_string(Config(Config::List(axes.begin(), axes.end()))), to_string(w.shape()));
    }
    const Value norm = sqrt(sum(square(w), summed, graph::Keep::Dims));
    return w * (target(norm) / (norm + kEpsilon));
  };
}

Projection read_max_norm(OptionReader& reader) {
  double limit = MaxNormOptions().max_value;
  reader.number("max_value", limit, kNonNegative);
  return rescale_norms(reader, [limit](Value norm) { return minimum(norm, limit); });
}

Projection read_min_max_norm(OptionReader& reader) {
  double low = 0;
  double high = 1;
  double rate = 1;
  reader.number("min_value", low, kNonNegative);
  reader.number("max_value", high, kNonNegative);
  reader.number("rate", rate, kFraction);
  return rescale_norms(
      reader, [=](Value norm) { return clip(norm, low, high) * rate + norm * (1 - rate); });
}

Projection read_unit_norm(OptionReader& reader) {
  return rescale_norms(reader, [](Value norm) { return norm.graph().scalar(1); });
}

struct ConstraintRow {
  std::string_view name;
  Projection (*read)(OptionReader&);
};

constexpr auto kConstraints = std::to_array<ConstraintRow>({
    {"MaxNorm", read_max_norm},
    {"MinMaxNorm", read_min_max_norm},
    {"UnitNorm", read_unit_norm},
    {"NonNeg", [](OptionReader&) -> Projection { return graph::relu; }},
});

Config read_constraint(const Config& constraint, Projection& projection) {
  const Spec spec = Spec::parse(constraint);
  const ConstraintRow& row = find_named(kConstraints, spec, "constraint");
  Config options = read_options(spec, [&](OptionReader& reader) { projection = row.read(reader); });
  return keras_spec("keras.constraints", row.name, std::move(options));
}

}  // namespace

std::vector<std::string_view> constraint_names() { return names_in(kConstraints); }

Config resolve_constraint(const Config& constraint) {
  Projection unused;
  return constraint.is_null() ? Config() : read_constraint(constraint, unused);
}

Value constrain(const Config& constraint, Value w) {
  if (constraint.is_null()) return w;
  Projection projection;
  read_constraint(constraint, projection);
  return projection(w);
}

}  // namespace nn
}  // namespace tahr
