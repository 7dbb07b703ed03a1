#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/cpu/kernels/sliding.h"

namespace tahr::backend::cpu {

class Prefetcher;

/// A convolution's forward pass or, if either flag is set, those gradients in one pass.
struct ConvJob {
  Sliding conv;
  bool input_gradient = false;
  bool filter_gradient = false;
  int64_t images = 1;  ///< In a whole batch.
  int64_t groups = 1;  ///< Of the channels, and of the filters. Each filter sees its own group.
  bool is_training = false;

  bool is_forward() const { return !input_gradient && !filter_gradient; }
};

/// Some rows of one image's output. The operands still point at the whole image, of which a kernel
/// touches only what the rows' windows reach. An image's bands run in order, and each finishes the
/// rows of dx that no later window reaches: by adding to the others too, or by gathering from the
/// rows of dy before its own.
struct RowBand {
  int64_t begin = 0;
  int64_t end = 0;
};

/// The operands for a few images. Those that the job does not need are null.
struct ConvWork {
  int64_t images = 0;
  const float* x = nullptr;
  const float* packed = nullptr;
  const float* bias = nullptr;
  bool relu = false;
  float* y = nullptr;
  const float* dy = nullptr;
  const float* argmax = nullptr;  ///< If `dy` is the gradient of a max-pool of y.
  float* dx = nullptr;
  float* sums = nullptr;  ///< The filter's gradient so far, in the kernel's own layout.
  float* scratch = nullptr;
  Prefetcher* ahead = nullptr;  ///< A kernel may advance this during its work.
  std::optional<RowBand> band;
};

/// One way to do a job, on one thread.
class ConvKernel {
 public:
  struct Needs {
    std::string name;
    double cycles = 0;        ///< For each image.
    double batch_cycles = 0;  ///< Once for each batch, to pack and to finish.
    int64_t min_images = 1;
    int64_t best_images = 1;
    int64_t band_rows = 0;  ///< Bands start at multiples of this. Zero if the kernel takes none.
    bool gathers = false;
    int64_t scratch = 0;
    int64_t packed = 0;
    int64_t pack_tasks = 1;
    int64_t sums = 0;
  };

  virtual ~ConvKernel() = default;

  const Needs& needs() const { return needs_; }

  virtual void pack(const float* filter, int64_t task, float* packed, float* scratch) const = 0;
  virtual void run(const ConvWork& work) const = 0;

  /// Turns the sums over a whole batch into the filter's gradient.
  virtual void finish(const float* sums, float* gradient, float* scratch) const = 0;

 protected:
  Needs needs_;
};

using ConvKernelPtr = std::shared_ptr<const ConvKernel>;

/// Any job of one group, as matrix products that read the image in place.
ConvKernelPtr make_direct_conv(const ConvJob& job);

/// Any job of one group, through oneDNN.
ConvKernelPtr make_onednn_conv(const ConvJob& job);

/// F(4x4, 3x3) on pieces of the window. Null unless windows overlap, with no dilation.
ConvKernelPtr make_winograd_conv(const ConvJob& job);

/// Winograd's method along a sequence. Null unless the image is one pixel wide, and windows
/// overlap.
ConvKernelPtr make_winograd_1d(const ConvJob& job);

/// A job in which each channel is a group.
ConvKernelPtr make_depthwise_conv(const ConvJob& job);

/// Any job, a group at a time.
ConvKernelPtr make_grouped_conv(const ConvJob& job);

/// The cheapest of the kernels above that can do the job.
ConvKernelPtr choose_dense_conv(const ConvJob& job);

/// Gradients that visit only the non-zeros of dy, which is the gradient of `pool` if there is one.
/// `alive` is the share expected. Tiles with too many go to `dense`. Null if it would not pay.
ConvKernelPtr make_sparse_conv(const ConvJob& job, const std::optional<Sliding>& pool, double alive,
                               const ConvKernelPtr& dense);

/// The gradient of a filter too large to keep a copy of in each lane: each task takes a block of
/// channels and filters through the whole batch.
class SplitFilterGradient {
 public:
  explicit SplitFilterGradient(const ConvJob& job);

  const ConvKernel& kernel() const { return *kernel_; }
  int64_t tasks() const;
  int64_t scratch() const;
  double cycles() const;  ///< For each image.

  void run(int64_t task, const ConvWork& work, float* gradient) const;

 private:
  Sliding whole_;
  Sliding block_;
  ConvKernelPtr kernel_;
};

}  // namespace tahr::backend::cpu
