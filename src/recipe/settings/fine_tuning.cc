#include "recipe/settings/fine_tuning.h"

#include <tahr/formats/keras.h>
#include <tahr/nn/fine_tuning.h>

#include "core/config_check.h"
#include "formats/config_edits.h"
#include "recipe/settings/settings.h"

namespace tahr::recipe {

Layer read_pretrained(const Config& options, const std::string& name) {
  check_keys(options, {"file", "weights", "output", "trainable", "name"});
  PretrainedOptions read{.name = name};
  for (const auto& [key, text] : {std::pair{"file", &read.file},
                                  {"weights", &read.weights},
                                  {"output", &read.output},
                                  {"name", &read.name}}) {
    if (const Config* value = given(options, key)) *text = value->as_string();
  }
  if (const Config* trainable = given(options, "trainable")) read.trainable = trainable->as_bool();
  return reported_at(options, [&] { return Pretrained(read); });
}

void change_pretrained(Config& model, const std::function<void(Config& options)>& change) {
  if (!formats::entry(model, "layers").is_list()) return;
  model["layers"] = formats::change_items(model.at("layers"), [&](Config layer) {
    if (formats::entry(layer, "Pretrained").is_map()) change(layer["Pretrained"]);
    return layer;
  });
}

void apply_trainable(const Config& trainable, Model& model) {
  std::vector<std::string> patterns;
  if (trainable == true) {
    patterns.emplace_back("*");
  } else {
    for (const Config& pattern :
         trainable.is_list() ? trainable.as_list() : Config::List(1, trainable)) {
      patterns.push_back(pattern.as_string());
    }
  }
  reported_at(trainable, [&] { set_trainable(model, patterns); });
}

}  // namespace tahr::recipe
