#include "data/images/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/config_check.h"
#include "core/fail.h"

namespace tahr::data {
namespace {

bool has_alpha(const Image& image) { return image.channels % 2 == 0; }

// put_over_white() and turn_grey() work in place, as they only shorten a pixel.
void put_over_white(Image& image) {
  const int64_t colours = image.channels - 1;
  const uint8_t* from = image.pixels.get();
  uint8_t* to = image.pixels.get();
  for (int64_t i = 0; i < image.size.height * image.size.width; ++i, from += image.channels) {
    const int alpha = from[colours];
    for (int64_t c = 0; c < colours; ++c)
      *to++ = (from[c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  image.channels = colours;
}

// ITU-R 601's weights, in 65536ths.
void turn_grey(Image& image) {
  uint8_t* pixels = image.pixels.get();
  for (int64_t i = 0; i < image.size.height * image.size.width; ++i) {
    const uint8_t* rgb = pixels + 3 * i;
    pixels[i] = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 32768) >> 16;
  }
  image.channels = 1;
}

// What one output takes from the inputs along an axis.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

// The outputs divide `extent` pixels, from `start` on, of an axis that has `length`.
std::vector<Taps> make_taps(int64_t length, double start, double extent, int64_t outputs) {
  const double step = extent / static_cast<double>(outputs);
  const double radius = std::max(step, 1.0);
  std::vector<Taps> all(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const double centre = start + (static_cast<double>(i) + 0.5) * step - 0.5;
    const int64_t first = std::max<int64_t>(0, std::floor(centre - radius) + 1);
    const int64_t end = std::min<int64_t>(length, std::ceil(centre + radius));
    std::vector<float>& weights = all[i].weights;
    weights.resize(end - first);
    double total = 0;
    for (int64_t tap = first; tap < end; ++tap) {
      weights[tap - first] =
          static_cast<float>(radius - std::abs(static_cast<double>(tap) - centre));
      total += weights[tap - first];
    }
    for (float& weight : weights) weight = static_cast<float>(weight / total);
    all[i].first = first;
  }
  return all;
}

// Resamples down the columns first: that pass sees the most pixels, and is the one that vectorises.
Image resample(const Image& image, const std::vector<Taps>& rows,
               const std::vector<Taps>& columns) {
  Image result = Image::of({std::ssize(rows), std::ssize(columns)}, image.channels);
  std::vector<float> line(image.row_bytes());
  uint8_t* out = result.pixels.get();
  for (const Taps& row : rows) {
    std::ranges::fill(line, 0);
    for (int64_t tap = 0; tap < std::ssize(row.weights); ++tap) {
      const float weight = row.weights[tap];
      std::transform(line.begin(), line.end(), image.row(row.first + tap), line.begin(),
                     [weight](float sum, uint8_t value) { return sum + weight * value; });
    }
    for (const Taps& column : columns) {
      for (int64_t c = 0; c < image.channels; ++c) {
        int64_t at = column.first * image.channels + c;
        float sum = 0.5F;
        for (const float weight : column.weights) {
          sum += weight * line[at];
          at += image.channels;
        }
        *out++ = static_cast<uint8_t>(std::min(sum, 255.0F));
      }
    }
  }
  return result;
}

// The image at `size`, or within it when padding. The image and `size` are both in the file's
// orientation.
Image scaled(DecodedImage decoded, ImageSize size, ResizeMode mode) {
  const Image& image = decoded.image;
  const double height = static_cast<double>(decoded.full_size.height) / decoded.reduction;
  const double width = static_cast<double>(decoded.full_size.width) / decoded.reduction;
  const double by_height = static_cast<double>(size.height) / height;
  const double by_width = static_cast<double>(size.width) / width;
  double kept_height = height;
  double kept_width = width;
  if (mode == ResizeMode::Crop) {
    kept_height *= std::min(1.0, by_height / by_width);
    kept_width *= std::min(1.0, by_width / by_height);
  } else if (mode == ResizeMode::Pad) {
    const auto fitted = [&](double length) {
      return std::max<int64_t>(1, std::llrint(length * std::min(by_height, by_width)));
    };
    size = {fitted(height), fitted(width)};
  }
  if (size == decoded.full_size && size == image.size) return std::move(decoded.image);
  return resample(
      image, make_taps(image.size.height, (height - kept_height) / 2, kept_height, size.height),
      make_taps(image.size.width, (width - kept_width) / 2, kept_width, size.width));
}

// Where the upright image's pixel (y, x) is stored: origin + y * down + x * right.
struct Walk {
  int64_t origin = 0;
  int64_t down = 0;
  int64_t right = 0;

  Walk(const Image& image, int orientation) : down(image.row_bytes()), right(image.channels) {
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
      origin += (image.size.width - 1) * right;
      right = -right;
    }
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
      origin += (image.size.height - 1) * down;
      down = -down;
    }
    if (orientation > 4) std::swap(down, right);
  }
};

// Places the image in the middle of `out`, with grey copied to each colour.
void place(const Image& image, int orientation, const ImageLayout& layout, uint8_t* out) {
  const Walk walk(image, orientation);
  const ImageSize size = turned(image.size, orientation);
  const int64_t top = std::llrint(static_cast<double>(layout.size.height - size.height) / 2);
  const int64_t left = std::llrint(static_cast<double>(layout.size.width - size.width) / 2);
  const int64_t stride = layout.pixel_stride();
  if (size != layout.size) std::fill_n(out, layout.values(), 0);
  for (int64_t c = 0; c < layout.channels; ++c) {
    const bool is_alpha = c == 3;
    const bool is_opaque = is_alpha && !has_alpha(image);
    const int64_t colour = image.channels < 3 ? 0 : c;
    const uint8_t* from =
        image.pixels.get() + walk.origin + (is_alpha ? image.channels - 1 : colour);
    for (int64_t y = 0; y < size.height; ++y) {
      uint8_t* to =
          out + c * layout.channel_stride() + ((top + y) * layout.size.width + left) * stride;
      for (int64_t x = 0; x < size.width; ++x) {
        to[x * stride] = is_opaque ? 255 : from[y * walk.down + x * walk.right];
      }
    }
  }
}

}  // namespace

ResizeMode resize_mode_named(std::string_view name) {
  if (name == "stretch") return ResizeMode::Stretch;
  if (name == "crop") return ResizeMode::Crop;
  if (name == "pad") return ResizeMode::Pad;
  reject("unknown way to resize, '{}'{}", name, suggest(name, {"stretch", "crop", "pad"}));
}

void fit_image(DecodedImage decoded, const ImageLayout& layout, ResizeMode mode, uint8_t* out) {
  if (has_alpha(decoded.image) && layout.channels != 4) put_over_white(decoded.image);
  if (decoded.image.channels == 3 && layout.channels == 1) turn_grey(decoded.image);
  // The image is turned upright last, when it has the fewest pixels.
  const int orientation = decoded.orientation;
  place(scaled(std::move(decoded), turned(layout.size, orientation), mode), orientation, layout,
        out);
}

}  // namespace tahr::data
