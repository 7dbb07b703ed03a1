#include "recipe/report/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "recipe/report/html.h"

namespace tahr::recipe {
namespace {

using Points = std::vector<Curve::Point>;

constexpr double kLeft = 44;
constexpr double kRight = 292;
constexpr double kTop = 8;
constexpr double kBottom = 160;
constexpr size_t kMostStretches = 250;
constexpr size_t kMostMarkers = 30;

// 1, 2 or 5 times a power of ten, so that about five of them cover the span.
double round_step(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (span <= 5 * factor * power) return factor * power;
  }
  return 10 * power;
}

struct Range {
  double low = INFINITY;
  double high = -INFINITY;

  void cover(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double place(double value, double start, double end) const {
    return std::lerp(start, end, high > low ? (value - low) / (high - low) : 0.5);
  }
};

// Keeps the lowest and the highest point of each stretch, so that no spike is lost.
Points thinned(const Points& points) {
  if (points.size() <= 2 * kMostStretches) return points;
  Points kept;
  for (size_t stretch = 0; stretch < kMostStretches; ++stretch) {
    const Curve::Point* begin = points.data() + points.size() * stretch / kMostStretches;
    const Curve::Point* end = points.data() + points.size() * (stretch + 1) / kMostStretches;
    const auto [low, high] = std::ranges::minmax_element(begin, end, {}, &Curve::Point::value);
    kept.insert(kept.end(), {*std::min(low, high), *std::max(low, high)});
  }
  return kept;
}

std::string tick_label(double value) {
  const double size = std::abs(value);
  if (size >= 1e6 && size < 1e9) return fmt::format("{:g}M", value / 1e6);
  return size >= 1e3 && size < 1e6 ? fmt::format("{:g}k", value / 1e3) : fmt::format("{:g}", value);
}

// Widens the range to whole steps.
std::string draw_value_axis(Range& values) {
  const double size = std::max(std::abs(values.low), std::abs(values.high));
  if (values.high - values.low <= size * 1e-4) {
    const double margin = size > 0 ? size / 2 : 1;
    values = {size > 0 ? values.low - margin : 0, values.high + margin};
  }
  const double step = round_step(values.high - values.low);
  const auto first = static_cast<int64_t>(std::floor(values.low / step));
  const auto last = static_cast<int64_t>(std::ceil(values.high / step));
  values = {static_cast<double>(first) * step, static_cast<double>(last) * step};
  std::string svg;
  for (int64_t tick = first; tick <= last; ++tick) {
    const double value = static_cast<double>(tick) * step;
    svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
                       kLeft, kRight, values.place(value, kBottom, kTop), kLeft - 6,
                       tick_label(value));
  }
  return svg;
}

std::string draw_epoch_axis(const Range& epochs) {
  const auto step = static_cast<int64_t>(round_step(std::max(epochs.high - epochs.low, 5.0)));
  const auto add = [](double x, double y, const std::string& text) {
    return fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x, y, text);
  };
  std::string svg = add((kLeft + kRight) / 2, kBottom + 31, "epoch");
  const auto first = static_cast<int64_t>(std::ceil(epochs.low / static_cast<double>(step)));
  for (int64_t epoch = first * step; static_cast<double>(epoch) <= epochs.high; epoch += step) {
    const auto at = static_cast<double>(epoch);
    svg += add(epochs.place(at, kLeft, kRight), kBottom + 17, tick_label(at));
  }
  return svg;
}

std::string draw_curve(const Points& points, const Range& epochs, const Range& values) {
  std::string line;
  std::string markers;
  for (const auto& [epoch, value] : thinned(points)) {
    const double x = epochs.place(epoch, kLeft, kRight);
    const double y = values.place(value, kBottom, kTop);
    line += fmt::format("{:.1f},{:.1f} ", x, y);
    if (points.size() > kMostMarkers) continue;
    markers += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>epoch {}: {}</title></circle>)", x, y,
        with_commas(epoch), brief_number(value));
  }
  return fmt::format(R"(<polyline points="{}"/>{})", line, markers);
}

}  // namespace

std::string draw_chart(std::vector<Curve> curves, bool from_zero) {
  Range epochs;
  Range values;
  for (Curve& curve : curves) {
    // A value too large for float32 would also overflow the axis.
    std::erase_if(curve.points, [](Curve::Point p) { return !(std::abs(p.value) < 1e39); });
    for (auto& [epoch, value] : curve.points) {
      if (std::abs(value) < 1e-46) value = 0;
      epochs.cover(epoch);
      values.cover(value);
    }
  }
  if (epochs.low > epochs.high) return "<p>No finite values.</p>";
  if (from_zero) values.cover(0);

  std::string legend;
  std::string svg = draw_value_axis(values) + draw_epoch_axis(epochs);
  for (const Curve& curve : curves) {
    if (curve.points.empty()) continue;
    const char* colour = &curve == &curves.front() ? "first" : "second";
    legend += fmt::format(R"(<span class="{}">&#9679; {} {}</span> )", colour, escape(curve.name),
                          brief_number(curve.points.back().value));
    svg +=
        fmt::format("\n<g class=\"{}\">{}</g>", colour, draw_curve(curve.points, epochs, values));
  }
  return fmt::format(
      "<p class=\"legend\">{}</p><svg viewBox=\"0 0 300 195\" role=\"img\">{}</svg>\n", legend,
      svg);
}

}  // namespace tahr::recipe
