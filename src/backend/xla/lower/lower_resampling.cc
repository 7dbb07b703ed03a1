// Resize and Warp, as weighted sums of gathered pixels.

#include <algorithm>

#include "backend/cpu/kernels/resample.h"
#include "backend/xla/lower/rules.h"
#include "core/fail.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::Fill;
using graph::Op;

/// One of the two pixels around a place, along one axis.
struct Neighbour {
  Array index;  // Int32, within the axis.
  Array weight;
  Array is_inside;
};

// `index` is a whole number held as a float.
Neighbour neighbour(Array index, Array weight, int64_t pixels, Fill fill) {
  const auto length = static_cast<double>(pixels);
  Array place = index;
  if (fill == Fill::Wrap || fill == Fill::Reflect) {
    const double period = fill == Fill::Wrap ? length : 2 * length;
    place = binary("remainder", binary("remainder", index, period) + period, period);
    place = select(compare(place, "LT", length), place, (period - 1) - place);
  }
  const Array inside = clamp(place, 0, length - 1);
  return {convert(inside, Element::Int32), weight, compare(inside, "EQ", place)};
}

std::vector<Neighbour> neighbours(Array place, int64_t pixels, const graph::Warping& warping) {
  if (warping.interpolation == graph::Interpolation::Nearest) {
    return {neighbour(unary("round_nearest_afz", place), filled(place.code(), place.type(), 1),
                      pixels, warping.fill)};
  }
  const Array low = unary("floor", place);
  return {neighbour(low, 1 - (place - low), pixels, warping.fill),
          neighbour(low + 1, place - low, pixels, warping.fill)};
}

/// Where each pixel of [images, height, width] is read from: down, then across.
Arrays sources(Array motions, const Shape& grid) {
  const auto motion = [&](int which) {
    return reshape(slice(motions, 1, which, which + 1), {grid[0], 1, 1});
  };
  const auto height = static_cast<double>(grid[1]);
  const auto width = static_cast<double>(grid[2]);
  const Array sine = unary("sine", motion(0));
  const Array cosine = unary("cosine", motion(0));
  const Array down = (iota(motions.code(), {.shape = grid}, 1) - (height - 1) / 2) * motion(1);
  const Array across = (iota(motions.code(), {.shape = grid}, 2) - (width - 1) / 2) * motion(2);
  return {((height - 1) / 2 - motion(3) * height) + sine * across + cosine * down,
          ((width - 1) / 2 - motion(4) * width) + cosine * across - sine * down};
}

}  // namespace

Array lower_resize(const Site& site) {
  const auto& resampling = site.node.get<graph::Resampling>();
  const int axis = resampling.axis;
  const Array x = site.input(0);
  const int64_t from = x.shape()[axis];
  const int64_t to = site.shape()[axis];
  const cpu::Blend blend = site.node.op == Op::Resize
                               ? cpu::Blend(resampling, from, to)
                               : cpu::Blend(resampling, to, from).transposed();
  int64_t width = 1;
  for (const auto& terms : blend.places()) width = std::max(width, std::ssize(terms));
  Tensor indices(DType::Int32, {to, width});
  Tensor weights(DType::Float32, {to, width});
  for (int64_t place = 0; place < to; ++place) {
    int64_t next = place * width;
    for (const auto [source, weight] : blend.places()[place]) {
      indices.values<int32_t>()[next] = source;
      weights.values<float>()[next++] = weight;
    }
  }
  const Array terms = gather(x, axis, constant(x.code(), indices));
  const Array factors = broadcast(constant(x.code(), weights), terms.shape(), {axis, axis + 1});
  return sum(select(compare(factors, "NE", 0), terms * factors, 0), {axis + 1});
}

Array lower_warp(const Site& site) {
  const auto& warping = site.node.get<graph::Warping>();
  const Array x = site.input(0);
  const Shape grid(x.shape().begin(), x.shape().end() - 1);
  const int64_t pixels = element_count(grid);
  if (pixels > INT32_MAX) {
    reject("a device moves at most {} pixels in a batch, got {}; lower the batch size", INT32_MAX,
           pixels);
  }
  const auto per_pixel = [&](Array array) { return broadcast(array, x.shape(), {0, 1, 2}); };
  const Arrays places = sources(site.input(1), grid);
  const Array first_row = iota(x.code(), {Element::Int32, grid}, 0) * static_cast<double>(grid[1]);
  const std::vector<Neighbour> columns = neighbours(places[1], grid[2], warping);
  Array total;
  for (const Neighbour& row : neighbours(places[0], grid[1], warping)) {
    for (const Neighbour& column : columns) {
      const Array index = (first_row + row.index) * static_cast<double>(grid[2]) + column.index;
      const Array is_inside = per_pixel(binary("and", row.is_inside, column.is_inside));
      const Array weight = per_pixel(row.weight * column.weight);
      Array term;
      if (site.node.op == Op::Warp) {
        const Array found = gather(reshape(x, {pixels, x.shape().back()}), 0, index);
        term = weight * select(is_inside, found, warping.fill_value);
      } else {
        term = reshape(scatter_add(select(is_inside, weight * x, 0), index, pixels), x.shape());
      }
      total = total ? total + term : term;
    }
  }
  return total;
}

}  // namespace tahr::backend::xla
