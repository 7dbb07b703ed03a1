// Convolutions and pooling. The gradients of a convolution have the forms that XLA recognises and
// hands to cuDNN.

#include <fmt/core.h>

#include <cmath>

#include "backend/xla/lower/rules.h"

namespace tahr::backend::xla {
namespace {

using namespace hlo;
using graph::Window;
using Pair = Convolution::Pair;

/// Sequences, or stacks of images, as [images, height, width, channels].
Shape as_images(const Shape& x) {
  if (x.size() == 3) return {x[0], x[1], 1, x[2]};
  const auto image = x.end() - 3;
  return {element_count({x.begin(), image}), image[0], image[1], image[2]};
}

Array as_images(Array x) { return reshape(x, as_images(x.shape())); }

Shape filter_shape(const Shape& filter, const Window& window) {
  return {window.size[0], window.size[1], filter[filter.size() - 2], filter.back()};
}

/// How a window slides over images.
struct Slide {
  Slide(const Window& given, const Shape& images) : window(given) {
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t length = images[1 + axis];
      stops[axis] = window.output_length(axis, length);
      before[axis] = window.padding_before(axis, length);
      beyond[axis] =
          (stops[axis] - 1) * window.strides[axis] + window.reach(axis) - before[axis] - length;
      after[axis] = std::max<int64_t>(beyond[axis], 0);
    }
  }

  /// Whether the windows lie edge to edge.
  bool tiles() const {
    const auto along = [&](int axis) {
      return window.size[axis] == window.strides[axis] || stops[axis] == 1;
    };
    return along(0) && along(1);
  }

  const Window& window;
  Pair stops{};
  Pair before{};
  Pair beyond{};  // How far the last window reaches past the end; negative if it stops short.
  Pair after{};
};

/// The images, cropped or padded to what the windows cover.
Array covered(Array images, const Slide& slide, double padding) {
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t unread = slide.after[axis] - slide.beyond[axis];
    images = slice(images, 1 + axis, 0, images.shape()[1 + axis] - unread);
    images = pad(images, 1 + axis, slide.before[axis], slide.after[axis], padding);
  }
  return images;
}

/// [images, down, tap row, across, tap column, channels]
Shape tile_shape(const Shape& images, const Slide& slide) {
  return {images[0],      slide.stops[0],       slide.window.size[0],
          slide.stops[1], slide.window.size[1], images[3]};
}

Array tap_numbers(Code& code, const Shape& tiles) {
  const Type type = {Element::Int32, tiles};
  return iota(code, type, 2) * static_cast<double>(tiles[4]) + iota(code, type, 4);
}

Array spread(Array pooled, const Shape& tiles) { return broadcast(pooled, tiles, {0, 1, 3, 5}); }

std::string window_attributes(const Slide& slide) {
  const Window& window = slide.window;
  return fmt::format(
      "window_dimensions = {}, window_strides = {}, padding = dense<[[0, 0], [{}, {}], [{}, {}], "
      "[0, 0]]> : tensor<4x2xi64>",
      array_attribute({1, window.size[0], window.size[1], 1}),
      array_attribute({1, window.strides[0], window.strides[1], 1}), slide.before[0],
      slide.after[0], slide.before[1], slide.after[1]);
}

// Gathers windows that overlap or leave gaps into tile_shape(). Only their argmax needs this, and
// their gradient does not read that, so it is usually dropped as unused.
Array as_tiles(Array images, const Slide& slide) {
  for (int axis = 1; axis >= 0; --axis) {
    const Type places = {Element::Int32, {slide.stops[axis], slide.window.size[axis]}};
    const auto stride = static_cast<double>(slide.window.strides[axis]);
    images = gather(images, 1 + axis,
                    iota(images.code(), places, 0) * stride + iota(images.code(), places, 1));
  }
  return images;
}

}  // namespace

Array lower_conv(const Site& site) {
  const Array x = as_images(site.input(0));
  const Slide slide(site.node.get<Window>(), x.shape());
  const Array filter = reshape(site.input(1), filter_shape(site.input(1).shape(), slide.window));
  const Convolution how = {.axes = "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]",
                           .strides = slide.window.strides,
                           .before = slide.before,
                           .after = slide.after,
                           .filter_dilations = slide.window.dilations,
                           .feature_groups = x.shape()[3] / filter.shape()[2]};
  return reshape(convolve(x, filter, how, as_images(site.shape()), site.arithmetic), site.shape());
}

