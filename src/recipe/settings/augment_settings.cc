#include "recipe/settings/augment_settings.h"

#include <numeric>

#include "core/config_check.h"
#include "core/fail.h"
#include "data/augment/augmenter.h"
#include "recipe/settings/settings.h"

namespace tahr::recipe {
namespace {

std::array<double, 2> as_pair(const Config& value) {
  if (!value.is_list() || value.as_list().size() != 2) {
    reject_at(value, fmt::format("expected [lowest, highest], got {}", to_string(value)));
  }
  return {as_finite(value.as_list()[0]), as_finite(value.as_list()[1])};
}

// As in Keras, a whole number n stands for the list of whole numbers below n.
ShiftRange as_shift(const Config& value) {
  constexpr int64_t kLongestShift = 100'000;
  std::vector<double> choices;
  if (value.is_list()) {
    for (const Config& item : value.as_list()) choices.push_back(as_finite(item));
  } else if (value.is_int() && value.as_int() > 0 && value.as_int() <= kLongestShift) {
    choices.resize(value.as_int());
    std::iota(choices.begin(), choices.end(), 0);
  } else {
    return as_finite(value);
  }
  return ShiftRange::one_of(std::move(choices));
}

ZoomRange as_zoom(const Config& value) {
  if (!value.is_list()) return as_finite(value);
  const auto [low, high] = as_pair(value);
  return {low, high};
}

bool as_flag(const Config& value) { return value.as_bool(); }
std::string as_text(const Config& value) { return value.as_string(); }
int as_order(const Config& value) {
  return static_cast<int>(std::min<int64_t>(as_count(value, 0), INT32_MAX));
}

// Reads the keys one by one, so that a value out of range is reported with its line.
class AugmentReader {
 public:
  explicit AugmentReader(const Config& augment) : augment_(augment) {}

  template <typename T, typename Convert>
  void read(std::string_view key, T& option, const Convert& convert) {
    known_.push_back(key);
    const Config* value = given(augment_, key);
    if (value == nullptr) return;
    option = convert(*value);
    reported_at(*value, [&] { data::check_augmentation(random); });
  }

  void refuse(std::string_view key, std::string_view advice) {
    known_.push_back(key);
    const Config* value = given(augment_, key);
    if (value != nullptr && *value != false && *value != 0) {
      reject_at(*value, fmt::format("'{}' is not supported here; {}", key, advice));
    }
  }

  void check_no_other_key() const { check_keys(augment_, known_); }

  Augmentation random;

 private:
  const Config& augment_;
  std::vector<std::string_view> known_;
};

}  // namespace

AugmentSettings read_augment(const Config& settings) {
  const Config* augment = given(settings, "augment");
  if (augment == nullptr) return {};
  if (!augment->is_map()) {
    reject_at(*augment, fmt::format("expected a map, such as {{rotation_range: 10}}, got {}",
                                    to_string(*augment)));
  }
  AugmentReader reader(*augment);
  Augmentation& random = reader.random;
  reader.read("rotation_range", random.rotation_range, as_finite);
  reader.read("width_shift_range", random.width_shift_range, as_shift);
  reader.read("height_shift_range", random.height_shift_range, as_shift);
  reader.read("brightness_range", random.brightness_range, as_pair);
  reader.read("shear_range", random.shear_range, as_finite);
  reader.read("zoom_range", random.zoom_range, as_zoom);
  reader.read("channel_shift_range", random.channel_shift_range, as_finite);
  reader.read("fill_mode", random.fill_mode, as_text);
  reader.read("cval", random.cval, as_finite);
  reader.read("horizontal_flip", random.horizontal_flip, as_flag);
  reader.read("vertical_flip", random.vertical_flip, as_flag);
  reader.read("data_format", random.data_format, as_text);
  reader.read("interpolation_order", random.interpolation_order, as_order);

  AugmentSettings all;
  reader.read("rescale", all.rescale,
              [](const Config& value) { return as_finite(value) != 0 ? &value : nullptr; });
  reader.read("samplewise_center", all.steps.samplewise_center, as_flag);
  reader.read("samplewise_std_normalization", all.steps.samplewise_std_normalization, as_flag);
  reader.read("featurewise_center", all.featurewise_center, as_flag);
  reader.read("featurewise_std_normalization", all.featurewise_std_normalization, as_flag);
  reader.refuse("zca_whitening", "featurewise_std_normalization is");
  double unused = 0;
  reader.read("zca_epsilon", unused, as_finite);
  reader.refuse("validation_split", "write data.validation_split");
  reader.refuse("preprocessing_function", "in C++, map_rows() applies one");
  reader.check_no_other_key();

  // As in Keras, dividing implies centring.
  all.steps.samplewise_center =
      all.steps.samplewise_center || all.steps.samplewise_std_normalization;
  all.featurewise_center = all.featurewise_center || all.featurewise_std_normalization;
  all.steps.channels_first = data::is_channels_first(random.data_format);
  if (all.rescale != nullptr && given(section(settings, "data"), "scale") != nullptr) {
    reject_at(*all.rescale, "give 'augment.rescale' or 'data.scale', not both");
  }
  if (data::moves_pixels(random) || random.brightness_range || random.channel_shift_range != 0) {
    all.random = std::move(random);
  }
  return all;
}

}  // namespace tahr::recipe
