// The options and layouts of sliding.h.

#include <algorithm>
#include <array>

#include "nn/layers/spatial/sliding.h"

namespace tahr::nn {
namespace {

void expect_axes(const Layout& layout, const Shape& input) {
  constexpr std::array kAxes = {"steps", "height, width", "depth, height, width"};
  const char* axes = kAxes[layout.rank - 1];
  expect_rank(input, layout.rank + 2,
              layout.is_channels_first() ? fmt::format("(batch, channels, {})", axes)
                                         : fmt::format("(batch, {}, channels)", axes));
}

}  // namespace

int Layout::rank_of(const OptionReader& reader) {
  const std::string& name = reader.spec().name;
  const size_t digit = name.find_first_of("123");
  return digit == std::string::npos ? 2 : name[digit] - '0';
}

Layout Layout::read(OptionReader& reader, std::string given) {
  read_data_format(reader, given);
  return {rank_of(reader), std::move(given)};
}

Layout Layout::read_unless_1d(OptionReader& reader, std::string given) {
  if (rank_of(reader) > 1) return read(reader, std::move(given));
  reader.choice("data_format", given, {"channels_last"});
  reader.omit("data_format");
  return {.rank = 1};
}

int64_t Layout::channels(const Shape& input) const {
  expect_axes(*this, input);
  return known_length(input, is_channels_first() ? 1 : rank + 1);
}

Value Layout::enter(Value x) const {
  expect_axes(*this, x.shape());
  return is_channels_first() ? move_axis(x, 1, rank + 1) : x;
}

Value Layout::leave(Value y) const { return is_channels_first() ? move_axis(y, rank + 1, 1) : y; }

Shape as_sizes(const Config& given, int count, int64_t least) {
  if (given.is_null()) reject("it is required, and must be at least {}", least);
  Shape sizes;
  for (const Config& item : given.is_list() ? given.as_list() : Config::List(count, given)) {
    const int64_t size = sizes.emplace_back(item.as_int());
    if (size < least || size > kLargestCount) {
      reject("expected a whole number from {} to {}, got {}", least, kLargestCount, size);
    }
  }
  if (std::ssize(sizes) != count) {
    constexpr std::array kLists = {"a list of one", "[height, width]", "[depth, height, width]"};
    reject("expected one number or {}, got {}", kLists[count - 1], to_string(given));
  }
  return sizes;
}

Shape read_sizes(OptionReader& reader, std::string_view key, const Sizes& given, int count,
                 int64_t least) {
  Config otherwise;
  if (given.values.size() == 1) otherwise = given.values[0];
  if (given.values.size() > 1) otherwise = Config::List(given.values.begin(), given.values.end());
  Shape sizes(count, least);
  Config value = otherwise;
  reader.any(key, value, [&](const Config& written) {
    sizes = as_sizes(written.is_null() ? otherwise : written, count, least);
    return Config::List(sizes.begin(), sizes.end());
  });
  return sizes;
}

graph::Interpolation read_interpolation(OptionReader& reader, std::string name) {
  // The names go in the order of the enumeration.
  const std::vector<std::string_view> names = {"nearest", "bilinear", "bicubic", "lanczos3",
                                               "lanczos5"};
  reader.choice("interpolation", name, names);
  return static_cast<graph::Interpolation>((std::ranges::find(names, name) - names.begin()) %
                                           std::ssize(names));
}

Slide read_patch_options(OptionReader& reader) {
  const Config* size = reader.spec().options.find("size");
  const int rank = size != nullptr && size->is_list() && size->as_list().size() == 3 ? 3 : 2;
  Slide slide = {{rank, Layout::read(reader, "channels_last").data_format},
                 read_sizes(reader, "size", {}, rank)};
  Sizes apart;
  apart.values = slide.size;
  slide.strides = read_sizes(reader, "strides", apart, rank);
  slide.dilations = read_sizes(reader, "dilation_rate", 1, rank);
  read_padding(reader, slide.padding);
  return slide;
}

}  // namespace tahr::nn
