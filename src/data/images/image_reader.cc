#include "data/images/image_reader.h"

#include "core/fail.h"
#include "core/memory.h"
#include "storage/files/file.h"
#include "storage/files/input_file.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestImageFile = 1'000'000'000;

// A JPEG is decoded at no less than this many times the size wanted, so that the decoder's coarser
// averaging does not show.
constexpr int64_t kReductionMargin = 3;

ImageLayout checked_layout(const Shape& shape, std::string_view name) {
  std::optional<ImageLayout> layout = ImageLayout::of(shape);
  if (layout && layout->channels == kUnknown) layout->channels = 3;
  const auto is_length = [](int64_t length) {
    return length == kUnknown || (length > 0 && length < 65536);
  };
  if (!layout || (layout->channels != 1 && layout->channels != 3 && layout->channels != 4) ||
      !is_length(layout->size.height) || !is_length(layout->size.width)) {
    reject(
        "{}: holds images, but the model takes rows of the shape {}; it needs (height, width, "
        "channels) or (channels, height, width), with 1, 3 or 4 channels",
        name, to_string(shape));
  }
  return *layout;
}

DecodedImage decode_file(const fs::path& path, ImageSize at_least) {
  const storage::InputFile file(path);
  try {
    if (file.size() > kLargestImageFile) {
      reject("has {}, and the limit for an image is {}", format_bytes(file.size()),
             format_bytes(kLargestImageFile));
    }
    return decode_image(file.head(file.size()), at_least);
  } catch (const InputError& error) {
    reject("{}: {}", file.name(), error.what());
  }
}

}  // namespace

bool is_image_file(const fs::path& path) {
  return is_image(storage::read_head(path, kImageHeadBytes));
}

ImageReader::ImageReader(const ImageOptions& options, std::string_view name)
    : layout_(checked_layout(options.shape.empty() ? Shape{kUnknown, kUnknown, 3} : options.shape,
                             name)),
      asked_(layout_.size),
      has_channel_axis_(options.shape.size() != 2),
      mode_(resize_mode_named(options.resize)) {}

bool ImageReader::has_open_axis() const {
  return layout_.size.height == kUnknown || layout_.size.width == kUnknown;
}

void ImageReader::take_size_from(const fs::path& file) {
  const ImageSize size = read(file, nullptr);
  if (asked_.height == kUnknown) layout_.size.height = size.height;
  if (asked_.width == kUnknown) layout_.size.width = size.width;
}

bool ImageReader::agrees_with(ImageSize size) const {
  return (asked_.height != kUnknown || size.height == layout_.size.height) &&
         (asked_.width != kUnknown || size.width == layout_.size.width);
}

Shape ImageReader::shape(int64_t rows) const {
  Shape shape = {rows, layout_.size.height, layout_.size.width};
  if (has_channel_axis_)
    shape.insert(layout_.channels_first ? shape.begin() + 1 : shape.end(), layout_.channels);
  return shape;
}

ImageSize ImageReader::read(const fs::path& file, uint8_t* out) const {
  const ImageSize wanted{kReductionMargin * layout_.size.height,
                         kReductionMargin * layout_.size.width};
  DecodedImage decoded = decode_file(file, out != nullptr ? wanted : ImageSize{});
  const ImageSize size = turned(decoded.full_size, decoded.orientation);
  if (out != nullptr) fit_image(std::move(decoded), layout_, mode_, out);
  return size;
}

}  // namespace tahr::data
