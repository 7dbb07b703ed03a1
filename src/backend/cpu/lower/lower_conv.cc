#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/conv/tap_products.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/pool.h"
#include "backend/cpu/lower/rules.h"
#include "core/fail.h"
#include "core/switches.h"
#include "graph/image_ops.h"
#include "graph/rewrites/patterns.h"

namespace tahr::backend::cpu {
namespace {

// The images in each row of a batch: more than one for a volume, which is a stack of them.
int64_t frames_of(const Shape& shape) {
  return element_count({shape.begin() + 1, shape.end() - 1 - graph::window_axes(shape)});
}

int64_t groups_of(const Shape& input, const Shape& filter) {
  return input.back() / filter[filter.size() - 2];
}

Sliding sliding_of(const Node& node, const Shape& input, int64_t filters) {
  const auto& window = node.get<graph::Window>();
  const int axes = graph::window_axes(input);
  const auto axis = [&](int a) -> SlidingAxis {
    const int64_t length = a < axes ? input[input.size() - 1 - axes + a] : 1;
    return {length,
            window.output_length(a, length),
            window.size[a],
            window.strides[a],
            window.dilations[a],
            window.padding_before(a, length)};
  };
  const Sliding sliding = {axis(0), axis(1), input.back(), filters};
  // The kernels index an image, with its padding, in 32 bits.
  constexpr double kMostElements = 1 << 29;
  const auto framed = [](const SlidingAxis& a) { return 1.0 * a.padded() + 1.0 * a.reach(); };
  if (framed(sliding.y) * framed(sliding.x) * std::max(input.back(), filters) > kMostElements) {
    reject("{} of images of shape {} is past the limit of 2^29 elements an image",
           to_string(node.op), to_string(input));
  }
  return sliding;
}

Sliding pool_of(const Node& node) {
  const Shape& input = node.op == Op::MaxPool ? node.inputs[0].shape() : node.types[0].shape;
  return sliding_of(node, input, input.back());
}

std::string name_of(const Sliding& conv) {
  return fmt::format("{}x{} [{}x{}x{} to {}x{}x{}]", conv.y.taps, conv.x.taps, conv.y.input,
                     conv.x.input, conv.channels, conv.y.output, conv.x.output, conv.filters);
}

BufferId add_packing(Lowering& lowering, const ConvKernelPtr& kernel, Value filter) {
  const ConvKernel::Needs& needs = kernel->needs();
  const BufferId packed = lowering.new_whole(needs.packed);
  lowering.add({
      .name = "pack filter " + to_string(filter.shape()),
      .inputs = {lowering.read(filter)},
      .outputs = {packed},
      .run =
          [=](const Call& call) { kernel->pack(call.in(0), call.task, call.out(0), call.scratch); },
      .tasks = needs.pack_tasks,
      .cycles = static_cast<double>(needs.packed),
      .scratch = needs.scratch,
  });
  return packed;
}

BufferId add_finishing(Lowering& lowering, const ConvKernelPtr& kernel, Value gradient) {
  const ConvKernel::Needs& needs = kernel->needs();
  const BufferId sums = lowering.new_whole(needs.sums);
  lowering.add({
      .name = "unpack filter gradient " + to_string(gradient.shape()),
      .inputs = {sums},
      .outputs = {lowering.write(gradient)},
      .run = [=](const Call& call) { kernel->finish(call.in(0), call.out(0), call.scratch); },
      .cycles = static_cast<double>(needs.sums),
      .scratch = needs.scratch,
  });
  return lowering.lanes_summed_into(sums, needs.sums);
}

// The rows of the input that a band's windows reach, or only those that it finishes by gathering.
Steps::Reach reach_of_inputs(int operand, const Sliding& window, bool gathers = false) {
  const SlidingAxis& y = window.y;
  const int64_t line = window.x.input * window.channels;
  const int64_t overlap = gathers ? 0 : std::max<int64_t>(0, y.reach() - y.stride);
  return {operand, y.stride * line, y.before * line, (overlap - y.before) * line};
}

// The steps are the rows of the output. A volume takes no bands, nor does a `unit` of zero.
Steps steps_of(const Sliding& window, int64_t frames, int64_t unit,
               std::vector<Steps::Reach> reaches) {
  const int64_t count = frames * window.y.output;
  return {count, frames > 1 || unit == 0 ? count : unit, std::move(reaches)};
}

std::optional<RowBand> band_of(const Call& call, int64_t rows) {
  return call.end - call.begin < rows ? std::optional(RowBand{call.begin, call.end}) : std::nullopt;
}

KernelCall tile_call(const std::string& name, const ConvKernel& kernel, int64_t frames) {
  const ConvKernel::Needs& needs = kernel.needs();
  return {.name = name + ": " + needs.name,
          .kind = KernelCall::Kind::Tile,
          .cycles = needs.cycles * static_cast<double>(frames),
          .min_rows = ceil_div(needs.min_images, frames),
          .best_rows = ceil_div(needs.best_images, frames),
          .scratch = needs.scratch,
          .looks_ahead = true};
}

// Whether a product for each tap beats a kernel that takes `other_cycles` for the batch.
bool prefers_taps(const ConvJob& job, double other_cycles) {
  constexpr int64_t kLargeFilter = 128 << 10;
  if (!enabled("tap-products")) return false;
  if (!enabled("tiled-convolution")) return std::isfinite(TapProducts::cycles_for(job));
  return job.conv.filter_size() >= kLargeFilter && TapProducts::cycles_for(job) < other_cycles;
}

// The kernel's cycles for the batch. A packed filter that outgrows L2 comes from memory again for
// each tile.
double cycles_in_tiles(const ConvJob& job, const ConvKernel& kernel) {
  const ConvKernel::Needs& needs = kernel.needs();
  const int64_t tiles = std::max(std::min<int64_t>(job.images, 8), job.images / needs.best_images);
  const int64_t streamed = needs.packed > (192 << 10) ? needs.packed * (tiles + 2) : 0;
  return needs.cycles * job.images + needs.batch_cycles + 0.5 * streamed;
}

// `affine.linear` is the convolution or one of its gradients.
void add_tap_products(Lowering& lowering, const ConvJob& job, const Affine& affine) {
  const Node& node = *affine.linear;
  const auto products = std::make_shared<const TapProducts>(job);
  const int64_t frames = job.images / lowering.max_rows();
  lowering.add({
      .name =
          fmt::format("{} {}{}: by taps", to_string(node.op), name_of(job.conv), affine.suffix()),
      .inputs = {lowering.read(node.inputs[0]), lowering.read(node.inputs[1]),
                 lowering.read(affine.bias)},
      .outputs = {lowering.write(affine.result)},
      .run =
          [=, relu = affine.relu](const Call& call) {
            products->run(call.task, {.images = call.rows * frames,
                                      .x = call.in(0),
                                      .packed = call.in(1),
                                      .bias = call.in(2),
                                      .relu = relu,
                                      .y = call.out(0),
                                      .dy = call.in(job.filter_gradient ? 1 : 0),
                                      .dx = call.out(0),
                                      .sums = call.out(0),
                                      .scratch = call.scratch});
          },
      .tasks = products->tasks(),
      .cycles = TapProducts::cycles_for(job),
      .scratch = TapProducts::scratch(),
  });
}

// The two gradients of one convolution. Either may be null.
struct Gradients {
  const Node* input = nullptr;
  const Node* filter = nullptr;
  Value dy;
  Sliding conv;
  int64_t groups = 1;
};

Gradients find_gradients(Lowering& lowering, const Node& node) {
  const bool is_input = node.op == Op::ConvInputGrad;
  const Value dy = node.inputs[is_input ? 0 : 1];
  const Shape& shape = is_input ? node.types[0].shape : node.inputs[0].shape();
  const Shape& filter = is_input ? node.inputs[1].shape() : node.types[0].shape;
  Gradients found = {
      .dy = dy, .conv = sliding_of(node, shape, filter.back()), .groups = groups_of(shape, filter)};
  (is_input ? found.input : found.filter) = &node;
  // Only the node just before is paired with this gradient, so that neither can depend on the
  // other.
  const Node& before = node.graph->nodes()[node.id - 1];
  if (!is_input && before.op == Op::ConvInputGrad && before.inputs[0] == dy &&
      before.attributes == node.attributes && before.types[0].shape == shape &&
      before.inputs[1].shape() == filter && node.inputs[0] != before.output() &&
      lowering.write(before.output()) != kNone) {
    found.input = &before;
    lowering.mark_done(before);
  }
  return found;
}

// The share of a gradient's elements that its masks, from ReLU and dropout, typically leave
// non-zero.
double expected_alive(Value gradient) {
  const Value value = source_of(gradient);
  if (graph::is_mask(value)) return 0.5 * expected_alive(value.input(1));
  return value.op() == Op::Mul ? expected_alive(value.input(0)) : 1;
}

// Whether a filter's gradient is better cut by channels than summed in lanes.
bool prefers_split(const ConvJob& job, const ConvKernel& in_lanes) {
  if (job.groups > 1) return false;
  if (!enabled("filter-gradient-in-lanes")) return true;
  constexpr int64_t kFewSums = 80 << 10;
  constexpr int64_t kTooManySums = 1 << 20;
  const ConvKernel::Needs& needs = in_lanes.needs();
  if (needs.sums <= kFewSums) return false;
  return needs.sums > kTooManySums || 16.0 * needs.sums > needs.cycles * job.images;
}

void add_split_gradient(Lowering& lowering, const Gradients& gradients) {
  const int64_t frames = frames_of(gradients.dy.shape());
  const int64_t images = lowering.max_rows() * frames;
  const ConvJob job = {.conv = gradients.conv, .filter_gradient = true, .images = images};
  const SplitFilterGradient split(job);
  if (prefers_taps(job,
                   split.cycles() * images + split.kernel().needs().batch_cycles * split.tasks())) {
    return add_tap_products(lowering, job,
                            {gradients.filter, {}, false, gradients.filter->output()});
  }
  lowering.add({
      .name = "ConvFilterGrad " + name_of(gradients.conv) + ": " + split.kernel().needs().name,
      .inputs = {lowering.read(gradients.filter->inputs[0]), lowering.read(gradients.dy)},
      .outputs = {lowering.write(gradients.filter->output())},
      .run =
          [=](const Call& call) {
            const ConvWork work = {.images = call.rows * frames,
                                   .x = call.in(0),
                                   .dy = call.in(1),
                                   .scratch = call.scratch};
            split.run(call.task, work, call.out(0));
          },
      .tasks = split.tasks(),
      .cycles = split.cycles() * static_cast<double>(images),
      .scratch = split.scratch(),
  });
}

void add_gradients(Lowering& lowering, const Gradients& gradients, const ConvKernelPtr& kernel,
                   Value dy, Value argmax) {
  const auto [input, filter, unpooled, conv, groups] = gradients;
  const int64_t frames = frames_of(unpooled.shape());
  const char* which = input == nullptr ? "Filter" : filter == nullptr ? "Input" : "InputAndFilter";
  KernelCall kernel_call =
      tile_call(fmt::format("Conv{}Grad {}", which, name_of(conv)), *kernel, frames);
  kernel_call.inputs = {lowering.read(dy), lowering.read(argmax), kNone, kNone};
  kernel_call.outputs = {kNone, kNone};
  if (input != nullptr) {
    kernel_call.inputs[2] = add_packing(lowering, kernel, input->inputs[1]);
    kernel_call.outputs[0] = lowering.write(input->output());
  }
  if (filter != nullptr) {
    kernel_call.inputs[3] = lowering.read(filter->inputs[0]);
    kernel_call.outputs[1] = add_finishing(lowering, kernel, filter->output());
  }
  const bool gathers = kernel->needs().gathers && input != nullptr;
  const int64_t line = conv.x.output * conv.filters;
  const int64_t height = conv.y.output;
  kernel_call.steps =
      steps_of(conv, frames, kernel->needs().band_rows,
               {{0, line, gathers ? (conv.y.reach() - 1) / conv.y.stride * line : 0},
                reach_of_inputs(3, conv),
                reach_of_inputs(4, conv, gathers)});
  kernel_call.run = [=](const Call& call) {
    kernel->run({.images = call.rows * frames,
                 .x = call.in(3),
                 .packed = call.in(2),
                 .dy = call.in(0),
                 .argmax = call.in(1),
                 .dx = call.out(0),
                 .sums = call.out(1),
                 .scratch = call.scratch,
                 .ahead = call.ahead,
                 .band = band_of(call, height)});
  };
  lowering.add(std::move(kernel_call));
}

}  // namespace

void lower_conv(Lowering& lowering, const Affine& affine) {
  const Node& node = *affine.linear;
  const Shape& input = node.inputs[0].shape();
  const Sliding conv = sliding_of(node, input, node.types[0].shape.back());
  const int64_t frames = frames_of(input);
  const ConvJob job = {.conv = conv,
                       .images = lowering.max_rows() * frames,
                       .groups = groups_of(input, node.inputs[1].shape()),
                       .is_training = lowering.trains()};
  const ConvKernelPtr kernel = choose_dense_conv(job);
  if (prefers_taps(job, cycles_in_tiles(job, *kernel)))
    return add_tap_products(lowering, job, affine);
  KernelCall kernel_call = tile_call("Conv " + name_of(conv) + affine.suffix(), *kernel, frames);
  kernel_call.inputs = {lowering.read(node.inputs[0]),
                        add_packing(lowering, kernel, node.inputs[1]), lowering.read(affine.bias)};
  kernel_call.outputs = {lowering.write(affine.result)};
  kernel_call.steps = steps_of(conv, frames, kernel->needs().band_rows, {reach_of_inputs(0, conv)});
  kernel_call.run = [kernel, frames, height = conv.y.output, relu = affine.relu](const Call& call) {
    kernel->run({.images = call.rows * frames,
                 .x = call.in(0),
                 .packed = call.in(1),
                 .bias = call.in(2),
                 .relu = relu,
                 .y = call.out(0),
                 .scratch = call.scratch,
                 .ahead = call.ahead,
                 .band = band_of(call, height)});
  };
  lowering.add(std::move(kernel_call));
}

void lower_conv_gradients(Lowering& lowering, const Node& node) {
  Gradients gradients = find_gradients(lowering, node);
  const Value dy = gradients.dy;
  ConvJob job = {gradients.conv, gradients.input != nullptr, gradients.filter != nullptr,
                 lowering.max_rows() * frames_of(dy.shape()), gradients.groups};
  ConvKernelPtr dense = choose_dense_conv(job);

  const bool pooled = dy.op() == Op::MaxPoolGrad;
  const Value cells = pooled ? dy.input(0) : dy;
  if (const double alive = expected_alive(cells); job.groups == 1 && (pooled || alive < 1)) {
    const auto pool = pooled ? std::optional(pool_of(dy.node())) : std::nullopt;
    const ConvKernelPtr sparse = make_sparse_conv(job, pool, alive, dense);
    // The sparse kernel is worth its per-lane sums if, even with them, it takes half of the dense
    // kernel's time.
    const auto pays = [&] {
      return !job.filter_gradient || !prefers_split(job, *sparse) ||
             (enabled("filter-gradient-in-lanes") &&
              2 * (sparse->needs().cycles + 6.0 * sparse->needs().sums / job.images) <
                  dense->needs().cycles);
    };
    if (sparse && pays()) {
      return add_gradients(lowering, gradients, sparse, cells, pooled ? dy.input(1) : Value());
    }
  }
  if (job.filter_gradient && prefers_split(job, *dense)) {
    add_split_gradient(lowering, gradients);
    if (!job.input_gradient) return;
    gradients.filter = nullptr;
    job.filter_gradient = false;
    dense = choose_dense_conv(job);
  }
  if (!job.filter_gradient && prefers_taps(job, cycles_in_tiles(job, *dense))) {
    return add_tap_products(lowering, job, {gradients.input, {}, false, gradients.input->output()});
  }
  add_gradients(lowering, gradients, dense, dy, {});
}

void lower_max_pool(Lowering& lowering, const Node& node) {
  const Sliding pool = pool_of(node);
  const int64_t frames = frames_of(node.types[0].shape);
  const BufferId maxima = lowering.write(node.output(0));
  lowering.add({
      .name = "MaxPool " + name_of(pool),
      .kind = KernelCall::Kind::Tile,
      .inputs = {lowering.read(node.inputs[0])},
      .outputs = {maxima != kNone ? maxima : lowering.new_batch(node.types[0].size()),
                  lowering.write(node.output(1))},
      .run =
          [=](const Call& call) {
            max_pool(pool, call.in(0), call.begin, call.end, call.out(0), call.out(1));
          },
      .cycles = 2 * pass_cycles(frames * pool.output_size() * pool.taps()),
      .steps = steps_of(pool, frames, 1, {reach_of_inputs(0, pool)}),
  });
}

void lower_max_pool_gradient(Lowering& lowering, const Node& node) {
  const Sliding pool = pool_of(node);
  const int64_t frames = frames_of(node.types[0].shape);
  lowering.add({
      .name = "MaxPoolGrad " + name_of(pool),
      .kind = KernelCall::Kind::Tile,
      .inputs = {lowering.read(node.inputs[0]), lowering.read(node.inputs[1])},
      .outputs = {lowering.write(node.output())},
      .run =
          [=](const Call& call) {
            max_unpool(pool, call.in(0), call.in(1), call.begin, call.end, call.out(0));
          },
      .cycles = 2 * pass_cycles(frames * pool.output_size() * pool.taps()),
      .steps = steps_of(pool, frames, 1, {reach_of_inputs(2, pool)}),
  });
}

}  // namespace tahr::backend::cpu
