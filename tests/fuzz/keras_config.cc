#include <tahr/core/config.h>

#include <algorithm>
#include <random>

#include "formats/config_edits.h"
#include "formats/keras/keras_compile.h"
#include "formats/keras/keras_model.h"
#include "formats/keras/keras_network.h"
#include "formats/keras2/downgrade.h"
#include "formats/keras2/old_hard_sigmoid.h"
#include "fuzz.h"
#include "nn/model/compile.h"
#include "storage/text/json.h"

// A model's config of any release, with its "keras_version" and "compile_config": it is upgraded,
// built and written again. What we write, we must read as the same model.

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace tahr::fuzz {
namespace {

using formats::entry;

std::optional<Config> parse(std::string_view bytes) {
  return unless_refused([&] { return storage::parse_json(bytes, "config"); });
}

void list_values(const Config& config, std::vector<const Config*>& values) {
  values.push_back(&config);
  if (config.is_list()) {
    for (const Config& item : config.as_list()) list_values(item, values);
  } else if (config.is_map()) {
    for (const auto& item : config.as_map()) list_values(item.second, values);
  }
}

Config replaced(const Config& config, const Config* old, const Config& value) {
  if (&config == old) return value;
  return formats::change_items(config,
                               [&](const Config& item) { return replaced(item, old, value); });
}

/// Most changes of bytes break the syntax. This puts an odd value, or another part, in a part's
/// place.
std::string with_one_value_changed(const Config& config, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<const Config*> values;
  list_values(config, values);
  const Config* target = values[random() % values.size()];
  const Config::List odd = {Config(),
                            true,
                            false,
                            -2,
                            -1,
                            0,
                            1,
                            2,
                            3,
                            7,
                            0.5,
                            1e30,
                            INT32_MAX,
                            INT64_MAX,
                            INT64_MIN,
                            "",
                            Config::List(),
                            Config::Map(),
                            Config::List(2, *target)};
  const Config& value =
      random() % 2 == 0 ? odd[random() % odd.size()] : *values[random() % values.size()];
  return storage::to_json(replaced(config, target, value));
}

void read_again(const Model& model, const Config& written, const char* version) {
  const std::optional<Model> again = unless_refused(
      [&] { return formats::read_model({formats::KerasVersion::parse(version), written}); });
  require(again.has_value(), "what was written can be read");
  require(again->count_params() == model.count_params() &&
              again->output_shapes() == model.output_shapes(),
          "it is the same model");
}

}  // namespace

void check(std::string_view bytes) {
  const std::optional<Config> config = parse(bytes);
  if (!config) return;
  const std::optional<Model> model = unless_refused([&] {
    return formats::read_model(
        {formats::KerasVersion::parse(config->at("keras_version").as_string()), *config,
         entry(*config, "compile_config")});
  });
  if (!model) return;
  model->summary();
  nn::compile_problems(*model);
  unless_refused([&] { return formats::write_compile_config(model->impl()); });
  const Config written = formats::write_network(*model->impl().network, model->name());
  read_again(*model, formats::without_old_hard_sigmoid(written, formats::Gates::HardSigmoid),
             "3.16");
  if (const std::optional<Config> old = formats::downgrade_model(written))
    read_again(*model, *old, "2.15");
}

}  // namespace tahr::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  const std::optional<tahr::Config> config =
      seed % 4 == 0 ? std::nullopt : tahr::fuzz::parse({reinterpret_cast<const char*>(data), size});
  const std::string changed = config ? tahr::fuzz::with_one_value_changed(*config, seed) : "";
  if (changed.empty() || changed.size() > most) return LLVMFuzzerMutate(data, size, most);
  return std::ranges::copy(changed, data).out - data;
}
