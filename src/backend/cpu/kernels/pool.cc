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

bool tiles_exactly(const SlidingAxis& axis) {
  return axis.stride == axis.taps && axis.output * axis.stride - axis.before >= axis.input;
}

}  // namespace

void max_pool(const Sliding& shape, const float* x, int64_t images, float* y, float* argmax) {
  const Sliding pool = shape;  // A copy that the stores cannot alias.
  for (int64_t image = 0; image < images; ++image, x += pool.input_size()) {
    for (int64_t oy = 0; oy < pool.y.output; ++oy) {
      const Overlap rows(pool.y, oy);
      const bool is_pair = pool.y.taps == 2 && pool.x.taps == 2 && rows.end - rows.begin == 2;
      for (int64_t ox = 0; ox < pool.x.output; ++ox, y += pool.channels) {
        const Overlap columns(pool.x, ox);
        if (is_pair && columns.end - columns.begin == 2) {
          pool_window<2>(pool, x, rows, columns, y, argmax);
        } else {
          pool_window<0>(pool, x, rows, columns, y, argmax);
        }
        if (argmax != nullptr) argmax += pool.channels;
      }
    }
  }
}

void max_unpool(const Sliding& shape, const float* dy, const float* argmax, int64_t images,
                float* dx) {
  const Sliding pool = shape;
  const int64_t channels = pool.channels;
  const bool overlaps = pool.y.stride < pool.y.taps || pool.x.stride < pool.x.taps;
  for (int64_t image = 0; image < images; ++image, dx += pool.input_size()) {
    if (!tiles_exactly(pool.y) || !tiles_exactly(pool.x)) std::fill_n(dx, pool.input_size(), 0.F);
    for (int64_t oy = 0; oy < pool.y.output; ++oy) {
      const Overlap rows(pool.y, oy);
      for (int64_t ox = 0; ox < pool.x.output; ++ox, dy += channels, argmax += channels) {
        const Overlap columns(pool.x, ox);
        for (int64_t i = rows.begin; i < rows.end; ++i) {
          for (int64_t j = columns.begin; j < columns.end; ++j) {
            float* to = dx + ((rows.origin + i) * pool.x.input + columns.origin + j) * channels;
            for (int64_t c = 0; c < channels; c += kLanes) {
              const Vec share = share_of(i * pool.x.taps + j, load(dy + c), load(argmax + c));
              store(overlaps ? share + load(to + c) : share, to + c, channels - c);
            }
          }
        }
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

void max_pool(const Sliding& pool, const float* x, int64_t images, float* y, float* argmax) {
  HWY_DYNAMIC_DISPATCH(max_pool)(pool, x, images, y, argmax);
}

void max_unpool(const Sliding& pool, const float* dy, const float* argmax, int64_t images,
                float* dx) {
  HWY_DYNAMIC_DISPATCH(max_unpool)(pool, dy, argmax, images, dx);
}

}  // namespace tahr::backend::cpu
#endif
