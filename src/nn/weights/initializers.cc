#include "nn/weights/initializers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "core/random.h"
#include "nn/options/names.h"
#include "nn/options/option_values.h"

namespace tahr::nn {
namespace {

using Fill = std::function<void(const Shape&, RandomStream&, std::span<float>)>;

/// Draws each element with `draw(random)`.
template <typename Draw>
Fill each(Draw draw) {
  return [draw](const Shape&, RandomStream& random, std::span<float> values) {
    for (float& value : values) value = static_cast<float>(draw(random));
  };
}

Fill constant(double value) {
  return each([value](RandomStream&) { return value; });
}

Fill uniform(double low, double high) {
  return each([=](RandomStream& random) { return low + (high - low) * random.uniform(); });
}

/// Redraws beyond `reach` standard deviations.
Fill normal(double mean, double stddev, double reach = INFINITY) {
  return each([=](RandomStream& random) {
    double draw = random.normal();
    while (std::abs(draw) > reach) draw = random.normal();
    return mean + stddev * draw;
  });
}

Fill variance_scaling(double scale, std::string mode, std::string distribution) {
  return [scale, mode = std::move(mode), distribution = std::move(distribution)](
             const Shape& shape, RandomStream& random, std::span<float> values) {
    const auto size = static_cast<double>(values.size());
    const double fan_in = shape.size() < 2 ? size : size / shape.back();
    const double fan_out = shape.size() < 2 ? size : size / shape[shape.size() - 2];
    double fan = (fan_in + fan_out) / 2;
    if (mode != "fan_avg") fan = mode == "fan_in" ? fan_in : fan_out;
    const double stddev = std::sqrt(scale / fan);
    // The stddev of a unit normal cut at 2.
    constexpr double kTruncatedStddev = 0.8796256610342398;
    Fill fill = normal(0, stddev / kTruncatedStddev, 2);
    if (distribution == "uniform") fill = uniform(-std::sqrt(3) * stddev, std::sqrt(3) * stddev);
    if (distribution == "untruncated_normal") fill = normal(0, stddev);
    fill(shape, random, values);
  };
}

double dot(const double* a, const double* b, int64_t length) {
  return std::transform_reduce(a, a + length, b, 0.0);
}

/// Gram-Schmidt on normal vectors is uniform over the orthogonal matrices.
void fill_orthogonal(double gain, const Shape& shape, RandomStream& random,
                     std::span<float> values) {
  if (shape.size() < 2) reject("Orthogonal needs two axes or more, got {}", to_string(shape));
  const int64_t columns = shape.back();
  const int64_t rows = std::ssize(values) / columns;
  const auto [count, length] = std::minmax(rows, columns);
  Tensor storage(DType::Float64, {count, length});
  double* basis = storage.values<double>().data();
  for (int64_t i = 0; i < count; ++i) {
    double* next = basis + i * length;
    std::generate_n(next, length, [&] { return random.normal(); });
    for (const double* earlier = basis; earlier != next; earlier += length) {
      const double overlap = dot(next, earlier, length);
      for (int64_t k = 0; k < length; ++k) next[k] -= overlap * earlier[k];
    }
    const double norm = std::sqrt(dot(next, next, length));
    for (int64_t k = 0; k < length; ++k) {
      next[k] /= norm;
      values[rows <= columns ? i * columns + k : k * columns + i] = gain * next[k];
    }
  }
}

void fill_identity(double gain, const Shape& shape, std::span<float> values) {
  if (shape.size() != 2) reject("Identity needs two axes, got {}", to_string(shape));
  std::ranges::fill(values, 0.0F);
  for (int64_t i = 0; i < std::min(shape[0], shape[1]); ++i) values[i * shape[1] + i] = gain;
}

/// A list holds a value for each place along the last axis.
Fill read_constant(OptionReader& reader) {
  return [listed = read_numbers(reader, "value", 0)](const Shape& shape, RandomStream&,
                                                     std::span<float> values) {
    if (listed.size() != 1 && (shape.empty() || std::ssize(listed) != shape.back())) {
      reject("Constant has {} values, which do not fit {}", listed.size(), to_string(shape));
    }
    for (size_t i = 0; i < values.size(); ++i) values[i] = listed[i % listed.size()];
  };
}

Fill read_uniform(OptionReader& reader) {
  const double low = read_number(reader, "minval", -0.05);
  return uniform(low, read_number(reader, "maxval", 0.05));
}

Fill read_normal(OptionReader& reader, double reach) {
  const double mean = read_number(reader, "mean", 0);
  return normal(mean, read_number(reader, "stddev", 0.05, kNonNegative), reach);
}

Fill read_variance_scaling(OptionReader& reader) {
  const double scale = read_number(reader, "scale", 1, kNonNegative);
  std::string mode = "fan_in";
  std::string distribution = "truncated_normal";
  reader.choice("mode", mode, {"fan_in", "fan_out", "fan_avg"});
  reader.choice("distribution", distribution,
                {"truncated_normal", "normal", "untruncated_normal", "uniform"});
  return variance_scaling(scale, mode, distribution);
}

Fill read_orthogonal(OptionReader& reader) {
  return std::bind_front(fill_orthogonal, read_number(reader, "gain", 1));
}

Fill read_identity(OptionReader& reader) {
  return [gain = read_number(reader, "gain", 1)](const Shape& shape, RandomStream&,
                                                 std::span<float> values) {
    fill_identity(gain, shape, values);
  };
}

struct InitializerRow {
  std::string_view name;
  Fill (*read)(OptionReader&);
  bool random = true;
};

constexpr auto kInitializers = std::to_array<InitializerRow>({
    {"Zeros", [](OptionReader&) { return constant(0); }, false},
    {"Ones", [](OptionReader&) { return constant(1); }, false},
    {"Constant", read_constant, false},
    {"Identity", read_identity, false},
    {"RandomUniform", read_uniform},
    {"RandomNormal", [](OptionReader& r) { return read_normal(r, INFINITY); }},
    {"TruncatedNormal", [](OptionReader& r) { return read_normal(r, 2); }},
    {"VarianceScaling", read_variance_scaling},
    {"GlorotUniform", [](OptionReader&) { return variance_scaling(1, "fan_avg", "uniform"); }},
    {"GlorotNormal", [](OptionReader&) { return variance_scaling(1, "fan_avg", "normal"); }},
    {"HeUniform", [](OptionReader&) { return variance_scaling(2, "fan_in", "uniform"); }},
    {"HeNormal", [](OptionReader&) { return variance_scaling(2, "fan_in", "normal"); }},
    {"LecunUniform", [](OptionReader&) { return variance_scaling(1, "fan_in", "uniform"); }},
    {"LecunNormal", [](OptionReader&) { return variance_scaling(1, "fan_in", "normal"); }},
    {"Orthogonal", read_orthogonal},
});

struct Initializer {
  Config config;
  Fill fill;
  std::optional<int64_t> seed;
};

Initializer read_initializer(const Config& config) {
  Spec spec = Spec::parse(config);
  if (spec.is("uniform") || spec.is("normal")) spec.name = "random_" + spec.name;
  if (spec.is("OrthogonalInitializer")) spec.name = "Orthogonal";
  if (spec.is("IdentityInitializer")) spec.name = "Identity";
  if (spec.is("zero") || spec.is("one")) spec.name += 's';
  const InitializerRow& row = find_named(kInitializers, spec, "initializer");
  Initializer initializer;
  Config options = read_options(spec, [&](OptionReader& reader) {
    initializer.fill = row.read(reader);
    if (row.random) reader.integer("seed", initializer.seed);
  });
  initializer.config = keras_spec("keras.initializers", row.name, std::move(options));
  return initializer;
}

}  // namespace

std::vector<std::string_view> initializer_names() { return names_in(kInitializers); }

Config resolve_initializer(const Config& initializer) {
  try {
    return read_initializer(initializer).config;
  } catch (const InputError&) {
    if (initializer.is_map() && initializer.find("module") != nullptr) return initializer;
    throw;
  }
}

void initialize(const Config& initializer, const Shape& shape, uint64_t key,
                std::span<float> values) {
  const Initializer read = read_initializer(initializer);
  RandomStream random(read.seed ? derive_key(*read.seed, 0) : key);
  read.fill(shape, random, values);
}

}  // namespace tahr::nn
