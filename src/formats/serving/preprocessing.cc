#include "formats/serving/preprocessing.h"

#include <tahr/core/error.h>

#include <algorithm>

#include "formats/config_edits.h"
#include "nn/model/label_scaling.h"
#include "nn/preprocessing.h"
#include "storage/text/json.h"

namespace tahr::formats::serving {
namespace {

constexpr int kSideFileVersion = 2;

Config or_empty(const Config& settings) { return settings.is_null() ? Config::Map() : settings; }

std::string one_on_each_line(const Config& texts) {
  std::string lines;
  for (const Config& item : texts.as_list()) {
    std::string line = item.as_string();
    std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    lines += line + '\n';
  }
  return lines;
}

}  // namespace

std::vector<ExportedFile> side_files(const Config& settings, const std::string& prefix) {
  if (settings.is_null() || settings.as_map().empty()) return {};
  Config all = Config::Map{{"version", kSideFileVersion},
                           {"preprocessing", or_empty(nn::without_arithmetic(settings))},
                           {"in_graph", or_empty(nn::arithmetic_of(settings))}};
  if (const Config scaling = take_entry(all["preprocessing"], nn::kLabelScalingKey);
      !scaling.is_null()) {
    all["in_graph"][nn::kLabelScalingKey] = scaling;
  }
  std::vector<ExportedFile> files = {
      {prefix + kSettingsFile, storage::to_json(all, {.indent = 2}) + '\n'}};
  for (const char* key : {"class_names", "vocabulary"}) {
    if (const Config& texts = entry(settings, key); texts.is_list()) {
      files.push_back({prefix + key + ".txt", one_on_each_line(texts)});
    }
  }
  return files;
}

std::vector<std::string> side_file_names(const std::string& settings, const std::string& prefix) {
  std::vector<std::string> names;
  try {
    Config listed = storage::parse_json(settings, kSettingsFile).at("preprocessing");
    listed["scale"] = 1;  // There was some preprocessing, if only in the graph.
    for (const ExportedFile& file : side_files(listed, prefix)) names.push_back(file.name);
  } catch (const InputError&) {
    return {};
  }
  return names;
}

}  // namespace tahr::formats::serving