Array lower_conv_input_grad(const Site& site) {
  const Shape images = as_images(site.shape());
  const Slide slide(site.node.get<Window>(), images);
  const Shape whole = filter_shape(site.input(1).shape(), slide.window);
  const int64_t groups = images[3] / whole[2];
  Array filter = site.input(1);
  if (groups > 1) {
    filter = reshape(filter, {whole[0], whole[1], whole[2], groups, whole[3] / groups});
    filter = transpose(filter, {0, 1, 3, 2, 4});
  }
  filter = reverse(reshape(filter, {whole[0], whole[1], images[3], whole[3] / groups}), {0, 1});
  Convolution how = {.axes = "[b, 0, 1, f]x[0, 1, o, i]->[b, 0, 1, f]",
                     .input_dilations = slide.window.strides,
                     .filter_dilations = slide.window.dilations,
                     .feature_groups = groups};
  for (int axis = 0; axis < 2; ++axis) {
    how.before[axis] = slide.window.reach(axis) - 1 - slide.before[axis];
    how.after[axis] = slide.window.reach(axis) - 1 - slide.beyond[axis];
  }
  return reshape(convolve(as_images(site.input(0)), filter, how, images, site.arithmetic),
                 site.shape());
}

Array lower_conv_filter_grad(const Site& site) {
  const Array x = as_images(site.input(0));
  const Slide slide(site.node.get<Window>(), x.shape());
  const Shape filter = filter_shape(site.shape(), slide.window);
  const Convolution how = {.axes = "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f]",
                           .strides = slide.window.dilations,
                           .before = slide.before,
                           .after = slide.beyond,
                           .filter_dilations = slide.window.strides,
                           .batch_groups = x.shape()[3] / filter[2]};
  return reshape(convolve(x, as_images(site.input(1)), how, filter, site.arithmetic), site.shape());
}

Arrays lower_max_pool(const Site& site) {
  Code& code = site.replica.code();
  const Array x = as_images(site.input(0));
  const Slide slide(site.node.get<Window>(), x.shape());
  const Shape tiles = tile_shape(x.shape(), slide);
  const Array maxima =
      slide.tiles() ? max(reshape(covered(x, slide, -INFINITY), tiles), {2, 4})
                    : code.emit("stablehlo.reduce_window", {x, filled(code, {}, -INFINITY)},
                                {{.shape = as_images(site.shape())}}, window_attributes(slide),
                                {combiner("maximum", Element::Float32)})[0];

  // Padding with NaN equals nothing. Where the maximum is NaN, no tap wins.
  const Array padded = covered(x, slide, NAN);
  const Array windows = slide.tiles() ? reshape(padded, tiles) : as_tiles(padded, slide);
  const Array wins = compare(windows, "EQ", spread(maxima, tiles));
  const Array argmax = min(select(wins, tap_numbers(code, tiles), INT32_MAX), {2, 4});
  return {reshape(maxima, site.shape()), reshape(argmax, site.shape())};
}

Array lower_max_pool_grad(const Site& site) {
  Code& code = site.replica.code();
  const Shape images = as_images(site.shape());
  const Slide slide(site.node.get<Window>(), images);
  const Array dy = as_images(site.input(0));
  if (!slide.tiles()) {
    const Array x = as_images(site.replica[site.node.inputs[1].input(0)]);
    const Region first_of_equals = {{Type(), Type()}, [](const Arrays& pair) {
                                      return Arrays{compare(pair[0], "GE", pair[1])};
                                    }};
    return reshape(code.emit("stablehlo.select_and_scatter", {x, dy, filled(code, {}, 0)},
                             {x.type()}, window_attributes(slide),
                             {first_of_equals, combiner("add", Element::Float32)})[0],
                   site.shape());
  }

  // Each pixel is in one window, so this is elementwise, and fuses with what is around it.
  const Shape tiles = tile_shape(images, slide);
  const Array wins =
      compare(spread(as_images(site.input(1)), tiles), "EQ", tap_numbers(code, tiles));
  Array dx = reshape(select(wins, spread(dy, tiles), 0),
                     {images[0], tiles[1] * tiles[2], tiles[3] * tiles[4], images[3]});
  for (int axis = 0; axis < 2; ++axis) {
    dx = slice(dx, 1 + axis, slide.before[axis], dx.shape()[1 + axis] - slide.after[axis]);
    dx = pad(dx, 1 + axis, 0, slide.after[axis] - slide.beyond[axis]);
  }
  return reshape(dx, site.shape());
}

}  // namespace tahr::backend::xla
