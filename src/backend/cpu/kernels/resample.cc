#include "backend/cpu/kernels/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace tahr::backend::cpu {
namespace {

using graph::Fill;
using graph::Interpolation;

double radius_of(Interpolation interpolation) {
  constexpr std::array kRadii = {0.5, 1.0, 2.0, 3.0, 5.0};
  return kRadii[static_cast<int>(interpolation)];
}

// `distance` is below the radius.
double weight_at(Interpolation interpolation, double distance) {
  const double d = distance;
  if (interpolation == Interpolation::Linear) return 1 - d;
  if (interpolation == Interpolation::Cubic) {  // Keys's, with a = -0.5.
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : ((2.5 - 0.5 * d) * d - 4) * d + 2;
  }
  const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(x) / x; };
  return sinc(std::numbers::pi * d) * sinc(std::numbers::pi * d / radius_of(interpolation));
}

// Where an index lies in an axis that goes on as `fill` says; -1 if on the constant.
int64_t inside(int64_t index, int64_t length, Fill fill) {
  if (index >= 0 && index < length) return index;
  if (fill == Fill::Constant) return -1;
  if (fill == Fill::Nearest) return index < 0 ? 0 : length - 1;
  const int64_t period = fill == Fill::Wrap ? length : 2 * length;
  const int64_t phase = (index % period + period) % period;
  return phase < length ? phase : period - 1 - phase;
}

// The two indices around a place, and their weights.
struct Neighbours {
  Neighbours(double given, int64_t length, const graph::Warping& warping) {
    constexpr double kFar = 0x1p40;
    double place = std::abs(given) < kFar ? given : kFar;
    if (warping.interpolation == Interpolation::Nearest) place = std::round(place);
    auto low = static_cast<int64_t>(place);
    if (static_cast<double>(low) > place) --low;
    const auto beyond = static_cast<float>(place - static_cast<double>(low));
    indices = {inside(low, length, warping.fill), inside(low + 1, length, warping.fill)};
    weights = {1 - beyond, beyond};
  }

  std::array<int64_t, 2> indices;
  std::array<float, 2> weights;
};

// Calls visit(target, source, weight) with the offsets of pixels. A source on the constant is -1.
template <typename Visit>
void for_each_term(const ImageWarp& warp, const float* motion, const Visit& visit) {
  const auto [warping, height, width, channels] = warp;
  const double sine = std::sin(double{motion[0]});
  const double cosine = std::cos(double{motion[0]});
  const double middle_y = 0.5 * static_cast<double>(height - 1);
  const double middle_x = 0.5 * static_cast<double>(width - 1);
  const double origin_y = middle_y - double{motion[3]} * static_cast<double>(height);
  const double origin_x = middle_x - double{motion[4]} * static_cast<double>(width);
  for (int64_t y = 0, target = 0; y < height; ++y) {
    const double down = (static_cast<double>(y) - middle_y) * motion[1];
    for (int64_t x = 0; x < width; ++x, target += channels) {
      const double across = (static_cast<double>(x) - middle_x) * motion[2];
      const Neighbours rows(origin_y + sine * across + cosine * down, height, warping);
      const Neighbours columns(origin_x + cosine * across - sine * down, width, warping);
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t i = rows.indices[corner / 2];
        const int64_t j = columns.indices[corner % 2];
        const float weight = rows.weights[corner / 2] * columns.weights[corner % 2];
        if (weight != 0) visit(target, i < 0 || j < 0 ? -1 : (i * width + j) * channels, weight);
      }
    }
  }
}

}  // namespace

Blend::Blend(const graph::Resampling& resampling, int64_t from, int64_t to) : Blend(from, to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = resampling.antialias ? std::max(step, 1.0) : 1;
  const double radius = radius_of(resampling.interpolation) * stretch;
  for (int64_t place = 0; place < to; ++place) {
    std::vector<Term>& terms = places_[place];
    if (resampling.interpolation == Interpolation::Nearest) {
      terms.push_back({static_cast<int32_t>((2 * place + 1) * from / (2 * to)), 1});
      continue;
    }
    const double middle = (static_cast<double>(place) + 0.5) * step - 0.5;
    double total = 0;
    for (auto source = std::max<int64_t>(0, std::llround(middle - radius));
         source < from && static_cast<double>(source) < middle + radius; ++source) {
      const double distance = std::abs(static_cast<double>(source) - middle);
      if (distance >= radius) continue;
      const double weight = weight_at(resampling.interpolation, distance / stretch);
      terms.push_back({static_cast<int32_t>(source), static_cast<float>(weight)});
      total += weight;
    }
    for (Term& term : terms) term.weight = static_cast<float>(term.weight / total);
  }
}

Blend Blend::transposed() const {
  Blend result(std::ssize(places_), from_);
  for (int32_t place = 0; place < std::ssize(places_); ++place) {
    for (const auto [source, weight] : places_[place]) {
      result.places_[source].push_back({place, weight});
    }
  }
  return result;
}

int64_t Blend::terms() const {
  int64_t count = 0;
  for (const std::vector<Term>& place : places_) count += std::ssize(place);
  return count;
}

void Blend::run(const float* x, int64_t outer, int64_t inner, float* y) const {
  for (int64_t line = 0; line < outer; ++line, x += from_ * inner) {
    for (const std::vector<Term>& terms : places_) {
      if (terms.empty()) std::fill_n(y, inner, 0.F);
      for (const Term& term : terms) {
        const float* source = x + term.source * inner;
        const float weight = term.weight;
        if (&term == terms.data()) {  // NOLINT(bugprone-branch-clone): blind behind the pragmas.
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) y[i] = weight * source[i];
        } else {
#pragma omp simd
          for (int64_t i = 0; i < inner; ++i) y[i] += weight * source[i];
        }
      }
      y += inner;
    }
  }
}

void ImageWarp::forward(const float* x, const float* motion, float* y) const {
  std::fill_n(y, height * width * channels, 0.F);
  for_each_term(*this, motion, [&](int64_t target, int64_t source, float weight) {
    for (int64_t c = 0; c < channels; ++c) {
      y[target + c] += weight * (source < 0 ? warping.fill_value : x[source + c]);
    }
  });
}

void ImageWarp::backward(const float* dy, const float* motion, float* dx) const {
  std::fill_n(dx, height * width * channels, 0.F);
  for_each_term(*this, motion, [&](int64_t target, int64_t source, float weight) {
    for (int64_t c = 0; source >= 0 && c < channels; ++c) dx[source + c] += weight * dy[target + c];
  });
}

}  // namespace tahr::backend::cpu
