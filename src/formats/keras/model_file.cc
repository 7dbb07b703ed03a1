#include "formats/keras/model_file.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/fail.h"
#include "core/memory.h"
#include "formats/config_edits.h"
#include "formats/keras/keras_network.h"
#include "formats/keras2/legacy_weights.h"
#include "storage/files/local_copy.h"
#include "storage/text/json.h"
#include "storage/zip/zip.h"

namespace tahr::formats {
namespace {

constexpr size_t kHeadSize = 4096;

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

/// The text without leading white space, and without a UTF-8 byte order mark.
std::string_view trimmed(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

/// Some scripts pass Keras's JSON through json.dump() again, which makes one string of it.
bool is_json(std::string_view head) {
  return trimmed(head).starts_with('{') || trimmed(head).starts_with("\"{");
}

/// A recipe may be JSON too, but has other keys.
bool is_architecture(std::string_view head) {
  if (!is_json(head)) return false;
  head.remove_prefix(std::min(head.find_first_of("abcdefghijklmnopqrstuvwxyz"), head.size()));
  return is_one_of(head.substr(0, head.find_first_of("\"\\")),
                   {"backend", "build_config", "class_name", "config", "keras_version", "module"});
}

/// What `save_weights(max_shard_size=...)` writes beside its shards.
bool is_shard_index(std::string_view head) {
  return is_json(head) && head.find("\"weight_map\"") != std::string_view::npos;
}

std::set<std::string> shards_in(const Config& index) {
  std::set<std::string> names;
  for (const auto& [group, files] : index.at("weight_map").as_map()) {
    for (const Config& file : files.is_list() ? files.as_list() : Config::List{files}) {
      if (file.as_string().find_first_of("/\\") != std::string::npos) {
        reject("the shard '{}' must lie beside its index", file.as_string());
      }
      names.insert(file.as_string());
    }
  }
  return names;
}

/// One HDF5 image with the arrays of all the shards, and their groups' names.
std::string joined_shards(const std::string& folder, const std::set<std::string>& names) {
  Hdf5Writer joined;
  std::set<std::string> taken;
  for (const std::string& name : names) {
    const storage::MappedFile mapped = storage::map_file(storage::local_copy(folder + name));
    const Hdf5Reader shard(mapped.bytes(), folder + name);
    for (const std::string& path : shard.arrays()) {
      if (!taken.insert(path).second) reject("{}: another shard has '{}' too", shard.name(), path);
      // A lone number may be a count of steps, which float32 would round.
      joined.write(path,
                   shard.read(path, shard.shape(path).empty() ? DType::Float64 : DType::Float32));
    }
    for (const std::string& group : shard.groups()) {
      const std::string text = shard.text(group, "name");
      if (!text.empty() && taken.insert(group).second) joined.write_text(group, "name", text);
    }
  }
  return std::string(joined.finish());
}

/// Explorer and Finder put a folder that is zipped into the archive, and not only its files.
std::string folder_within(const storage::ZipReader& zip) {
  if (zip.contains(kConfig)) return {};
  for (const std::string& name : zip.names()) {
    const size_t end = name.find_last_of("/\\") + 1;
    if (name.substr(end) == kConfig) return name.substr(0, end);
  }
  return {};
}

/// Keras 3 leaves its version out of an architecture, and so does get_config() in Keras 2.
std::string likely_version(std::string_view json) {
  const auto has = [&](std::string_view key) { return json.find(key) != std::string_view::npos; };
  if (has("batch_input_shape")) return "2.15";
  // Only Keras before 3.16 recorded the default of `training` as if it had been given.
  return has("\"training\": false") ? "3" : fmt::format("3.{}", kKerasMinorVersion);
}

/// HDF5 has no build_config, so only the stored mean tells what a first Normalization adapted to.
void add_adapted_length(const Hdf5Reader& weights, Config& model) {
  const Config& listed = entry(entry(model, "config"), "layers");
  if (class_of(model) != "Sequential" || !listed.is_list()) return;
  Config::List layers = listed.as_list();
  const auto first = std::ranges::find_if(
      layers, [](const Config& layer) { return class_of(layer) != "InputLayer"; });
  if (first == layers.end() || class_of(*first) != "Normalization") return;
  const Config& name = entry(entry(*first, "config"), "name");
  const Config& stated = entry(entry(*first, "config"), "batch_input_shape");
  if (!name.is_string() || !stated.is_list()) return;
  const Shape mean = first_legacy_shape(weights, name.as_string());
  Config::List shape = stated.as_list();
  if (mean.size() != 1 || shape.empty() || !std::ranges::all_of(shape, &Config::is_null)) return;
  shape.back() = mean[0];
  (*first)["build_config"]["input_shape"] = std::move(shape);
  model["config"]["layers"] = std::move(layers);
}

}  // namespace

void in_file(const std::string& path, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    reject("{}: {}", path, error.what());
  }
}

// A damaged Keras file should get the Keras reader's message, so the suffix decides when the
// content does not.
bool is_model_file(const std::string& path) {
  if (is_folder(path)) return true;
  const std::string head = storage::read_head(path, kHeadSize);
  return storage::is_zip(head) || head.starts_with("\x89HDF") || is_architecture(head) ||
         is_shard_index(head) ||
         is_one_of(std::filesystem::path(path).extension().string(), {".keras", ".h5", ".hdf5"});
}

ModelFile::ModelFile(const std::string& path) : path_(storage::local_copy(path)) {
  if (is_folder(path_)) {
    const std::filesystem::path folder = path_;
    if (std::filesystem::exists(folder / "saved_model.pb")) {
      reject("{}: a TensorFlow SavedModel is not read; save the model as .keras or .h5", path_);
    }
    open_archive([folder](const std::string& name, size_t limit) -> std::optional<std::string> {
      if (!std::filesystem::exists(folder / name)) return std::nullopt;
      return storage::read_file(folder / name, limit);
    });
    return;
  }
  const std::string head = storage::read_head(path_, kHeadSize);
  if (storage::is_zip(head)) {
    const storage::ZipReader zip(path_);
    open_archive([zip, folder = folder_within(zip)](const std::string& name, size_t limit) {
      return zip.contains(folder + name) ? std::optional(zip.read(folder + name, limit))
                                         : std::nullopt;
    });
  } else if (is_hdf5(head)) {
    open_hdf5();
  } else if (is_shard_index(head)) {
    const Config index = parse(storage::read_file(path_, storage::kLargestJson), "index of shards");
    std::set<std::string> names;
    in_file(path_, [&] { names = shards_in(index); });
    unpacked_ = joined_shards(path.substr(0, path.rfind('/') + 1), names);
    weights_ = std::make_unique<Hdf5Reader>(unpacked_, path_);
    texts_.version.major = 3;
  } else if (is_json(head)) {
    open_json();
  } else if (head.empty()) {
    reject("{}: the file is empty", path_);
  } else if (head.starts_with("version https://git-lfs")) {
    reject("{}: this is a Git LFS pointer, not the file; run 'git lfs pull'", path_);
  } else {
    reject("{}: not a Keras file, which is a zip archive, HDF5 or JSON", path_);
  }
}

Config ModelFile::parse(const std::string& text, const char* name) const {
  Config parsed;
  if (text.size() > storage::kLargestJson) {
    reject("{}: {} may have {}", path_, name, format_bytes(storage::kLargestJson));
  }
  if (!text.empty()) in_file(path_, [&] { parsed = storage::parse_json(text, name); });
  return parsed;
}

KerasVersion ModelFile::version_of(const Config& text) const {
  if (!text.is_string() || text == "") reject("{}: it has no keras_version", path_);
  KerasVersion version;
  in_file(path_, [&] { version = KerasVersion::parse(text.as_string()); });
  return version;
}

void ModelFile::open_archive(Members members) {
  members_ = std::move(members);
  const auto json = [&](const char* name) {
    return parse(members_(name, storage::kLargestJson).value_or(""), name);
  };
  texts_.model = json(kConfig);
  if (texts_.model.is_null()) {
    reject("{}: a {}, but not a Keras model: it has no {}", path_,
           is_folder(path_) ? "folder" : "zip archive", kConfig);
  }
  texts_.version = version_of(entry(json(kMetadata), "keras_version"));
  texts_.compiled = entry(texts_.model, "compile_config");
  texts_.extras = json(kExtras);
}

void ModelFile::open_hdf5() {
  mapped_ = storage::map_file(path_);
  weights_ = std::make_unique<Hdf5Reader>(mapped_.bytes(), path_);
  const auto json = [&](const char* name) { return parse(weights_->text("", name), name); };
  texts_.model = json("model_config");
  texts_.extras = json(kExtras);
  if (texts_.model.is_null()) {
    // tf-keras has Keras 3's layout too, but without these "name" attributes.
    texts_.version.major = weights_->texts("vars", "name").empty() ? 2 : 3;
    return;
  }
  texts_.version = version_of(weights_->text("", "keras_version"));
  add_adapted_length(*weights_, texts_.model);
  texts_.compiled = json("training_config");
}

void ModelFile::open_json() {
  std::string text = storage::read_file(path_, storage::kLargestJson);
  texts_.model = parse(text, "architecture");
  if (texts_.model.is_string()) {
    text = texts_.model.as_string();
    texts_.model = parse(text, "architecture");
  }
  if (class_of(texts_.model).empty())
    reject("{}: JSON, but not a Keras model: it has no class_name", path_);
  const Config& stated = entry(texts_.model, "keras_version");
  texts_.version = version_of(stated.is_null() ? likely_version(text) : stated);
  texts_.compiled = entry(texts_.model, "compile_config");
}

const Hdf5Reader* ModelFile::weights() {
  if (weights_ || !members_) return weights_.get();
  std::optional<std::string> image = members_(kWeights, memory_limit());
  if (!image) reject("{}: not a whole Keras model: it has no {}", path_, kWeights);
  unpacked_ = std::move(*image);
  weights_ = std::make_unique<Hdf5Reader>(unpacked_, path_ + ": " + kWeights);
  return weights_.get();
}

}  // namespace tahr::formats
