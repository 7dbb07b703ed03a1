#include "nn/weights/regularizers.h"

#include <array>

#include "core/fail.h"
#include "graph/ops.h"
#include "nn/options/names.h"
#include "nn/options/option_values.h"
#include "nn/weights/constraints.h"

namespace tahr {

Config L1(double l1) { return with_options("L1", {{"l1", l1}}); }
Config L2(double l2) { return with_options("L2", {{"l2", l2}}); }
Config L1L2(double l1, double l2) { return with_options("L1L2", {{"l1", l1}, {"l2", l2}}); }

namespace nn {
namespace {

using graph::Value;
using Penalty = std::function<Value(Value)>;

Penalty elastic(double l1, double l2) {
  return [=](Value x) {
    if (l1 == 0) return sum(square(x)) * l2;
    // Avoids abs(), so that the slope at zero is 1, as on JAX. Biases start there.
    const Value lasso = sum(select(greater_equal(x, 0.0), x, -x)) * l1;
    return l2 == 0 ? lasso : lasso + sum(square(x)) * l2;
  };
}

Penalty read_l1_l2(OptionReader& reader) {
  const double l1 = read_number(reader, "l1", 0, kNonNegative);
  return elastic(l1, read_number(reader, "l2", 0, kNonNegative));
}

/// The mean size of the cosines between a matrix's rows, or its columns.
Penalty read_orthogonal(OptionReader& reader) {
  const double factor = read_number(reader, "factor", 0.01, kNonNegative);
  std::string mode = "rows";
  reader.choice("mode", mode, {"rows", "columns"});
  return [factor, by_rows = mode == "rows"](Value x) {
    if (x.rank() != 2 || x.batched() || x.shape()[by_rows ? 0 : 1] < 2) {
      reject("OrthogonalRegularizer needs a weight that is a matrix, got {}", to_string(x.shape()));
    }
    const Value lines = by_rows ? x : transpose(x, {1, 0});
    const Value squares = sum(square(lines), {1}, graph::Keep::Dims);
    const Value units = lines / sqrt(maximum(squares, kEpsilon * kEpsilon));
    const Value cosines = matmul(units, transpose(units, {1, 0}));
    const auto count = static_cast<double>(lines.shape()[0]);
    return (sum(abs(cosines)) - sum(square(units))) * (factor / (count * (count - 1)));
  };
}

struct RegularizerRow {
  std::string_view name;
  Penalty (*read)(OptionReader&);
};

constexpr auto kRegularizers = std::to_array<RegularizerRow>({
    {"L1", [](OptionReader& r) { return elastic(read_number(r, "l1", 0.01, kNonNegative), 0); }},
    {"L2", [](OptionReader& r) { return elastic(0, read_number(r, "l2", 0.01, kNonNegative)); }},
    {"L1L2", read_l1_l2},
    {"OrthogonalRegularizer", read_orthogonal},
});

Config read_regularizer(const Config& regularizer, Penalty& penalize) {
  const Spec spec = Spec::parse(regularizer);
  const RegularizerRow& row = find_named(kRegularizers, spec, "regularizer");
  Config options = read_options(spec, [&](OptionReader& reader) { penalize = row.read(reader); });
  return keras_spec("keras.regularizers", row.name, std::move(options));
}

}  // namespace

std::vector<std::string_view> regularizer_names() { return names_in(kRegularizers); }

Config resolve_regularizer(const Config& regularizer) {
  Penalty unused;
  return regularizer.is_null() ? Config() : read_regularizer(regularizer, unused);
}

Value penalty(const Config& regularizer, Value x) {
  Penalty penalize;
  read_regularizer(regularizer, penalize);
  return penalize(x);
}

}  // namespace nn
}  // namespace tahr
