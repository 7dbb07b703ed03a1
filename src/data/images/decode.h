#pragma once

#include <string_view>

#include "data/images/image.h"

// Faults are InputErrors whose text follows the file's name: "is cut off".

namespace tahr::data {

inline constexpr int64_t kMostPixels = 200'000'000;

/// Enough of a file's start to tell its format.
inline constexpr size_t kImageHeadBytes = 32;

/// Whether a file that starts with these bytes is an image, even in a format that Tahr cannot read.
bool is_image(std::string_view head);

struct DecodedImage {
  Image image;          ///< As stored, so perhaps not upright.
  int orientation = 1;  ///< EXIF's, 1 to 8.
  ImageSize full_size;  ///< Before `reduction`.
  int reduction = 1;    ///< How many of the file's pixels a decoded pixel spans, along each axis.
};

/// Converts a stored size to the upright size, or the reverse.
inline ImageSize turned(ImageSize size, int orientation) {
  return orientation > 4 ? ImageSize{size.width, size.height} : size;
}

/// The first frame of a JPEG, PNG, WebP, BMP or GIF file. A JPEG may be reduced, which is several
/// times as fast, but once upright it is no smaller than `at_least`.
DecodedImage decode_image(std::string_view bytes, ImageSize at_least);

// The parts of decode_image().

DecodedImage decode_jpeg(std::string_view bytes, ImageSize at_least);
DecodedImage decode_png(std::string_view bytes);
void check_pixel_count(ImageSize size);

/// The orientation in an EXIF block, with or without its "Exif" mark. 1 if it gives none.
int exif_orientation(std::string_view block);

}  // namespace tahr::data
