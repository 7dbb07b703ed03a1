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
  bool is_pair;  // The window has two taps, and both lie inside.

  Overlap(const SlidingAxis& axis, int64_t output)
      : origin(output * axis.stride - axis.before),
        begin(std::max<int64_t>(0, -origin)),
        end(std::min(axis.taps, axis.input - origin)),
        is_pair(axis.taps == 2 && end - begin == 2) {}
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

// One window on an image. kSide is the side of a square one that lies whole inside the image, which
// makes its loops' bounds constants, or 0 for any window.
template <int kSide>
struct PoolWindow {
  HWY_INLINE PoolWindow(const Sliding& pool, const Overlap& down, const Overlap& across)
      : channels(pool.channels),
        pitch(pool.x.input * channels),
        width(kSide > 0 ? kSide : pool.x.taps),
        corner(down.origin * pitch + across.origin * channels),
        top(kSide > 0 ? 0 : down.begin),
        bottom(kSide > 0 ? kSide : down.end),
        left(kSide > 0 ? 0 : across.begin),
        right(kSide > 0 ? kSide : across.end) {}

  HWY_INLINE int64_t tap(int64_t i, int64_t j) const { return i * width + j; }
  HWY_INLINE int64_t pixel(int64_t i, int64_t j) const { return corner + i * pitch + j * channels; }

  HWY_INLINE void find_maxima(const float* x, float* y, float* argmax) const {
    for (int64_t c = 0; c < channels; c += kLanes) {
      Winner winner = {load(x + (pixel(top, left) + c)), tap_bits(tap(top, left))};
      _Pragma("GCC unroll 2") for (int64_t i = top; i < bottom; ++i) {
        _Pragma("GCC unroll 2") for (int64_t j = left; j < right; ++j) {
          if (kSide > 0 && i + j == 0) continue;
          winner.challenge(load(x + (pixel(i, j) + c)), tap_bits(tap(i, j)));
        }
      }
      store(winner.value, y + c, channels - c);
      if (argmax != nullptr) store(winner.tap, argmax + c, channels - c);
    }
  }

  HWY_INLINE void send_back(const float* dy, const float* argmax, bool adds, float* dx) const {
    for (int64_t c = 0; c < channels; c += kLanes) {
      const Vec gradient = load(dy + c);
      const Vec winner = load(argmax + c);
      _Pragma("GCC unroll 2") for (int64_t i = top; i < bottom; ++i) {
        _Pragma("GCC unroll 2") for (int64_t j = left; j < right; ++j) {
          float* to = dx + (pixel(i, j) + c);
          const Vec share = share_of(tap(i, j), gradient, winner);
          store(adds ? share + load(to) : share, to, channels - c);
        }
      }
    }
  }

  int64_t channels, pitch, width, corner;
  int64_t top, bottom, left, right;  // The taps inside the image.
};

// Whether each input lies in exactly one window, so that dx need not be zeroed first.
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
    for (int64_t ox = 0; ox < pool.x.output; ++ox, at += pool.channels) {
      const Overlap columns(pool.x, ox);
      float* winners = argmax != nullptr ? argmax + at : nullptr;
      if (rows.is_pair && columns.is_pair) {
        PoolWindow<2>(pool, rows, columns).find_maxima(image, y + at, winners);
      } else {
        PoolWindow<0>(pool, rows, columns).find_maxima(image, y + at, winners);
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
    for (int64_t ox = 0; ox < pool.x.output; ++ox, at += pool.channels) {
      const Overlap columns(pool.x, ox);
      if (rows.is_pair && columns.is_pair) {
        PoolWindow<2>(pool, rows, columns).send_back(dy + at, argmax + at, overlaps, image);
      } else {
        PoolWindow<0>(pool, rows, columns).send_back(dy + at, argmax + at, overlaps, image);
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
