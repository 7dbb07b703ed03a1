#include "data/augment/warp.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/augment/warp.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tahr::data::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vec = hn::Vec<Floats>;
using Offsets = hn::Vec<Ints>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vec splat(double value) { return hn::Set(Floats(), static_cast<float>(value)); }

HWY_INLINE Vec modulo(Vec x, Vec period) { return hn::NegMulAdd(hn::Floor(x / period), period, x); }

// The two pixels that each position lies between, along one axis.
struct Between {
  Offsets before, after;
  Vec share;  // The weight of the pixel after.
  hn::Mask<Floats> is_inside;

  HWY_INLINE Between(Vec at, int64_t length, int64_t stride, const Warp& warp) {
    const Vec zero = hn::Zero(Floats());
    const Vec half = splat(0.5);
    const Vec last = splat(static_cast<double>(length - 1));
    is_inside = hn::And(hn::Ge(at, zero), hn::Le(at, last));
    if (warp.fill_mode == FillMode::Reflect) {
      const Vec period = splat(2.0 * static_cast<double>(length));
      const Vec phase = modulo(at + half, period);
      at = hn::Min(phase, period - phase) - half;
    } else if (warp.fill_mode == FillMode::Wrap && length > 1) {
      // In SciPy's wrap, the first and last pixels overlap.
      at = hn::IfThenElse(is_inside, at, modulo(at, last));
    }
    at = hn::Min(hn::Max(at, zero), last);
    const Vec whole = hn::Floor(warp.bilinear ? at : at + half);
    share = at - whole;
    // Bounded again as integers, which are exact at any length.
    const Offsets most = hn::Set(Ints(), static_cast<int32_t>(length - 1));
    const Offsets step = hn::Set(Ints(), static_cast<int32_t>(stride));
    const Offsets index = hn::Min(hn::Max(hn::ConvertTo(Ints(), whole), hn::Zero(Ints())), most);
    before = hn::Mul(index, step);
    after = before + hn::IfThenElseZero(hn::Lt(index, most), step);
  }
};

HWY_INLINE Vec sample(const float* channel, const Between& x, const Between& y, bool bilinear) {
  const Vec top_left = hn::GatherIndex(Floats(), channel, y.before + x.before);
  if (!bilinear) return top_left;
  const Vec top_right = hn::GatherIndex(Floats(), channel, y.before + x.after);
  const Vec bottom_left = hn::GatherIndex(Floats(), channel, y.after + x.before);
  const Vec bottom_right = hn::GatherIndex(Floats(), channel, y.after + x.after);
  const Vec top = hn::MulAdd(x.share, top_right - top_left, top_left);
  const Vec bottom = hn::MulAdd(x.share, bottom_right - bottom_left, bottom_left);
  return hn::MulAdd(y.share, bottom - top, top);
}

}  // namespace

void warp_image(const Warp& warp, const ImageLayout& layout, const float* in, float* out) {
  const auto [height, width] = layout.size;
  const int64_t stride = layout.pixel_stride();
  const std::array<double, 6>& m = warp.matrix;
  const Vec lanes = hn::Iota(Floats(), 0);
  const Vec fill = splat(warp.fill_value);
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t next = 0; next < width; next += kLanes) {
      // A row's last vector overlaps the one before it, so only narrow images have idle lanes.
      const int64_t column = std::max<int64_t>(0, std::min(next, width - kLanes));
      const auto position = [&](const double* line) HWY_ATTR {
        const double first =
            line[0] * static_cast<double>(column) + line[1] * static_cast<double>(row) + line[2];
        return hn::MulAdd(lanes, splat(line[0]), splat(first));
      };
      const Between x(position(&m[0]), width, stride, warp);
      const Between y(position(&m[3]), height, width * stride, warp);
      for (int64_t c = 0; c < layout.channels; ++c) {
        Vec values = sample(in + c * layout.channel_stride(), x, y, warp.bilinear);
        if (warp.fill_mode == FillMode::Constant) {
          values = hn::IfThenElse(hn::And(x.is_inside, y.is_inside), values, fill);
        }
        float* to = out + c * layout.channel_stride() + (row * width + column) * stride;
        if (stride == 1 && width >= kLanes) {
          hn::StoreU(values, Floats(), to);
          continue;
        }
        HWY_ALIGN float spread[kLanes];
        hn::Store(values, Floats(), spread);
        for (int64_t i = 0; i < std::min(kLanes, width); ++i) to[i * stride] = spread[i];
      }
    }
  }
}

}  // namespace tahr::data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tahr::data {

HWY_EXPORT(warp_image);

void warp_image(const Warp& warp, const ImageLayout& layout, const float* in, float* out) {
  HWY_DYNAMIC_DISPATCH(warp_image)(warp, layout, in, out);
}

}  // namespace tahr::data
#endif
