#include "backend/cpu/kernels/pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/pool.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tahr::backend::cpu::HWY_NAMESPACE {
namespace {

// The taps of one window that lie inside the image.
struct Overlap {
  int64_t origin, begin, end;

  Overlap(const SlidingAxis& axis, int64_t output)
      : origin(output * axis.stride - axis.before),
        begin(std::max<int64_t>(0, -origin)),
        end(std::min(axis.taps, axis.input - origin)) {}
};

// A row of the output, among those of all images.
struct OutputRow {
  int64_t number;
  int64_t y;
  int64_t image;  // Where its input starts.

  OutputRow(const Sliding& pool, int64_t first)
      : number(first), y(first % pool.y.output), image(first / pool.y.output * pool.input_size()) {}

  void advance(const Sliding& pool) {
    ++number;
    if (++y < pool.y.output) return;
    y = 0;
    image += pool.input_size();
  }
};

HWY_INLINE Vec tap_bits(int64_t tap) {
  return hn::BitCast(Floats(), hn::Set(Ints(), static_cast<int32_t>(tap)));
}

struct Winner {
  Vec value, tap;

  HWY_INLINE void challenge(Vec other, Vec other_tap) {
    const Mask wins = hn::Or(hn::Gt(other, value), hn::IsNaN(other));
    value = hn::IfThenElse(wins, other, value);
    tap = hn::IfThenElse(wins, other_tap, tap);
  }
};

HWY_INLINE Vec share_of(int64_t tap, Vec gradient, Vec argmax) {
  const auto won = hn::Eq(hn::BitCast(Ints(), argmax), hn::BitCast(Ints(), tap_bits(tap)));
  return hn::IfThenElseZero(hn::RebindMask(Floats(), won), gradient);
}

// kSide is the side of a square window that lies whole inside the image, or 0 for any window.
template <int kSide>
HWY_INLINE void pool_window(const Sliding& pool, const float* x, Overlap rows, Overlap columns,
                            float* y, float* argmax) {
  const int64_t channels = pool.channels;
  const int64_t pitch = pool.x.input * channels;
  const int64_t width = kSide > 0 ? kSide : pool.x.taps;
  if constexpr (kSide > 0) {
    rows.begin = columns.begin = 0;
    rows.end = columns.end = kSide;
  }
  const int64_t corner = rows.origin * pitch + columns.origin * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    Winner winner = {load(x + (corner + rows.begin * pitch + columns.begin * channels + c)),
                     tap_bits(rows.begin * width + columns.begin)};
    _Pragma("GCC unroll 2") for (int64_t i = rows.begin; i < rows.end; ++i) {
      _Pragma("GCC unroll 2") for (int64_t j = columns.begin; j < columns.end; ++j) {
        if (kSide > 0 && i + j == 0) continue;
        winner.challenge(load(x + (corner + i * pitch + j * channels + c)),
                         tap_bits(i * width + j));
      }
    }
    store(winner.value, y + c, channels - c);
    if (argmax != nullptr) store(winner.tap, argmax + c, channels - c);
  }
}

template <int kSide>
HWY_INLINE void unpool_window(const Sliding& pool, const float* dy, const float* argmax,
                              Overlap rows, Overlap columns, bool adds, float* dx) {
  const int64_t channels = pool.channels;
  const int64_t pitch = pool.x.input * channels;
  const int64_t width = kSide > 0 ? kSide : pool.x.taps;
  if constexpr (kSide > 0) {
    rows.begin = columns.begin = 0;
    rows.end = columns.end = kSide;
  }
  const int64_t corner = rows.origin * pitch + columns.origin * channels;
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Vec gradient = load(dy + c);
    const Vec winner = load(argmax + c);
    _Pragma("GCC unroll 2") for (int64_t i = rows.begin; i < rows.end; ++i) {
      _Pragma("GCC unroll 2") for (int64_t j = columns.begin; j < columns.end; ++j) {
        float* to = dx + (corner + i * pitch + j * channels + c);
        const Vec share = share_of(i * width + j, gradient, winner);
        store(adds ? share + load(to) : share, to, channels - c);
      }
    }
  }
}

bool tiles_exactly(const SlidingAxis& axis) {
  return axis.stride == axis.taps && axis.output * axis.stride - axis.before >= axis.input;
}

}  // namespace

void max_pool(const Sliding& shape, const float* x, int64_t begin, int64_t end, float* y,
              float* argmax) {
  const Sliding pool = shape;  // A copy that the stores cannot alias.
  int64_t at = begin * pool.x.output * pool.channels;
  for (OutputRow row(pool, begin); row.number < end; row.advance(pool)) {
    const float* image = x + row.image;
    const Overlap rows(pool.y, row.y);
    const bool is_pair = pool.y.taps == 2 && pool.x.taps == 2 && rows.end - rows.begin == 2;
    for (int64_t ox = 0; ox < pool.x.output; ++ox, at += pool.channels) {
      const Overlap columns(pool.x, ox);
      float* winners = argmax != nullptr ? argmax + at : nullptr;
      if (is_pair && columns.end - columns.begin == 2) {
        pool_window<2>(pool, image, rows, columns, y + at, winners);
      } else {
        pool_window<0>(pool, image, rows, columns, y + at, winners);
      }
    }
  }
}

void max_unpool(const Sliding& shape, const float* dy, const float* argmax, int64_t begin,
                int64_t end, float* dx) {
  const Sliding pool = shape;
  const int64_t pitch = pool.x.input * pool.channels;
  const bool overlaps = pool.y.stride < pool.y.taps || pool.x.stride < pool.x.taps;
  int64_t at = begin * pool.x.output * pool.channels;
  for (OutputRow row(pool, begin); row.number < end; row.advance(pool)) {
    float* image = dx + row.image;
    if (!tiles_exactly(pool.y) || !tiles_exactly(pool.x)) {
      std::fill(image + pool.y.inputs_reached(row.y) * pitch,
                image + pool.y.inputs_reached(row.y + 1) * pitch, 0.F);
    }
    const Overlap rows(pool.y, row.y);
    const bool is_pair = pool.y.taps == 2 && pool.x.taps == 2 && rows.end - rows.begin == 2;
    for (int64_t ox = 0; ox < pool.x.output; ++ox, at += pool.channels) {
      const Overlap columns(pool.x, ox);
      if (is_pair && columns.end - columns.begin == 2) {
        unpool_window<2>(pool, dy + at, argmax + at, rows, columns, overlaps, image);
      } else {
        unpool_window<0>(pool, dy + at, argmax + at, rows, columns, overlaps, image);
      }
    }
  }
}

}  // namespace tahr::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::backend::cpu {

HWY_EXPORT(max_pool);
HWY_EXPORT(max_unpool);

void max_pool(const Sliding& pool, const float* x, int64_t begin, int64_t end, float* y,
              float* argmax) {
  HWY_DYNAMIC_DISPATCH(max_pool)(pool, x, begin, end, y, argmax);
}

void max_unpool(const Sliding& pool, const float* dy, const float* argmax, int64_t begin,
                int64_t end, float* dx) {
  HWY_DYNAMIC_DISPATCH(max_unpool)(pool, dy, argmax, begin, end, dx);
}

}  // namespace tahr::backend::cpu
#endif
