#include "data/images/decode.h"

#include <libexif/exif-data.h>
#include <stb_image.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "core/fail.h"

namespace tahr::data {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kReadFormats = "JPEG, PNG, WebP, BMP or GIF";

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// The name of the image format. Empty if the file is no image.
std::string_view format_of(std::string_view head) {
  const auto has = [&](size_t offset, std::string_view mark) {
    return head.size() > offset && head.substr(offset).starts_with(mark);
  };
  if (has(0, "\xff\xd8\xff")) return "JPEG";
  if (has(0, "\x89PNG")) return "PNG";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(0, "GIF87a") || has(0, "GIF89a")) return "GIF";
  // Text may start with "BM", but has no zeros where the size of the second header is.
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return "BMP";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return "TIFF";
  if (has(4, "ftyphei") || has(4, "ftypmif1")) return "HEIC";
  if (has(4, "ftypavi")) return "AVIF";
  return has(0, "\xff\x0a") || has(3, "\x0cJXL ") ? "JPEG XL" : "";
}

DecodedImage copy_of(const uint8_t* pixels, ImageSize size, int channels) {
  DecodedImage decoded{.image = Image::of(size, channels), .full_size = size};
  std::copy_n(pixels, size.height * size.width * channels, decoded.image.pixels.get());
  return decoded;
}

// The decoder of animations also reads still images.
DecodedImage decode_webp(std::string_view bytes) {
  int width = 0;
  int height = 0;
  if (WebPGetInfo(bytes_of(bytes), bytes.size(), &width, &height) == 0) {
    reject("is a damaged WebP file: its header is wrong");
  }
  check_pixel_count({height, width});
  const WebPData data{bytes_of(bytes), bytes.size()};
  const Owned<WebPAnimDecoder> decoder(WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info;
  uint8_t* pixels = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &pixels, &time) == 0) {
    reject("is a damaged or cut-off WebP file");
  }
  DecodedImage decoded = copy_of(pixels, {info.canvas_height, info.canvas_width}, 4);
  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0) {
    decoded.orientation =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

// Given memory, stb_image takes zeros for what a cut-off file lacks. This input notices a read past
// the end.
struct StbInput {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* self, char* out, int size) {
    StbInput& input = *static_cast<StbInput*>(self);
    input.ran_out = input.ran_out || input.rest.empty();
    const auto count = static_cast<int>(input.rest.copy(out, size));
    input.rest.remove_prefix(count);
    return count;
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<StbInput*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* self) { return static_cast<StbInput*>(self)->rest.empty() ? 1 : 0; }
};

DecodedImage decode_with_stb(std::string_view bytes, std::string_view format) {
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(bytes_of(bytes), static_cast<int>(bytes.size()), &width, &height,
                            &channels) != 0) {
    check_pixel_count({std::abs(int64_t{height}), width});  // Negative for rows from the top.
  }
  // In a BMP with no channel masks a pixel's fourth byte is padding, which stb takes for alpha.
  constexpr size_t kBmpCompression = 30;
  const bool is_opaque =
      format == "BMP" && bytes.size() > kBmpCompression && bytes[kBmpCompression] == 0;
  const int wanted = is_opaque ? 3 : 4;
  const stbi_io_callbacks callbacks{StbInput::read, StbInput::skip, StbInput::at_end};
  StbInput input{bytes};
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &input, &width, &height, &channels, wanted),
      stbi_image_free);
  if (input.ran_out) reject("is a cut-off {} file", format);
  if (!pixels) {
    const char* why = stbi_failure_reason();
    reject("is a damaged {} file, or of a kind that is not read ({})", format,
           why != nullptr ? why : "no reason given");
  }
  check_pixel_count({height, width});
  return copy_of(pixels.get(), {height, width}, wanted);
}

}  // namespace

bool is_image(std::string_view head) { return !format_of(head).empty(); }

DecodedImage decode_image(std::string_view bytes, ImageSize at_least) {
  const std::string_view format = format_of(bytes);
  if (format == "JPEG") return decode_jpeg(bytes, at_least);
  if (format == "PNG") return decode_png(bytes);
  if (format == "WebP") return decode_webp(bytes);
  if (format == "BMP" || format == "GIF") return decode_with_stb(bytes, format);
  if (bytes.empty()) reject("is empty");
  if (format.empty()) reject("is not a {} image", kReadFormats);
  reject("is in the format {}, which is not read; convert it to {}", format, kReadFormats);
}

void check_pixel_count(ImageSize size) {
  if (size.height < 1 || size.width < 1) reject("has no pixels");
  if (size.height > kMostPixels / size.width) {
    reject("has {} x {} pixels, and the limit is {} million", size.width, size.height,
           kMostPixels / 1'000'000);
  }
}

int exif_orientation(std::string_view block) {
  constexpr std::string_view kMark = "Exif\0\0"sv;
  const std::string marked = std::string(block.starts_with(kMark) ? "" : kMark).append(block);
  const Owned<ExifData> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), bytes_of(marked), marked.size());
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  int64_t value = 0;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2)
    value = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4)
    value = exif_get_long(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace tahr::data
