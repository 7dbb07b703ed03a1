// Lets the Python tests compare decoding with Pillow, and augmentation with SciPy and Keras.

#include <hwy/targets.h>
#include <tahr/data/load.h>

#include "core/fail.h"
#include "data/augment/augmenter.h"
#include "data/sources/parts.h"
#include "storage/arrays/npy.h"
#include "storage/text/json.h"

namespace tahr {
namespace {

// Saves train_x, train_y, val_x, ..., and returns the classes, warnings and each part's files.
Config load(const Config& job, storage::NamedTensors& arrays) {
  DataOptions options;
  for (const Config& length : job.at("shape").as_list())
    options.images.shape.push_back(length.as_int());
  options.images.resize = job.at("resize").as_string();
  options.images.skip_broken = job.at("skip_broken").as_bool();
  options.images.cache_bytes = job.at("cache_bytes").as_int();
  for (const Config& name : job.at("class_names").as_list())
    options.class_names.push_back(name.as_string());
  Config::List warnings;
  options.on_warning = [&](std::string_view text) { warnings.emplace_back(std::string(text)); };
  DatasetParts parts = load_dataset(job.at("source").as_string(), options);

  const std::vector<std::string>& classes = parts.for_evaluation().class_names();
  Config result = Config::Map{{"warnings", warnings},
                              {"classes", Config::List(classes.begin(), classes.end())}};
  for (const data::Part part : data::kParts) {
    const Dataset& rows = data::part_of(parts, part);
    if (!rows) continue;
    const std::string name(data::name_of(part));
    arrays.emplace_back(name + "_x", rows.x());
    if (!rows.target_shapes().empty()) arrays.emplace_back(name + "_y", rows.y());
    Config::List files;
    for (int64_t row = 0; row < rows.size(); ++row) files.emplace_back(rows.row_name(row));
    result[name] = std::move(files);
  }
  return result;
}

// A case has the arguments of Keras's apply_transform(), and the generator's options.
Tensor change(const Config& given, const Tensor& image) {
  const auto number = [&](std::string_view key) {
    const Config* value = given.find(key);
    return value != nullptr ? std::optional(value->as_number()) : std::nullopt;
  };
  const data::Augmenter augmenter(
      {.fill_mode = given.at("fill_mode").as_string(),
       .cval = *number("cval"),
       .interpolation_order = static_cast<int>(*number("order"))},
      *data::ImageLayout::of(image.shape(), given.at("channels_first").as_bool()), true);
  Tensor out(DType::Float32, image.shape());
  augmenter.apply(
      {*number("theta"), *number("tx"), *number("ty"), *number("shear"), *number("zx"),
       *number("zy"), given.at("flip_horizontal").as_bool(), given.at("flip_vertical").as_bool(),
       number("channel_shift_intensity"), number("brightness")},
      image.values<float>(), out.values<float>());
  return out;
}

// Saves each case's result as TARGET_CASE, for each instruction set, and returns those.
Config change_all(const Config& job, storage::NamedTensors& arrays) {
  const storage::NpzReader images(job.at("images").as_string());
  Config::List targets;
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE4, HWY_NEON, HWY_EMU128, HWY_SCALAR}) {
    if ((hwy::SupportedTargets() & target) == 0) continue;
    hwy::GetChosenTarget().Update(hwy::SupportedTargets() & -target);
    targets.emplace_back(hwy::TargetName(target));
    for (size_t i = 0; i < job.at("cases").as_list().size(); ++i) {
      arrays.emplace_back(
          fmt::format("{}_{}", hwy::TargetName(target), i),
          change(job.at("cases").as_list()[i], images.read(fmt::format("arr_{}", i))));
    }
  }
  return Config::Map{{"targets", targets}};
}

}  // namespace
}  // namespace tahr

// image_probe JOB.json OUT.npz prints the result as JSON.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash fails the test.
  if (argc != 3) return 1;
  try {
    const tahr::Config job = tahr::storage::read_json(argv[1]);
    tahr::storage::NamedTensors arrays;
    const tahr::Config result =
        job.find("cases") != nullptr ? tahr::change_all(job, arrays) : tahr::load(job, arrays);
    tahr::storage::write_npz(argv[2], arrays);
    fmt::print("{}\n", tahr::storage::to_json(result, {}));
    return 0;
  } catch (const tahr::InputError& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
