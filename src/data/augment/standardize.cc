#include "data/augment/standardize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "data/augment/augmenter.h"
#include "data/preprocessing/map_field.h"
#include "data/preprocessing/preprocessing.h"

namespace tahr::data {
namespace {

constexpr double kEpsilon = 1e-6;  // Keras's, added to a standard deviation.

// Calls `visit(channel, index)` for each value of an image.
template <typename Visit>
void visit_values(const ImageLayout& layout, const Visit& visit) {
  for (int64_t c = 0; c < layout.channels; ++c) {
    for (int64_t i = 0; i < layout.pixels(); ++i)
      visit(c, c * layout.channel_stride() + i * layout.pixel_stride());
  }
}

void standardize(const Standardization& steps, const ImageLayout& layout, std::span<const float> in,
                 std::span<float> out) {
  const auto count = static_cast<double>(in.size());
  double centre = 0;
  double spread = 1;
  if (steps.samplewise_center || steps.samplewise_std_normalization) {
    centre = std::accumulate(in.begin(), in.end(), 0.0) / count;
  }
  if (steps.samplewise_std_normalization) {
    double squares = 0;
    for (const float value : in) squares += (value - centre) * (value - centre);
    spread = std::sqrt(squares / count) + kEpsilon;
  }
  visit_values(layout, [&](int64_t c, int64_t i) {
    double value = (in[i] - centre) / spread;
    if (!steps.mean.empty()) value -= steps.mean[c];
    if (!steps.stddev.empty()) value /= steps.stddev[c] + kEpsilon;
    out[i] = static_cast<float>(value);
  });
}

}  // namespace

Config to_config(const Standardization& steps) {
  Config saved = Config::Map{{"samplewise_center", steps.samplewise_center},
                             {"samplewise_std_normalization", steps.samplewise_std_normalization}};
  if (!steps.mean.empty()) saved["mean"] = Config::List(steps.mean.begin(), steps.mean.end());
  if (!steps.stddev.empty())
    saved["stddev"] = Config::List(steps.stddev.begin(), steps.stddev.end());
  if (steps.channels_first) saved["channels_first"] = *steps.channels_first;
  return saved;
}

Standardization standardization_in(const Config& saved) {
  Standardization steps{saved.at("samplewise_center").as_bool(),
                        saved.at("samplewise_std_normalization").as_bool(),
                        numbers_in(saved, "mean"), numbers_in(saved, "stddev")};
  if (const Config* first = saved.find("channels_first")) steps.channels_first = first->as_bool();
  return steps;
}

void learn_channels(const Dataset& dataset, Standardization& steps) {
  const ImageLayout layout = image_layout(dataset, steps.channels_first);
  Tensor image(DType::Float64, {layout.values()});
  const std::span<const double> values = image.values<double>();
  std::vector<double> sums(layout.channels);
  std::vector<double> squares(layout.channels);
  for (int64_t row = 0; row < dataset.size(); ++row) {
    const int64_t source_row = dataset.source_row(row);
    dataset.source().gather(0, {&source_row, 1}, {}, image);
    visit_values(layout, [&](int64_t c, int64_t i) {
      sums[c] += values[i];
      squares[c] += values[i] * values[i];
    });
  }
  const auto count = static_cast<double>(dataset.size() * layout.pixels());
  steps.mean.resize(layout.channels);
  steps.stddev.resize(layout.channels);
  for (int64_t c = 0; c < layout.channels; ++c) {
    if (!std::isfinite(squares[c]))
      reject("{}: holds values that are NaN or infinite", dataset.name());
    steps.mean[c] = sums[c] / count;
    steps.stddev[c] = std::sqrt(std::max(0.0, squares[c] / count - steps.mean[c] * steps.mean[c]));
  }
}

Dataset standardized(const Dataset& dataset, const Standardization& steps) {
  const ImageLayout layout = image_layout(dataset, steps.channels_first);
  for (const std::vector<double>* values : {&steps.mean, &steps.stddev}) {
    if (!values->empty() && std::ssize(*values) != layout.channels) {
      reject("{}: has {} channels, but the model was standardized for {}", dataset.name(),
             layout.channels, values->size());
    }
  }
  Field field = dataset.source().schema().fields[0];
  field.finite = field.finite || field.dtype == DType::UInt8;
  field.dtype = DType::Float32;
  field.scaled = true;
  return map_field(
      dataset, 0, std::move(field),
      [steps, layout](std::span<const float> in, std::span<float> out, std::optional<uint64_t>) {
        standardize(steps, layout, in, out);
      });
}

}  // namespace tahr::data
