#include "data/images/sheet.h"

#include <algorithm>

#include "core/dtype_dispatch.h"
#include "core/random.h"
#include "data/sources/source.h"

namespace tahr::data {
namespace {

constexpr int64_t kGap = 4;
constexpr uint8_t kBackground = 160;
constexpr int64_t kSmallestTile = 96;
constexpr int64_t kLongestSide = 4096;
constexpr int64_t kMostTilesInLine = 8;

// The values that are shown as black and white.
std::ranges::minmax_result<float> shown_range(const Field& field, std::span<const float> values) {
  if (field.dtype == DType::UInt8) return {0, 255};
  const auto range = std::ranges::minmax(values);
  if (range.min >= 0 && range.max <= 1) return {0, 1};
  return range;
}

}  // namespace

Sheet draw_sheet(const Dataset& dataset, const ImageLayout& layout, bool is_random, uint64_t seed) {
  const auto [height, width] = layout.size;
  const int64_t side =
      std::clamp<int64_t>(kLongestSide / std::max(height, width), 2, kMostTilesInLine);
  const int64_t repeats = is_random ? side : 1;
  Sheet sheet{.rows = RandomStream(seed).permutation(dataset.size())};
  sheet.rows.resize(std::min(dataset.size(), side * side / repeats));
  const int64_t tiles = std::ssize(sheet.rows) * repeats;

  Tensor all(DType::Float32, {tiles, layout.values()});
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t row = dataset.source_row(sheet.rows[tile / repeats]);
    const uint64_t key = derive_key(seed, tile);
    Tensor out = all.rows(tile, tile + 1);
    dataset.source().gather(0, {&row, 1}, {&key, tile % repeats == 0 ? 0U : 1U}, out);
  }
  const std::span<const float> values = all.values<float>();
  const auto [black, white] = shown_range(dataset.source().schema().fields[0], values);

  const int64_t zoom = (kSmallestTile - 1) / std::max(height, width) + 1;
  const ImageSize cell{height * zoom + kGap, width * zoom + kGap};
  sheet.image = Image::of(
      {(tiles + side - 1) / side * cell.height + kGap, std::min(tiles, side) * cell.width + kGap},
      3);
  std::fill(sheet.image.row(0), sheet.image.row(sheet.image.size.height), kBackground);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    for (int64_t y = 0; y < height * zoom; ++y) {
      uint8_t* to = sheet.image.row(tile / side * cell.height + kGap + y) +
                    (tile % side * cell.width + kGap) * 3;
      for (int64_t x = 0; x < width * zoom; ++x) {
        const int64_t pixel =
            tile * layout.values() + (y / zoom * width + x / zoom) * layout.pixel_stride();
        for (int64_t c = 0; c < 3; ++c) {
          const float value =
              values[pixel + (layout.channels < 3 ? 0 : c) * layout.channel_stride()];
          *to++ = convert<uint8_t>((value - black) / (white - black) * 255 + 0.5F);
        }
      }
    }
  }
  return sheet;
}

}  // namespace tahr::data
