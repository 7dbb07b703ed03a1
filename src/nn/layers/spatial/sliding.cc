#include "nn/layers/spatial/sliding.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/image_ops.h"
#include "graph/stand_ins.h"

namespace tahr::nn {
namespace {

using graph::Padding;
using graph::Window;

// The window along `count` of the slide's axes, from `first` on.
Window window_of(const Slide& slide, int first, int count) {
  Window window = {.padding = slide.padding == "same" ? Padding::Same : Padding::Valid};
  for (int axis = 0; axis < count; ++axis) {
    window.size[axis] = slide.size[first + axis];
    window.strides[axis] = slide.strides[first + axis];
    window.dilations[axis] = slide.dilations[first + axis];
    if (slide.padding == "causal") window.before[axis] = window.reach(axis) - 1;
  }
  return window;
}

// A volume is a stack of images, so its window has two parts: in each image, and through the stack.
Window plane_window(const Slide& slide) {
  const int count = std::min(slide.layout.rank, 2);
  return window_of(slide, slide.layout.rank - count, count);
}

Window depth_window(const Slide& slide) { return window_of(slide, 0, 1); }

bool moves_in_depth(const Slide& slide) {
  return slide.layout.rank == 3 && (slide.size[0] > 1 || slide.strides[0] > 1);
}

// Gives `function` the volumes as images whose rows are their planes.
template <typename Function>
Value along_depth(Value volumes, const Function& function) {
  return split_axis(function(merge_axes(volumes, 2, 2)), volumes, 2, 2);
}

void expect_fit(Value x, const Slide& slide) {
  const int rank = slide.layout.rank;
  for (int axis = 0; axis < rank; ++axis) {
    const Window window = window_of(slide, axis, 1);
    const int64_t length = x.shape()[axis + 1];
    if (length == kUnknown || window.output_length(0, length) > 0) continue;
    if (rank == 1)
      reject("its window spans {} steps, but the sequence has {}", window.reach(0), length);
    constexpr std::array kNames = {"depth", "height", "width"};
    reject("its window spans {} pixels, but the image's {} is {}", window.reach(0),
           kNames[3 - rank + axis], length);
  }
}

Value identity(graph::Graph& graph, int64_t side, int64_t most, std::string_view what) {
  if (side > most) reject("{} may be {} at most, got {}", what, most, side);
  std::vector<int32_t> indices(side);
  std::iota(indices.begin(), indices.end(), 0);
  return one_hot(graph.constant(Tensor::of<int32_t>({side}, indices)), side);
}

// The filter that gives each channel one copy for each of the window's planes, side by side.
Value plane_selector(graph::Graph& graph, int64_t planes, int64_t channels) {
  const Value each = identity(graph, planes, 1024, "a kernel's depth");
  return reshape(broadcast(reshape(each, {planes, 1, planes}), {planes, channels, planes}),
                 {planes, 1, 1, channels * planes});
}

// A volume's filter, for images whose channels are as plane_selector() leaves them.
Value plane_filter(Value filter) {
  const Shape& shape = filter.shape();
  return reshape(transpose(filter, {1, 2, 3, 0, 4}),
                 {shape[1], shape[2], shape[3] * shape[0], shape[4]});
}

// A transposed convolution is the input gradient of an ordinary one. This gives `window` that one's
// padding along an axis, and returns the transposed one's output length for an input of length 1.
int64_t set_transposed_padding(Window& window, int axis, std::optional<int64_t> output_padding) {
  const int64_t reach = window.reach(axis);
  const int64_t stride = window.strides[axis];
  int64_t full = 0;
  if (window.padding == Padding::Valid) {
    full = output_padding ? reach + *output_padding : std::max(reach, stride);
  } else {
    full = output_padding ? reach % 2 + *output_padding : stride;
  }
  const int64_t cut = std::max<int64_t>(reach - full, 0);
  window.before[axis] = cut / 2;
  window.after[axis] = cut - cut / 2;
  return full;
}

// `window` slides along the axes of x from `first` on, which are the slide's from `first` - 1 on.
Value transposed(Value x, Value filter, Window window, int first, int count, int64_t channels,
                 const Shape& output_padding) {
  Shape shape = x.shape();
  shape.back() = channels;
  Shape tails(count);  // The zeros at an axis's end, which only a known length implies.
  for (int axis = 0; axis < count; ++axis) {
    std::optional<int64_t> extra;
    if (!output_padding.empty()) extra = output_padding[first - 1 + axis];
    int64_t& length = shape[first + axis];
    check_size({length, window.strides[axis]});
    const int64_t full = set_transposed_padding(window, axis, extra);
    if (length == kUnknown) {
      tails[axis] = std::max<int64_t>(full - window.reach(axis), 0);
    } else {
      length = (length - 1) * window.strides[axis] + full;
    }
  }
  window.padding = Padding::Valid;
  check_size(shape);
  Value y = conv_transpose(x, filter, window, shape);
  for (int axis = 0; axis < count; ++axis) y = pad(y, first + axis, 0, tails[axis]);
  return y;
}

Value window_sums(Value x, const Window& window, double weight) {
  Shape shape(window.size.begin(), window.size.begin() + graph::window_axes(x.shape()));
  shape.insert(shape.end(), {1, known_length(x.shape(), -1)});
  check_size(shape);
  return conv(x, broadcast(x.graph().scalar(weight), shape), window);
}

Value window_means(Value x, const Window& window) {
  if (window.padding == Padding::Valid) {
    return window_sums(x, window, 1.0 / static_cast<double>(window.size[0] * window.size[1]));
  }
  const Value ones = select(x, 1.0, 1.0);
  return window_sums(x, window, 1) / window_sums(stop_gradient(ones), window, 1);
}

Value pool(Value x, const Slide& slide, Value (*function)(Value, const Window&)) {
  expect_fit(x, slide);
  const Value planes = function(x, plane_window(slide));
  if (!moves_in_depth(slide)) return planes;
  return along_depth(planes, [&](Value rows) { return function(rows, depth_window(slide)); });
}

// Patches that lie side by side only change the order of the elements.
Value adjacent_patches(Value x, const Slide& slide) {
  const int rank = slide.layout.rank;
  Shape cut = {kBatch};
  Shape result = {kBatch};
  graph::Axes order(2 * rank + 2);
  std::iota(order.begin(), order.end(), 0);
  for (int axis = 0; axis < rank; ++axis) {
    const Window window = window_of(slide, axis, 1);
    const int64_t length = x.shape()[axis + 1];
    const int64_t count = result.emplace_back(window.output_length(0, length));
    const int64_t covered = count * window.size[0];
    const int64_t before = window.padding_before(0, length);
    x = covered <= length ? slice(x, axis + 1, 0, covered)
                          : pad(x, axis + 1, before, covered - length - before);
    cut.insert(cut.end(), {count, window.size[0]});
    order[1 + axis] = 1 + 2 * axis;
    order[1 + rank + axis] = 2 + 2 * axis;
  }
  cut.push_back(x.shape().back());
  result.push_back(kUnknown);
  return reshape(transpose(reshape(x, cut), order), result);
}

}  // namespace

Value convolve(Value x, Value filter, const Slide& slide) {
  expect_fit(x, slide);
  if (moves_in_depth(slide)) {
    const Value selector = plane_selector(x.graph(), slide.size[0], known_length(x.shape(), -1));
    x = along_depth(x, [&](Value rows) { return conv(rows, selector, depth_window(slide)); });
  }
  return conv(x, slide.layout.rank == 3 ? plane_filter(filter) : filter, plane_window(slide));
}

Value convolve_transposed(Value x, Value filter, const Slide& slide, const Shape& output_padding) {
  const int rank = slide.layout.rank;
  const int64_t filters = filter.shape()[rank];
  if (rank < 3) return transposed(x, filter, plane_window(slide), 1, rank, filters, output_padding);
  const Value planes = transposed(x, plane_filter(filter), plane_window(slide), 2, 2,
                                  filters * slide.size[0], output_padding);
  if (!moves_in_depth(slide)) return planes;
  const Value selector = plane_selector(x.graph(), slide.size[0], filters);
  return along_depth(planes, [&](Value rows) {
    return transposed(rows, selector, depth_window(slide), 1, 1, filters, output_padding);
  });
}

Value pool_maxima(Value x, const Slide& slide) { return pool(x, slide, graph::max_pool); }

Value pool_means(Value x, const Slide& slide) { return pool(x, slide, window_means); }

Value crop(Value x, int axis, int64_t before, int64_t after) {
  const int64_t length = x.shape()[axis];
  if (before == 0 && after == 0) return x;
  if (length == kUnknown) {
    const int64_t stop = after == 0 ? graph::kFarEnd : -after;
    return stand_in(graph::Intent::Slice, {x}, x.shape(), {axis, before, stop, 1});
  }
  if (before + after >= length) {
    reject("it crops {} from an axis of length {}, which leaves nothing", before + after, length);
  }
  return slice(x, axis, before, length - after);
}

Value extract_patches(Value images, const Slide& slide) {
  const Value x = slide.layout.enter(cast(images, DType::Float32));
  expect_fit(x, slide);
  Shape shape = slide.size;
  shape.push_back(known_length(x.shape(), -1));
  check_size(shape);
  if (slide.strides == slide.size && std::ranges::max(slide.dilations) == 1 &&
      std::ranges::count(x.shape(), kUnknown) == 0) {
    return slide.layout.leave(adjacent_patches(x, slide));
  }
  shape.push_back(element_count(shape));
  const Value each = identity(x.graph(), shape.back(), 8192, "a patch's number of elements");
  return slide.layout.leave(convolve(x, reshape(each, shape), slide));
}

}  // namespace tahr::nn
