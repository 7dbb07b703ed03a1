#include "recipe/input_files.h"

#include "core/fail.h"
#include "data/loading/load.h"
#include "recipe/settings/fine_tuning.h"
#include "recipe/settings/settings.h"
#include "storage/files/file.h"

namespace tahr::recipe {
namespace {

// The path under `key`. Empty if that setting is no path.
std::string path_in(const Config& map, std::string_view key) {
  const Config* value = map.is_map() ? map.find(key) : nullptr;
  return value != nullptr && value->is_string() ? value->as_string() : "";
}

}  // namespace

InputFiles::InputFiles(const Recipe& recipe) : files_{{recipe.file(), "recipe"}} {
  add(recipe.settings());
  add(recipe.first_settings());
}

void InputFiles::add(const Config& settings) {
  for (const char* key : {"model", "weights"})
    files_.push_back({path_in(settings, key), key, true});
  Config model = section(settings, "model");
  change_pretrained(model, [&](Config& options) {
    for (const char* key : {"file", "weights"}) {
      files_.push_back({path_in(options, key), "pretrained model"});
    }
  });
  for (const char* key : {"source", "validation"}) {
    std::string source = path_in(section(settings, "data"), key);
    if (!source.empty()) data_.push_back(std::move(source));
  }
}

void InputFiles::train_in_place(const std::string& output) {
  std::erase_if(files_, [&](const File& file) {
    return file.is_trained && storage::is_same_file(file.path, output);
  });
}

void InputFiles::check_not_replaced_by(const std::string& output) const {
  const auto refuse = [&](std::string_view role) {
    reject("{}: this output would replace the {}; give it another name", output, role);
  };
  for (const File& file : files_) {
    if (storage::is_same_file(file.path, output)) refuse(file.role);
  }
  for (const std::string& source : data_) {
    if (data::is_read_from(source, output)) refuse("data");
  }
}

}  // namespace tahr::recipe
