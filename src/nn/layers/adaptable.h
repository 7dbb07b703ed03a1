#pragma once

#include <optional>
#include <utility>

#include "core/fail.h"
#include "nn/layers/support.h"
#include "nn/weights/initializers.h"

namespace tahr::nn {

/// A layer whose first weight LoRA can adapt. With the option `lora_rank` that weight is frozen,
/// and the product of two small ones, which are the layer's last, is added to it.
class AdaptableLayer : public LayerImpl {
 protected:
  AdaptableLayer(OptionReader& reader, CommonOptions common)
      : LayerImpl(reader, std::move(common)) {
    reader.integer("lora_rank", rank_);
    reader.number("lora_alpha", alpha_, kNonNegative);
    if (rank_ && (*rank_ < 0 || *rank_ > kLargestCount)) {
      reader.refuse("lora_rank", "it must be positive, or null");
    }
    if (rank_ == 0) rank_.reset();
    if (rank_) {
      reader.record("lora_alpha", alpha_.emplace(alpha_.value_or(static_cast<double>(*rank_))));
    } else {
      reader.omit("lora_rank");
      reader.omit("lora_alpha");
    }
  }

  const Weight& add_adaptable(Weight weight) {
    if (rank_ && !weight.constraint.is_null())
      reject("LoRA cannot keep to a constraint on its {}", weight.name);
    weight.trainable = !rank_;
    name_ = weight.name;
    return *(adapted_ = &add_weight(std::move(weight)));
  }

  /// Call this after every other weight is added.
  void add_adapters() {
    if (!rank_) return;
    Shape down = adapted_->shape;
    const int64_t width = std::exchange(down.back(), *rank_);
    down_ = &add_weight(
        {"lora_" + name_ + "_a", down, resolve_initializer("he_uniform"), adapted_->regularizer});
    up_ = &add_weight({"lora_" + name_ + "_b",
                       {*rank_, width},
                       resolve_initializer("zeros"),
                       adapted_->regularizer});
  }

  Value read_adapted(ForwardContext& context) const {
    const Value base = context.read(*adapted_);
    return rank_ ? base + matmul(context.read(*down_), context.read(*up_)) * scale() : base;
  }

  Value look_up_adapted(ForwardContext& context, Value indices) const {
    const Value base = context.look_up(*adapted_, indices);
    return rank_ ? base + matmul(context.look_up(*down_, indices), context.read(*up_) * scale())
                 : base;
  }

 private:
  double scale() const { return *alpha_ / static_cast<double>(*rank_); }

  std::optional<int64_t> rank_;
  std::optional<double> alpha_;
  std::string name_;
  const Weight* adapted_ = nullptr;
  const Weight* down_ = nullptr;
  const Weight* up_ = nullptr;
};

/// Initializers take an array of three axes for a convolution's kernel. This gives `kernel`'s draws
/// the spread of a matrix with so many rows, as Keras's EinsumDense has it.
void draw_as_matrix(Weight& kernel, int64_t rows);

}  // namespace tahr::nn
