#include "nn/regularizers.h"

#include <array>

#include "graph/ops.h"
#include "nn/option_reader.h"

namespace tahr {

Config L1(double l1) { return with_options("L1", {{"l1", l1}}); }
Config L2(double l2) { return with_options("L2", {{"l2", l2}}); }
Config L1L2(double l1, double l2) { return with_options("L1L2", {{"l1", l1}, {"l2", l2}}); }

namespace nn {
namespace {

struct RegularizerRow {
  std::string_view name;
  std::optional<double> l1, l2;  // The defaults of the options that it has.
};

constexpr auto kRegularizers = std::to_array<RegularizerRow>({
    {.name = "L1", .l1 = 0.01},
    {.name = "L2", .l2 = 0.01},
    {.name = "L1L2", .l1 = 0, .l2 = 0},
});

double factor(const Config& regularizer, std::string_view key) {
  const Config* value = regularizer.at("config").find(key);
  return value != nullptr ? value->as_number() : 0;
}

}  // namespace

Config resolve_regularizer(const Config& regularizer) {
  if (regularizer.is_null()) return {};
  const Spec spec = Spec::parse(regularizer);
  RegularizerRow row = find_named(kRegularizers, spec, "regularizer");
  return keras_spec("keras.regularizers", row.name, read_options(spec, [&](OptionReader& reader) {
                      if (row.l1) reader.number("l1", *row.l1, kNonNegative);
                      if (row.l2) reader.number("l2", *row.l2, kNonNegative);
                    }));
}

graph::Value penalty(const Config& regularizer, graph::Value x) {
  const double l1 = factor(regularizer, "l1");
  const double l2 = factor(regularizer, "l2");
  if (l1 == 0) return sum(square(x)) * l2;
  // Not abs(), so that the slope at zero is 1, as on JAX. Biases start there.
  const graph::Value lasso = sum(select(greater_equal(x, 0.0), x, -x)) * l1;
  return l2 == 0 ? lasso : lasso + sum(square(x)) * l2;
}

}  // namespace nn
}  // namespace tahr
