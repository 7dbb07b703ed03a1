// TensorFlow's convolutions and pooling. Its CPU kernels lack groups, and some of them dilation and
// unequal strides, so those are spelt out.

#include <numeric>

#include "formats/serving/tensorflow/tensorflow_target.h"
#include "graph/ops.h"
#include "graph/stand_ins.h"

namespace tahr::formats::serving {
namespace {

using graph::Padding;
using graph::Value;
using graph::Window;

std::vector<int64_t> for_all_axes(const std::array<int64_t, 2>& pair) {
  return {1, pair[0], pair[1], 1};
}

NodeAttributes stepping(const std::array<int64_t, 2>& strides, Padding padding) {
  return NodeAttributes()
      .integers("strides", for_all_axes(strides))
      .text("padding", padding == Padding::Same ? "SAME" : "VALID");
}

Value for_images(Value filter) {
  Shape shape = filter.shape();
  if (shape.size() == 3) shape.insert(shape.begin(), 1);
  return reshape(filter, shape);
}

/// The filter with zeros between the taps.
Value dilated(Value filter, int axis, int64_t dilation) {
  const int64_t taps = filter.shape()[axis];
  if (dilation == 1 || taps == 1) return filter;
  std::vector<Value> parts;
  parts.reserve(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    parts.push_back(pad(slice(filter, axis, tap, tap + 1), axis, tap == 0 ? 0 : dilation - 1, 0));
  }
  return concat(parts, axis);
}

/// The filter with zeros where it meets another group's channels.
Value ungrouped(Value filter, int64_t channels) {
  const int64_t depth = filter.shape()[2];
  const int64_t share = filter.shape()[3] / (channels / depth);
  std::vector<Value> parts;
  for (int64_t group = 0; group * depth < channels; ++group) {
    const Value own = slice(filter, 3, group * share, (group + 1) * share);
    parts.push_back(pad(own, 2, group * depth, channels - (group + 1) * depth));
  }
  return concat(parts, 3);
}

}  // namespace

Ref TensorFlowTarget::on_images(const Ref& x, const Sliding& sliding,
                                const std::function<Ref(const Ref&, const Sliding&)>& slide) {
  if (sliding.axes() == 2) return slide(x, sliding);
  const Window& along = sliding.window;
  const Sliding across = {.window = {.size = {1, along.size[0]},
                                     .strides = {1, along.strides[0]},
                                     .dilations = {1, along.dilations[0]},
                                     .padding = along.padding,
                                     .before = {0, along.before[0]},
                                     .after = {0, along.after[0]}},
                          .lengths = {1, sliding.lengths[0]},
                          .channels = sliding.channels};
  const Ref y = slide(add_like_first("ExpandDims", {x, index(1)}), across);
  return add_like_first("Squeeze", {y}, NodeAttributes().integers("squeeze_dims", {1}));
}

Ref TensorFlowTarget::padded(const Ref& x, const Sliding& sliding) {
  const std::vector<Margins> margins = {{}, sliding.margins(0), sliding.margins(1), {}};
  const auto is_none = [](const Margins& m) { return m.before.number == 0 && m.after.number == 0; };
  return is_none(margins[1]) && is_none(margins[2]) ? x : pad(x, margins, {});
}

Ref TensorFlowTarget::slide_filter(std::string_view op, Ref x, const Sliding& sliding,
                                   Value filter) {
  const Window& window = sliding.window;
  if (window.padding == Padding::Valid) x = padded(x, sliding);
  return add_like_first(op, {x, fixed(filter)},
                        stepping(window.strides, window.padding)
                            .integers("dilations", for_all_axes(window.dilations)));
}

Ref TensorFlowTarget::convolve_each_channel(const Ref& x, const Sliding& sliding, Value filter) {
  constexpr std::string_view kOp = "DepthwiseConv2dNative";
  const Shape& shape = filter.shape();
  filter = graph::reshape(filter, {shape[0], shape[1], sliding.channels, kUnknown});
  Sliding even = sliding;
  auto& [down, across] = even.window.strides;
  if (sliding.lengths[0].number == 1) down = across;
  if (sliding.lengths[1].number == 1) across = down;
  const std::array<int64_t, 2>& dilations = sliding.window.dilations;
  const bool is_dilated = dilations != Window().dilations;
  if (down == across && !is_dilated) return slide_filter(kOp, x, even, filter);

  // The places that a dilated window joins are neighbours in one of several smaller images.
  const int64_t stride = is_dilated ? 1 : std::gcd(down, across);
  const auto convolved = [&](const Ref& images) {
    return add_like_first(kOp, {images, fixed(filter)}, stepping({stride, stride}, Padding::Valid));
  };
  Ref y = padded(x, sliding);
  if (is_dilated) {
    Lengths extra;
    for (const int axis : {0, 1}) {
      const Margins margins = sliding.margins(axis);
      const Length whole = sliding.lengths[axis] + margins.before + margins.after;
      const int64_t dilation = dilations[axis];
      extra.insert(extra.end(), {0, (whole + (dilation - 1)) / dilation * dilation - whole});
    }
    const Ref block = lengths({dilations[0], dilations[1]});
    const Ref ends = reshape(lengths(extra), {2, 2});
    y = convolved(add_like_first("SpaceToBatchND", {y, block, ends}));
    y = add_like_first("BatchToSpaceND", {y, block, ends});
  } else {
    y = convolved(y);
  }
  for (const int axis : {0, 1}) {
    const int64_t step = even.window.strides[axis] / stride;
    if (step > 1) y = slice(y, axis + 1, 0, graph::kFarEnd, step);
  }
  return y;
}

Ref TensorFlowTarget::convolve(const Ref& x, const Sliding& sliding, Value filter,
                               const Epilogue& epilogue) {
  filter = for_images(filter);
  const int64_t depth = filter.shape()[2];
  const int64_t groups = sliding.channels / depth;
  return on_images(x, sliding, [&](const Ref& images, const Sliding& plane) {
    if (groups == 1) return finish(slide_filter("Conv2D", images, plane, filter), epilogue);
    if (depth == 1) return finish(convolve_each_channel(images, plane, filter), epilogue);
    const int64_t share = filter.shape()[3] / groups;
    Refs parts;
    for (int64_t group = 0; group < groups; ++group) {
      parts.push_back(slide_filter("Conv2D",
                                   slice(images, 3, group * depth, (group + 1) * depth, 1), plane,
                                   graph::slice(filter, 3, group * share, (group + 1) * share)));
    }
    return finish(concat(parts, 3), epilogue);
  });
}

Ref TensorFlowTarget::convolve_transposed(const Ref& x, const Sliding& sliding, Value filter,
                                          int64_t channels, std::array<int64_t, 2> tails,
                                          const Epilogue& epilogue) {
  if (sliding.axes() == 1) tails = {0, tails[0]};
  return on_images(x, sliding, [&](const Ref& images, const Sliding& plane) {
    const Window& window = plane.window;
    Value plain = ungrouped(for_images(filter), channels);
    Lengths extent;
    bool is_same = true;
    for (const int axis : {0, 1}) {
      plain = dilated(plain, axis, window.dilations[axis]);
      const int64_t cut = window.before[axis] + window.after[axis];
      const int64_t full = window.reach(axis) + tails[axis];
      extent.push_back((plane.lengths[axis] - 1) * window.strides[axis] + full - cut);
      is_same = is_same && full - cut == window.strides[axis] && window.before[axis] == cut / 2 &&
                (cut == 0 || tails[axis] == 0);
    }
    const auto uncut = [&](int axis) {
      return is_same ? extent[axis] : extent[axis] + (window.before[axis] + window.after[axis]);
    };
    const Ref shape = lengths({length(images, 0), uncut(0), uncut(1), channels});
    Ref y =
        add("Conv2DBackpropInput", {shape, fixed(plain), images}, kFloat32,
            stepping(window.strides, is_same ? Padding::Same : Padding::Valid).type("T", kFloat32));
    for (int axis = 0; axis < 2 && !is_same; ++axis) {
      const int64_t before = window.before[axis];
      if (before + window.after[axis] > 0) y = slice(y, axis + 1, before, extent[axis] + before, 1);
    }
    return finish(y, epilogue);
  });
}

Ref TensorFlowTarget::pool(const Function& function, const Ref& x, const Sliding& sliding) {
  return on_images(x, sliding, [&](const Ref& images, const Sliding& plane) {
    const Window& window = plane.window;
    return add_like_first(
        function == kMeanOver ? "AvgPool" : "MaxPool", {images},
        stepping(window.strides, window.padding).integers("ksize", for_all_axes(window.size)));
  });
}

}  // namespace tahr::formats::serving
