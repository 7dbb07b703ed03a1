#pragma once

#include <cstdint>

#include "backend/cpu/kernels/prefetcher.h"

namespace tahr::backend::cpu {

/// A matrix with element (i, j) at data[i * row + j * column].
struct MatrixView {
  const float* data = nullptr;
  int64_t row = 0;
  int64_t column = 1;

  MatrixView transposed() const { return {data, column, row}; }
  MatrixView from(int64_t i, int64_t j) const { return {data + i * row + j * column, row, column}; }

  void prefetch(int64_t rows, int64_t columns, Prefetcher& prefetcher) const {
    if (rows <= 0 || columns <= 0) return;
    if (column == 1) return prefetcher.add(data, rows, columns, row);
    prefetcher.add(data, columns, rows, column);
  }
};

/// The right factor of a product, cut into panels of columns: element (p, j) of panel q is at
/// data[q * panel + p * step + j].
struct Panels {
  const float* data = nullptr;
  int64_t step = 0;
  int64_t panel = 0;
};

/// The columns in each panel of a matrix with `n` of them.
int64_t panel_width(int64_t n);

/// The floats that pack() writes for a k by n matrix.
int64_t packed_size(int64_t k, int64_t n);

/// Copies a k by n matrix, one of whose strides is 1, into contiguous panels padded with zeros.
/// `width` is the panel_width() of the matrix, of which this may be some of the panels.
void pack(MatrixView b, int64_t k, int64_t n, int64_t width, float* packed);

/// to[j * to_row + i] = from[i * from_row + j]
void transpose(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
               int64_t to_row);

/// Describes what pack() wrote, given where it is.
Panels packed_panels(int64_t k, int64_t n, const float* packed = nullptr);

/// Describes a row-major matrix where it lies.
Panels plain_panels(int64_t n, int64_t row, const float* data = nullptr);

/// A product of at least this many rows prefetches A and C itself, if it has a Prefetcher.
inline constexpr int64_t kPacedRows = 24;

/// C = A B for an m by k matrix A. Tables of offsets may stand in for strides, which makes a
/// convolution, or a product of chosen rows, the same kernel with no copying.
struct Product {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixView a;
  const int32_t* a_rows = nullptr;     ///< Replaces a.row.
  const int32_t* a_columns = nullptr;  ///< Replaces a.column.
  Panels b;
  float* c = nullptr;
  int64_t c_row = 0;
  const int32_t* c_rows = nullptr;   ///< Replaces c_row.
  bool accumulate = false;           ///< Adds to C.
  const float* bias = nullptr;       ///< Added to each row.
  bool relu = false;                 ///< Applied last.
  bool may_skip_zeros = false;       ///< Lets gemm() turn to multiply_sparse().
  bool bfloat16 = false;             ///< Lets gemm() round an unpacked B, and A.
  Prefetcher* prefetcher = nullptr;  ///< Advanced by m * n * k in all.
  const float* next_b = nullptr;     ///< Tells gemm() where the next product's unpacked B starts.

  /// A series of `count` products of this shape, whose operands lie at fixed strides.
  struct Series {
    int64_t count = 1;
    int64_t a = 0;
    int64_t b = 0;
    int64_t c = 0;
  } series;

  /// Parts of the product: at most `count` rows from `i`, or of the depth from `p`.
  Product rows(int64_t i, int64_t count) const;
  Product depth(int64_t p, int64_t count) const;
};

void multiply(const Product& product);

}  // namespace tahr::backend::cpu
