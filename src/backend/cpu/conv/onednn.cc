#include <omp.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "backend/cpu/conv/conv.h"
#include "backend/cpu/kernels/isa.h"
#include "backend/cpu/kernels/reduce.h"

namespace tahr::backend::cpu {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

// A primitive keeps the thread count that it was made under, and ours each run on one thread.
class OneThread {
 public:
  OneThread() : before_(omp_get_max_threads()) { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_;
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

memory::desc floats(const memory::dims& dims, Tag tag) {
  return {dims, memory::data_type::f32, tag};
}

int64_t size_of(const memory::desc& desc) {
  return round_up(ceil_div(static_cast<int64_t>(desc.get_size()), sizeof(float)), kMostLanes);
}

dnnl::primitive_attr own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// oneDNN 2 takes an operation's arguments through a descriptor of their own.
template <typename Primitive, typename... Hint>
auto describer(const dnnl::primitive_attr& attributes, const Hint&... hint) {
  return [&](const auto&... arguments) {
    using Description = typename Primitive::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
    return Description(engine(), arguments..., hint..., attributes);
#else
    return Description(typename Primitive::desc(arguments...), attributes, engine(), hint...);
#endif
  };
}

struct Argument {
  int role;
  const memory::desc& desc;
  const float* data;
};

struct Primitive {
  Primitive() = default;
  explicit Primitive(const dnnl::primitive_desc_base& description)
      : primitive(description.get()), scratch(description.scratchpad_desc()) {}

  void run(std::initializer_list<Argument> arguments, float* scratch_memory) const {
    thread_local dnnl::stream stream(engine());
    std::unordered_map<int, memory> map = {
        {DNNL_ARG_SCRATCHPAD, {scratch, engine(), scratch_memory}}};
    for (const auto& [role, desc, data] : arguments) {
      map.emplace(role, memory(desc, engine(), const_cast<float*>(data)));
    }
    primitive.execute(stream, map);
  }

  dnnl::primitive primitive;
  memory::desc scratch;
};

Primitive reorder(const memory::desc& from, const memory::desc& to) {
  return Primitive(dnnl::reorder::primitive_desc(engine(), from, engine(), to, own_scratch()));
}

// Runs one image at a time, so that one primitive serves every tile.
class OneDnnConv : public ConvKernel {
 public:
  explicit OneDnnConv(const ConvJob& job) : job_(job), conv_(job.conv) {
    const OneThread one_thread;
    const auto& [y, x, channels, filters] = conv_;
    x_ = floats({1, channels, y.input, x.input}, Tag::nhwc);
    y_ = floats({1, filters, y.output, x.output}, Tag::nhwc);
    filter_ = floats({filters, channels, y.taps, x.taps}, Tag::hwio);
    const memory::desc any = floats({filters, channels, y.taps, x.taps}, Tag::any);
    const memory::dims strides = {y.stride, x.stride};
    const memory::dims gaps = {y.dilation - 1, x.dilation - 1};
    const memory::dims before = {y.before, x.before};
    const memory::dims after = {y.padded() - y.input - y.before, x.padded() - x.input - x.before};
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;
    const dnnl::primitive_attr attributes = own_scratch();

    const auto forward = describer<dnnl::convolution_forward>(attributes)(
        dnnl::prop_kind::forward_training, kDirect, x_, any, y_, strides, gaps, before, after);
    if (job.is_forward()) use_weights(forward);
    if (job.input_gradient) {
      use_weights(describer<dnnl::convolution_backward_data>(attributes, forward)(
          kDirect, x_, any, y_, strides, gaps, before, after));
    }
    if (job.filter_gradient) {
      const auto description = describer<dnnl::convolution_backward_weights>(attributes, forward)(
          kDirect, x_, any, y_, strides, gaps, before, after);
      filter_primitive_ = Primitive(description);
      sums_ = description.diff_weights_desc();
      unpacking_ = reorder(sums_, filter_);
      needs_.sums = size_of(sums_);
    }
    needs_.name = "oneDNN";
    needs_.cycles = (job.input_gradient && job.filter_gradient ? 1.4 : 0.7) *
                    static_cast<double>(conv_.filter_size() * conv_.pixels()) /
                    static_cast<double>(std::max<int64_t>(4, current_isa().lanes));
    needs_.scratch = needs_.sums +
                     std::max({size_of(data_primitive_.scratch), size_of(filter_primitive_.scratch),
                               size_of(packing_.scratch), size_of(unpacking_.scratch)});
  }

  void pack(const float* filter, int64_t /*task*/, float* packed, float* scratch) const override {
    const OneThread one_thread;
    packing_.run({{DNNL_ARG_FROM, filter_, filter}, {DNNL_ARG_TO, packed_, packed}}, scratch);
  }

  void run(const ConvWork& work) const override {
    const OneThread one_thread;
    for (int64_t image = 0; image < work.images; ++image) {
      const int64_t in = image * conv_.input_size();
      const int64_t out = image * conv_.output_size();
      const Argument weights = {DNNL_ARG_WEIGHTS, packed_, work.packed};
      if (job_.is_forward()) {
        data_primitive_.run(
            {{DNNL_ARG_SRC, x_, work.x + in}, weights, {DNNL_ARG_DST, y_, work.y + out}},
            work.scratch);
        apply_epilogue(work, work.y + out);
        continue;
      }
      const Argument dy = {DNNL_ARG_DIFF_DST, y_, work.dy + out};
      if (job_.input_gradient) {
        data_primitive_.run({dy, weights, {DNNL_ARG_DIFF_SRC, x_, work.dx + in}}, work.scratch);
      }
      if (job_.filter_gradient) {
        filter_primitive_.run(
            {dy, {DNNL_ARG_SRC, x_, work.x + in}, {DNNL_ARG_DIFF_WEIGHTS, sums_, work.scratch}},
            work.scratch + needs_.sums);
        accumulate(work.scratch, needs_.sums, work.sums);
      }
    }
  }

  void finish(const float* sums, float* gradient, float* scratch) const override {
    const OneThread one_thread;
    unpacking_.run({{DNNL_ARG_FROM, sums_, sums}, {DNNL_ARG_TO, filter_, gradient}}, scratch);
  }

 private:
  void apply_epilogue(const ConvWork& work, float* y) const {
    for (int64_t pixel = 0; pixel < conv_.pixels() && work.bias != nullptr; ++pixel) {
      accumulate(work.bias, conv_.filters, y + pixel * conv_.filters);
    }
    if (work.relu) rectify(y, conv_.output_size());
  }

  template <typename Description>
  void use_weights(const Description& description) {
    data_primitive_ = Primitive(description);
    packed_ = description.weights_desc();
    packing_ = reorder(filter_, packed_);
    needs_.packed = size_of(packed_);
  }

  ConvJob job_;
  Sliding conv_;
  memory::desc x_, y_, filter_, packed_, sums_;
  Primitive data_primitive_, filter_primitive_, packing_, unpacking_;
};

}  // namespace

ConvKernelPtr make_onednn_conv(const ConvJob& job) { return std::make_shared<OneDnnConv>(job); }

}  // namespace tahr::backend::cpu
