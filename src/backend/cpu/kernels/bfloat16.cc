// Products of bfloat16 with float32 sums, by AVX512-BF16, which Debian's Highway does not reach.
// Two neighbours along the depth make one 32-bit word, which the float kernels can move about.

#include <algorithm>

#include "backend/cpu/kernels/gemm.h"
#include "backend/cpu/kernels/isa.h"
#include "core/fail.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TAHR_BFLOAT16 __attribute__((target("avx512f,avx512bw,avx512bf16")))
#define TAHR_UNROLL _Pragma("GCC unroll 24")

namespace tahr::backend::cpu {
namespace {

constexpr int64_t kLanes = 16;
constexpr int kVectors = 4;
constexpr int64_t kPanel = kVectors * kLanes;
constexpr int64_t kWords = kBfloat16Depth / 2;
constexpr int64_t kBand = 96;                // Rows of A that are rounded at a time.
constexpr int64_t kBandStride = kBand + 16;  // An odd number of cache lines.
static_assert(kWords * (kBfloat16Width + kBandStride) <= kGemmScratch);

TAHR_BFLOAT16 inline __mmask16 first(int64_t count) {
  return static_cast<__mmask16>((1U << std::clamp<int64_t>(count, 0, kLanes)) - 1);
}

TAHR_BFLOAT16 inline __m512i rounded(const float* low, int64_t low_count, const float* high,
                                     int64_t high_count) {
  return reinterpret_cast<__m512i>(
      _mm512_cvtne2ps_pbh(_mm512_maskz_loadu_ps(first(high_count), high),
                          _mm512_maskz_loadu_ps(first(low_count), low)));
}

// `lines` runs of `depth` floats become runs of words, kWords apart.
TAHR_BFLOAT16 void pair_along(const float* from, int64_t stride, int64_t lines, int64_t depth,
                              float* to) {
  for (int64_t line = 0; line < lines; ++line, from += stride, to += kWords) {
    for (int64_t p = 0; p < depth; p += 2 * kLanes) {
      _mm512_storeu_si512(to + p / 2,
                          rounded(from + p, depth - p, from + p + kLanes, depth - p - kLanes));
    }
  }
}

// Each two of `depth` runs of `count` floats become one run of `width` words, padded with zeros.
TAHR_BFLOAT16 void pair_across(const float* from, int64_t stride, int64_t depth, int64_t count,
                               int64_t width, float* to) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  const __m512i interleaved = _mm512_add_epi32(
      _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(kLanes << 16));
  for (int64_t p = 0; p < depth; p += 2, from += 2 * stride, to += width) {
    for (int64_t j = 0; j < width; j += kLanes) {
      const __m512i halves =
          rounded(from + j, count - j, from + stride + j, p + 1 < depth ? count - j : 0);
      _mm512_storeu_si512(to + j, _mm512_permutexvar_epi16(interleaved, halves));
    }
  }
}

// The rows from `i` on, and the panel from column `j` on.
template <int kRows>
TAHR_BFLOAT16 void multiply_strip(const Product& p, MatrixView a, const float* b, int64_t i,
                                  int64_t j) {
  constexpr int64_t kPace = 32;
  __m512 sums[kRows * kVectors];
  float* c = p.c + i * p.c_row + j;
  TAHR_UNROLL
  for (int s = 0; s < kRows * kVectors; ++s) {
    sums[s] = _mm512_setzero_ps();
    __builtin_prefetch(c + s / kVectors * p.c_row + s % kVectors * kLanes);
  }
  for (int64_t left = ceil_div(p.k, 2); left > 0; left -= kPace) {
    if (p.prefetcher != nullptr) p.prefetcher->advance(kRows * kPanel * 2 * std::min(left, kPace));
    for (const float* end = b + std::min(left, kPace) * kPanel; b != end; b += kPanel) {
      __m512bh right[kVectors];
      TAHR_UNROLL
      for (int v = 0; v < kVectors; ++v)
        right[v] = reinterpret_cast<__m512bh>(_mm512_loadu_si512(b + v * kLanes));
      TAHR_UNROLL
      for (int s = 0; s < kRows * kVectors; ++s) {
        const auto word = reinterpret_cast<__m512bh>(_mm512_set1_ps(a.data[s / kVectors * a.row]));
        sums[s] = _mm512_dpbf16_ps(sums[s], word, right[s % kVectors]);
      }
      a.data += a.column;
    }
  }
  TAHR_UNROLL
  for (int s = 0; s < kRows * kVectors; ++s) {
    const int64_t column = s % kVectors * kLanes;
    const __mmask16 inside = first(p.n - j - column);
    float* to = c + s / kVectors * p.c_row + column;
    __m512 sum = sums[s];
    if (p.bias != nullptr) sum += _mm512_maskz_loadu_ps(inside, p.bias + j + column);
    if (p.accumulate) sum += _mm512_maskz_loadu_ps(inside, to);
    if (p.relu) sum = _mm512_maskz_max_ps(inside, _mm512_setzero_ps(), sum);
    _mm512_mask_storeu_ps(to, inside, sum);
  }
}

}  // namespace

bool has_bfloat16() {
  return current_isa().name == "avx512" && __builtin_cpu_supports("avx512bf16");
}

void multiply_bfloat16(const Product& product, MatrixView b, float* scratch) {
  const int64_t words = ceil_div(product.k, 2);
  float* band = scratch + kWords * kBfloat16Width;
  for (int64_t j = 0; j < product.n; j += kPanel) {
    const int64_t count = std::min(kPanel, product.n - j);
    if (b.column == 1) {
      pair_across(b.data + j, b.row, product.k, count, kPanel, scratch + j * words);
    } else {
      pair_along(b.from(0, j).data, b.column, count, product.k, band);
      transpose(band, kWords, count, words, scratch + j * words, kPanel);
    }
  }
  for (int64_t top = 0; top < product.m; top += kBand) {
    const int64_t rows = std::min(kBand, product.m - top);
    const MatrixView from = product.a.from(top, 0);
    if (from.column == 1) {
      pair_along(from.data, from.row, rows, product.k, band);
    } else {
      pair_across(from.data, from.column, product.k, rows, kBandStride, band);
    }
    const MatrixView a =
        from.column == 1 ? MatrixView{band, kWords} : MatrixView{band, 1, kBandStride};
    for (int64_t i = 0; i < rows;) {
      const int64_t height = rows - i >= 6 ? 6 : rows - i >= 2 ? 2 : 1;
      const auto strip = height == 6   ? multiply_strip<6>
                         : height == 2 ? multiply_strip<2>
                                       : multiply_strip<1>;
      for (int64_t j = 0; j < product.n; j += kPanel)
        strip(product, a.from(i, 0), scratch + j * words, top + i, j);
      i += height;
    }
  }
}

}  // namespace tahr::backend::cpu

#else

namespace tahr::backend::cpu {

bool has_bfloat16() { return false; }

void multiply_bfloat16(const Product& /*product*/, MatrixView /*b*/, float* /*scratch*/) {
  fail("this processor has no bfloat16 products");
}

}  // namespace tahr::backend::cpu

#endif
