// Matrix products, convolutions and pooling.

#include "support/interpreter/reference.h"

namespace tahr::test::reference {
namespace {

using graph::Window;

/// A window's way along one axis of an image.
struct Walk {
  Walk(const Window& window, int axis, int64_t length)
      : size(window.size[axis]), stride(window.strides[axis]), dilation(window.dilations[axis]) {
    const int64_t extent = (size - 1) * dilation + 1;
    if (window.padding == graph::Padding::Same) {
      while (stops * stride < length) ++stops;
      before = std::max<int64_t>((stops - 1) * stride + extent - length, 0) / 2;
    } else {
      before = window.before[axis];
      while (stops * stride + extent <= before + length + window.after[axis]) ++stops;
    }
  }

  /// Outside the image if the tap is on padding.
  int64_t place(int64_t stop, int64_t tap) const { return stop * stride + tap * dilation - before; }

  int64_t size;
  int64_t stride;
  int64_t dilation;
  int64_t stops = 0;
  int64_t before = 0;
};

/// Sequences, or stacks of images, as [images, height, width, channels].
Shape as_images(const Shape& x) {
  if (x.size() == 3) return {x[0], x[1], 1, x[2]};
  const auto image = x.end() - 3;
  return {element_count({x.begin(), image}), image[0], image[1], image[2]};
}

Shape slid_shape(Shape shape, const Window& window, int64_t channels) {
  const size_t first = shape.size() == 3 ? 1 : shape.size() - 3;
  for (size_t axis = first; axis + 1 < shape.size(); ++axis) {
    shape[axis] = Walk(window, static_cast<int>(axis - first), shape[axis]).stops;
  }
  shape.back() = channels;
  return shape;
}

/// Calls visit(output pixel, input pixel, tap) for each tap that is not on padding, in order.
/// Pixels are numbered through the whole batch.
template <typename Visit>
void for_each_tap(const Shape& input, const Window& window, const Visit& visit) {
  const Shape image = as_images(input);
  const Walk down(window, 0, image[1]);
  const Walk across(window, 1, image[2]);
  int64_t output = 0;
  for_each_index({image[0], down.stops, across.stops}, [&](const Index& stop) {
    for (int64_t tap = 0; tap < down.size * across.size; ++tap) {
      const int64_t row = down.place(stop[1], tap / across.size);
      const int64_t column = across.place(stop[2], tap % across.size);
      if (row < 0 || row >= image[1] || column < 0 || column >= image[2]) continue;
      visit(output, (stop[0] * image[1] + row) * image[2] + column, tap);
    }
    ++output;
  });
}

/// Calls visit(y, x, filter) with the flat positions of each product in a convolution.
template <typename Visit>
void for_each_product(const Shape& image, const Window& window, const Shape& filter,
                      const Visit& visit) {
  const int64_t channels = image.back();
  const int64_t depth = filter[filter.size() - 2];
  const int64_t filters = filter.back();
  const int64_t share = filters / (channels / depth);
  for_each_tap(image, window, [&](int64_t output, int64_t input, int64_t tap) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t row = tap * depth + c % depth;
      for (int64_t n = c / depth * share, end = n + share; n < end; ++n) {
        visit(output * filters + n, input * channels + c, row * filters + n);
      }
    }
  });
}

}  // namespace

Array matmul(const Array& x, const Array& w) {
  const int64_t depth = w.shape[0];
  const int64_t width = w.shape[1];
  Shape shape = x.shape;
  shape.back() = width;
  Array y(shape);
  for (int64_t row = 0; row < x.size() / depth; ++row) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t n = 0; n < width; ++n) {
        y[row * width + n] += x[row * depth + k] * w[k * width + n];
      }
    }
  }
  return y;
}

Array batch_matmul(const Array& a, const Array& b, graph::Transposes transposes) {
  const size_t last = a.shape.size() - 1;
  const int64_t m = a.shape[transposes.a ? last : last - 1];
  const int64_t k = a.shape[transposes.a ? last - 1 : last];
  const int64_t n = b.shape[transposes.b ? last - 1 : last];
  Shape shape = a.shape;
  shape[last - 1] = m;
  shape[last] = n;
  Array result(shape);
  for (int64_t at = 0; at < result.size(); ++at) {
    const int64_t matrix = at / (m * n);
    const int64_t i = at / n % m;
    const int64_t j = at % n;
    for (int64_t p = 0; p < k; ++p) {
      result[at] += a[matrix * m * k + (transposes.a ? p * m + i : i * k + p)] *
                    b[matrix * k * n + (transposes.b ? j * k + p : p * n + j)];
    }
  }
  return result;
}

Array matmul_weight_grad(const Array& x, const Array& dy) {
  const auto as_matrix = [](Array array) {
    array.shape = {array.size() / array.shape.back(), array.shape.back()};
    return array;
  };
  return matmul(transpose(as_matrix(x), {1, 0}), as_matrix(dy));
}

Array conv(const Array& x, const Array& filter, const Window& window) {
  Array y(slid_shape(x.shape, window, filter.shape.back()));
  for_each_product(x.shape, window, filter.shape,
                   [&](int64_t out, int64_t in, int64_t f) { y[out] += x[in] * filter[f]; });
  return y;
}

Array conv_input_grad(const Array& dy, const Array& filter, const Window& window,
                      const Shape& shape) {
  Array dx(shape);
  for_each_product(shape, window, filter.shape,
                   [&](int64_t out, int64_t in, int64_t f) { dx[in] += dy[out] * filter[f]; });
  return dx;
}

Array conv_filter_grad(const Array& x, const Array& dy, const Window& window, const Shape& shape) {
  Array filter(shape);
  for_each_product(x.shape, window, shape,
                   [&](int64_t out, int64_t in, int64_t f) { filter[f] += x[in] * dy[out]; });
  return filter;
}

std::vector<Array> max_pool(const Array& x, const Window& window, Margin& margin) {
  const int64_t channels = x.shape.back();
  Array y(slid_shape(x.shape, window, channels));
  Array winners(y.shape);
  std::ranges::fill(winners.values, -1);
  for_each_tap(x.shape, window, [&](int64_t output, int64_t input, int64_t tap) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t out = output * channels + c;
      const double value = x[input * channels + c];
      if (winners[out] < 0 || value > y[out] || std::isnan(value)) {
        y[out] = value;
        winners[out] = static_cast<double>(tap);
      }
    }
  });
  const double magnitude = x.magnitude();
  for_each_tap(x.shape, window, [&](int64_t output, int64_t input, int64_t) {
    for (int64_t c = 0; c < channels; ++c) {
      margin.note(x[input * channels + c], y[output * channels + c], magnitude);
    }
  });
  return {y, winners};
}

Array max_pool_grad(const Array& dy, const Array& argmax, const Window& window,
                    const Shape& shape) {
  const int64_t channels = shape.back();
  Array dx(shape);
  for_each_tap(shape, window, [&](int64_t output, int64_t input, int64_t tap) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t out = output * channels + c;
      if (argmax[out] == static_cast<double>(tap)) dx[input * channels + c] += dy[out];
    }
  });
  return dx;
}

}  // namespace tahr::test::reference
