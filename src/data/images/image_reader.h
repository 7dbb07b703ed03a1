#pragma once

#include <tahr/data/load.h>

#include <filesystem>
#include <string_view>

#include "data/images/resize.h"

namespace tahr::data {

/// Whether the file is an image, by its content.
bool is_image_file(const std::filesystem::path& path);

/// Turns files into rows of one shape. A bad file is an InputError that starts with its path.
class ImageReader {
 public:
  /// Rejects a shape that is no image's. `name` is the data's, for that message.
  ImageReader(const ImageOptions& options, std::string_view name);

  /// Whether the height or width is still to be taken from a file, which must come before the rest.
  bool has_open_axis() const;
  void take_size_from(const std::filesystem::path& file);

  const ImageLayout& layout() const { return layout_; }

  /// The shape of a data set with this many rows.
  Shape shape(int64_t rows) const;

  /// Fills `out`, if it is not null, and returns the file's upright size.
  ImageSize read(const std::filesystem::path& file, uint8_t* out) const;

  /// Whether an image of this size has the lengths that were taken from a file.
  bool agrees_with(ImageSize size) const;

 private:
  ImageLayout layout_;
  ImageSize asked_;  // With kUnknown for an open axis.
  bool has_channel_axis_;
  ResizeMode mode_;
};

}  // namespace tahr::data
