// Layers that mark, repeat or reorder the steps of a sequence.

#include <tahr/nn/sequence_layers.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nn/array_ops.h"
#include "nn/layers/support.h"

namespace tahr {
namespace nn {
namespace {

class MaskingLayer : public LayerImpl {
 public:
  explicit MaskingLayer(OptionReader& reader, const MaskingOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), mask_value_(options.mask_value) {
    // The mask value may be NaN or infinite, which number() refuses.
    const Config* given = reader.take("mask_value");
    if (given != nullptr && given->is_number() && !std::isfinite(given->as_number())) {
      mask_value_ = given->as_number();
    }
    if (std::isfinite(mask_value_)) {
      reader.number("mask_value", mask_value_);
    } else {
      reader.record("mask_value", mask_value_);
    }
  }

 private:
  Results respond(ForwardContext& /*context*/, const Arguments& arguments) override {
    const Value x = arguments.inputs[0];
    const Value differs = std::isnan(mask_value_) ? equal(x, x) : 1 - equal(x, mask_value_);
    const Value mask = max(differs, {row_axis(x.shape(), -1)});
    return {{select(mask_for(mask, x), x, 0)}, {mask}};
  }

  double mask_value_;
};

class RepeatVectorLayer : public LayerImpl {
 public:
  explicit RepeatVectorLayer(OptionReader& reader, const RepeatVectorOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)), count_(options.n) {
    reader.count("n", count_);
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    expect_rank(inputs[0].shape(), 2, "(batch, features)");
    return {broadcast(expand_dims(inputs[0], 1), {kBatch, count_, inputs[0].shape()[1]})};
  }

  int64_t count_;
};

class PermuteLayer : public LayerImpl {
 public:
  explicit PermuteLayer(OptionReader& reader, const PermuteOptions& options = {})
      : LayerImpl(reader, CommonOptions::of(options)) {
    std::vector<int64_t> dims = options.dims;
    reader.integers("dims", dims);
    std::vector<int64_t> all(dims.size());
    std::iota(all.begin(), all.end(), 1);
    if (dims.empty() || !std::ranges::is_permutation(dims, all)) {
      reader.refuse("dims", "expected each axis from 1 on, once");
    }
    order_.insert(order_.end(), dims.begin(), dims.end());
  }

 private:
  bool takes_integers() const override { return true; }

  Values forward(ForwardContext& /*context*/, const Values& inputs) override {
    const auto rank = static_cast<int>(order_.size());
    expect_rank(inputs[0].shape(), rank, fmt::format("(batch, and {} more axes)", rank - 1));
    return {transpose(inputs[0], order_)};
  }

  graph::Axes order_ = {0};
};

}  // namespace

LayerPtr read_masking(OptionReader& reader) { return std::make_shared<MaskingLayer>(reader); }
LayerPtr read_repeat_vector(OptionReader& reader) {
  return std::make_shared<RepeatVectorLayer>(reader);
}
LayerPtr read_permute(OptionReader& reader) { return std::make_shared<PermuteLayer>(reader); }

}  // namespace nn

Layer Masking(const MaskingOptions& options) {
  return nn::make_layer<nn::MaskingLayer>("Masking", options);
}

Layer RepeatVector(const RepeatVectorOptions& options) {
  return nn::make_layer<nn::RepeatVectorLayer>("RepeatVector", options);
}

Layer Permute(const PermuteOptions& options) {
  return nn::make_layer<nn::PermuteLayer>("Permute", options);
}

}  // namespace tahr
