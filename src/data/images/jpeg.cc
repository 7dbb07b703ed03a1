#include <array>
#include <csetjmp>
#include <cstdio>

#include "core/fail.h"
#include "data/images/decode.h"

// These headers need <cstdio> before them, and each other in this order.
#include <jpeglib.h>
//
#include <jerror.h>

namespace tahr::data {
namespace {

// Cameras write about ten scans. Each scan costs a pass over the image, however few bytes it has.
constexpr int kMostScans = 200;

class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = leave;
    errors_.emit_message = on_message;
    info_.client_data = this;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  DecodedImage read(std::string_view bytes, ImageSize at_least) {
    guard([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&info_, TRUE);
    });
    DecodedImage decoded{.orientation = orientation(),
                         .full_size = {info_.image_height, info_.image_width}};
    check_pixel_count(decoded.full_size);
    const ImageSize upright = turned(decoded.full_size, decoded.orientation);
    while (decoded.reduction < 8 && upright.height / (2 * decoded.reduction) >= at_least.height &&
           upright.width / (2 * decoded.reduction) >= at_least.width) {
      decoded.reduction *= 2;
    }
    info_.scale_denom = decoded.reduction;
    if (info_.out_color_space == JCS_UNKNOWN) reject("is a JPEG file with unknown kinds of colour");

    guard([&] { jpeg_start_decompress(&info_); });
    decoded.image = Image::of({info_.output_height, info_.output_width}, info_.output_components);
    guard([&] {
      while (info_.output_scanline < info_.output_height) {
        uint8_t* row = decoded.image.row(info_.output_scanline);
        jpeg_read_scanlines(&info_, &row, 1);
      }
    });
    if (info_.out_color_space == JCS_CMYK) turn_cmyk_to_rgb(decoded.image);
    return decoded;
  }

 private:
  // An error jumps out of `action`, so it must hold nothing that has a destructor.
  template <typename Action>
  void guard(const Action& action) {
    if (setjmp(exit_) == 0) return action();
    if (info_.input_scan_number > kMostScans) reject("has more than {} scans", kMostScans);
    if (errors_.msg_code == JWRN_JPEG_EOF) reject("is a cut-off JPEG file");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
    reject("is a damaged JPEG file, or of a kind that is not read ({})", message.data());
  }

  [[noreturn]] static void leave(j_common_ptr info) {
    std::longjmp(static_cast<JpegReader*>(info->client_data)->exit_, 1);
  }

  // After these warnings libjpeg would go on, and make up the pixels that it lacks.
  static void on_message(j_common_ptr info, int /*level*/) {
    const int code = info->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      leave(info);
    }
  }

  static void limit_scans(j_common_ptr info) {
    if (reinterpret_cast<j_decompress_ptr>(info)->input_scan_number > kMostScans) leave(info);
  }

  int orientation() const {
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view block(reinterpret_cast<const char*>(marker->data),
                                   marker->data_length);
      if (block.starts_with("Exif")) return exif_orientation(block);
    }
    return 1;
  }

  // Converts in place. The inks are stored inverted, as Photoshop began doing and every viewer
  // expects.
  static void turn_cmyk_to_rgb(Image& image) {
    uint8_t* pixels = image.pixels.get();
    for (int64_t i = 0; i < image.size.height * image.size.width; ++i) {
      const int light = pixels[4 * i + 3];
      for (int c = 0; c < 3; ++c) pixels[3 * i + c] = (pixels[4 * i + c] * light + 127) / 255;
    }
    image.channels = 3;
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  std::jmp_buf exit_{};
};

}  // namespace

DecodedImage decode_jpeg(std::string_view bytes, ImageSize at_least) {
  return JpegReader().read(bytes, at_least);
}

}  // namespace tahr::data
