#include "data/augment/augmenter.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/config_check.h"
#include "core/fail.h"
#include "core/random.h"
#include "data/preprocessing/map_field.h"

namespace tahr {
namespace data {
namespace {

// Far above any use, and low enough that no product of options overflows a float.
constexpr double kLargestOption = 1e6;

void check_within(std::string_view name, double value, double lowest) {
  if (!(value >= lowest && value <= kLargestOption)) {
    reject("{} must be from {} to {}, got {}", name, lowest, kLargestOption, value);
  }
}

void check_shift(std::string_view name, const ShiftRange& range) {
  check_within(name, range.limit, 0);
  for (const double choice : range.choices) check_within(name, choice, -kLargestOption);
}

FillMode fill_mode_named(std::string_view name) {
  const std::vector<std::string_view> names = {"nearest", "constant", "reflect", "wrap"};
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) reject("unknown fill_mode '{}'{}", name, suggest(name, names));
  return static_cast<FillMode>(found - names.begin());
}

double between(RandomStream& random, double low, double high) {
  return low + (high - low) * random.uniform();
}

double draw_shift(RandomStream& random, const ShiftRange& range, int64_t side) {
  const double share = between(random, -1, 1);
  double shift = share * range.limit;
  double largest = range.limit;
  if (!range.choices.empty()) {
    shift = std::copysign(range.choices[random.below(std::ssize(range.choices))], share);
    largest = 0;
    for (const double choice : range.choices) largest = std::max(largest, std::abs(choice));
  }
  return largest < 1 ? shift * static_cast<double>(side) : shift;
}

// source = centre + rotate(shift + shear(zoom(flip(destination - centre))))
std::array<double, 6> matrix_of(const ImageChange& change, ImageSize size) {
  constexpr double kRadians = std::numbers::pi / 180;
  const double cos = std::cos(change.rotation * kRadians);
  const double sin = std::sin(change.rotation * kRadians);
  const double zoom_x = change.flip_x ? -change.zoom_x : change.zoom_x;
  const double zoom_y = change.flip_y ? -change.zoom_y : change.zoom_y;
  const double slant = -std::sin(change.shear * kRadians) * zoom_y;
  const double upright = std::cos(change.shear * kRadians) * zoom_y;
  const double centre_x = static_cast<double>(size.width - 1) / 2;
  const double centre_y = static_cast<double>(size.height - 1) / 2;
  const double x = change.shift_x - zoom_x * centre_x - slant * centre_y;
  const double y = change.shift_y - upright * centre_y;
  return {cos * zoom_x, cos * slant - sin * upright, centre_x + cos * x - sin * y,
          sin * zoom_x, sin * slant + cos * upright, centre_y + sin * x + cos * y};
}

void shift_channels(std::span<float> values, float shift) {
  const auto [low, high] = std::ranges::minmax(values);
  for (float& value : values) value = std::min(std::max(value + shift, low), high);
}

// Black and white are 0 and 255, or 0 and 1, or else the image's own extremes.
void brighten(std::span<float> values, float factor, bool is_8_bit) {
  auto [black, white] = std::ranges::minmax(values);
  if (black >= 0 && white <= 255) {
    black = 0;
    white = is_8_bit || white > 1 ? 255 : 1;
  }
  for (float& value : values) value = std::min(black + (value - black) * factor, white);
}

RowFunction change_of(const Augmentation& options, const ImageLayout& layout, bool is_8_bit) {
  return [augmenter = Augmenter(options, layout, is_8_bit)](
             std::span<const float> in, std::span<float> out, std::optional<uint64_t> seed) {
    augmenter.apply(augmenter.draw(*seed), in, out);
  };
}

// The layout of `shape`. Nothing unless `shape` is that of an image with the proportions of
// `input`.
std::optional<ImageLayout> layout_beside(const ImageLayout& input, const Shape& shape) {
  for (const bool channels_first : {input.channels_first, !input.channels_first}) {
    const std::optional<ImageLayout> layout = ImageLayout::of(shape, channels_first);
    if (layout && layout->size.height > 1 &&
        layout->size.height * input.size.width == layout->size.width * input.size.height) {
      return layout;
    }
  }
  return std::nullopt;
}

bool has_image_targets(const Schema& schema, const ImageLayout& input) {
  bool found = false;
  for (const Field& target : schema.targets()) {
    const std::optional<ImageLayout> layout = layout_beside(input, target.shape);
    if (layout && layout->size != input.size) {
      reject(
          "{}: '{}' holds images of another size than the input's, which cannot be moved with it; "
          "augment only with brightness_range and channel_shift_range",
          schema.name, target.name);
    }
    found |= layout.has_value();
  }
  return found;
}

}  // namespace

bool moves_pixels(const Augmentation& options) {
  const auto shifts = [](const ShiftRange& range) {
    return range.limit != 0 || !range.choices.empty();
  };
  return options.rotation_range != 0 || shifts(options.width_shift_range) ||
         shifts(options.height_shift_range) || options.shear_range != 0 ||
         options.zoom_range.low != 1 || options.zoom_range.high != 1 || options.horizontal_flip ||
         options.vertical_flip;
}

std::optional<bool> is_channels_first(std::string_view data_format) {
  if (data_format.empty()) return std::nullopt;
  if (data_format != "channels_last" && data_format != "channels_first") {
    reject("data_format must be channels_last or channels_first, got '{}'", data_format);
  }
  return data_format == "channels_first";
}

ImageLayout image_layout(const Dataset& dataset, std::optional<bool> channels_first) {
  const Field& field = dataset.source().schema().fields[0];
  const std::optional<ImageLayout> layout = ImageLayout::of(field.shape, channels_first);
  if (!layout || layout->values() > INT32_MAX) {
    reject(
        "{}: expected images, with a height, a width and perhaps channels, but the rows of '{}' "
        "have the shape {}",
        dataset.name(), field.name, to_string(field.shape));
  }
  return *layout;
}

void check_augmentation(const Augmentation& options) {
  check_within("rotation_range", options.rotation_range, 0);
  check_shift("width_shift_range", options.width_shift_range);
  check_shift("height_shift_range", options.height_shift_range);
  for (const double factor : options.brightness_range.value_or(std::array<double, 2>{})) {
    check_within("brightness_range", factor, 0);
  }
  check_within("shear_range", options.shear_range, 0);
  for (const double factor : {options.zoom_range.low, options.zoom_range.high}) {
    check_within("each factor of zoom_range", factor, 0);
  }
  check_within("channel_shift_range", options.channel_shift_range, 0);
  check_within("cval", options.cval, -kLargestOption);
  fill_mode_named(options.fill_mode);
  is_channels_first(options.data_format);
  if (options.interpolation_order != 0 && options.interpolation_order != 1) {
    reject("interpolation_order {} is not supported; only 0 and 1 are",
           options.interpolation_order);
  }
}

Augmenter::Augmenter(Augmentation options, const ImageLayout& layout, bool is_8_bit)
    : options_(std::move(options)),
      layout_(layout),
      is_8_bit_(is_8_bit),
      still_{.fill_mode = fill_mode_named(options_.fill_mode),
             .fill_value = static_cast<float>(options_.cval),
             .bilinear = options_.interpolation_order == 1} {
  check_augmentation(options_);
}

ImageChange Augmenter::draw(uint64_t seed) const {
  RandomStream random(seed);
  ImageChange change;
  change.rotation = between(random, -1, 1) * options_.rotation_range;
  change.shift_y = draw_shift(random, options_.height_shift_range, layout_.size.height);
  change.shift_x = draw_shift(random, options_.width_shift_range, layout_.size.width);
  change.shear = between(random, -1, 1) * options_.shear_range;
  change.zoom_x = between(random, options_.zoom_range.low, options_.zoom_range.high);
  change.zoom_y = between(random, options_.zoom_range.low, options_.zoom_range.high);
  change.flip_x = random.uniform() < 0.5 && options_.horizontal_flip;
  change.flip_y = random.uniform() < 0.5 && options_.vertical_flip;
  if (options_.channel_shift_range != 0) {
    change.channel_shift = between(random, -1, 1) * options_.channel_shift_range;
  }
  if (const auto& range = options_.brightness_range) {
    change.brightness = between(random, (*range)[0], (*range)[1]);
  }
  return change;
}

void Augmenter::apply(const ImageChange& change, std::span<const float> in,
                      std::span<float> out) const {
  Warp warp = still_;
  warp.matrix = matrix_of(change, layout_.size);
  if (warp.matrix == still_.matrix) {
    std::ranges::copy(in, out.begin());
  } else {
    warp_image(warp, layout_, in.data(), out.data());
  }
  if (change.channel_shift) shift_channels(out, static_cast<float>(*change.channel_shift));
  if (change.brightness) brighten(out, static_cast<float>(*change.brightness), is_8_bit_);
}

}  // namespace data

Dataset augment(const Dataset& data, const Augmentation& augmentation) {
  data::Schema schema = data.source().schema();
  const data::ImageLayout layout =
      data::image_layout(data, data::is_channels_first(augmentation.data_format));
  std::map<size_t, RowFunction> changes;
  changes[0] = data::change_of(augmentation, layout, schema.fields[0].dtype == DType::UInt8);
  if (data::moves_pixels(augmentation) && data::has_image_targets(schema, layout)) {
    // Labels must not be blended or brightened.
    Augmentation geometry = augmentation;
    geometry.brightness_range.reset();
    geometry.channel_shift_range = 0;
    geometry.interpolation_order = 0;
    geometry.cval = 0;
    for (size_t i = 1; i < schema.fields.size(); ++i) {
      const auto alike = data::layout_beside(layout, schema.fields[i].shape);
      if (!alike || alike->size != layout.size) continue;
      changes[i] = data::change_of(geometry, *alike, false);
      schema.fields[i].moves = true;
    }
  }
  return data::map_in_training(data, std::move(schema), std::move(changes));
}

}  // namespace tahr
