#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels/product.h"

namespace tahr::backend::cpu {

/// A convolution's product with too few columns to fill a vector, as for an image that a network
/// draws. Its vectors run along the patch instead, and their lanes are added up last.
class ThinProduct {
 public:
  /// One vector of a patch.
  struct Part {
    int32_t offset;
    int32_t count;  ///< The lanes in use.
    int32_t first;  ///< The number of its first element in the patch.
  };

  /// `patch` has the offsets that Product::a_columns would.
  ThinProduct(std::span<const int32_t> patch, int64_t columns);

  /// For each pixel.
  double cycles() const;

  /// The floats of the packed weights, or of the sums of their gradient.
  int64_t packed_size() const;

  /// Between the weights, or their gradient, as a patch by the columns, and the packed form.
  void pack(const float* weights, float* packed) const;
  void unpack(const float* packed, float* weights) const;

  /// As multiply(), for a product with `a_rows`, and with the packed weights as `b.data`.
  void multiply(const Product& product) const;

  /// Adds to `sums` the gradient from `pixels` rows of dy, whose patches start at `origins`.
  void add_gradient(const float* x, const int32_t* origins, const float* dy, int64_t pixels,
                    float* sums) const;

 private:
  int64_t columns_;
  int64_t lanes_;
  std::vector<Part> parts_;
};

}  // namespace tahr::backend::cpu
