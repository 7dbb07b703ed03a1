#include "recipe/exports/exporter.h"

#include <tahr/formats/keras.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/advice.h"
#include "core/config_check.h"
#include "core/fail.h"
#include "formats/serving/preprocessing.h"
#include "storage/environment.h"
#include "storage/files/file.h"
#include "storage/s3/url.h"
#include "train/model_output.h"

namespace tahr::recipe {
namespace {

namespace fs = std::filesystem;
using formats::ExportedFile;

struct Format {
  std::string_view name;
  std::string_view default_file;  // For a target that is a folder.
};

constexpr std::array kFormats = {Format{"keras", "model.keras"}, Format{"h5", "model.h5"},
                                 Format{"weights", "model.weights.h5"},
                                 Format{"onnx", "model.onnx"}, Format{"saved-model", ""}};

std::string format_by_ending(const std::string& to) {
  if (to.ends_with(train::kWeightsSuffix)) return "weights";
  if (train::is_legacy_name(to)) return "h5";
  if (to.ends_with(".onnx")) return "onnx";
  if (to.ends_with(".keras")) return "keras";
  reject("{}: its ending does not tell the format; give {}", storage::without_secrets(to),
         advice("--format, or an export's 'format'", "format="));
}

bool is_for_servers(const ExportTarget& target) {
  return target.format == "onnx" || target.format == "saved-model";
}

std::string file_name_of(const ExportTarget& target) {
  return target.to.substr(target.to.rfind('/') + 1);
}

void write_keras_file(const Model& model, const ExportTarget& target, const std::string& path) {
  if (target.format == "keras") return save(model, path);
  if (target.format == "h5") return save_legacy(model, path);
  target.to.ends_with(train::kWeightsSuffix) ? save_weights(model, path)
                                             : save_legacy_weights(model, path);
}

// The writers of Keras's files take a path.
std::string keras_bytes(const Model& model, const ExportTarget& target) {
  const fs::path draft = fs::temp_directory_path() / ("tahr-" + storage::unique_token());
  write_keras_file(model, target, draft);
  const storage::MappedFile mapped = storage::map_file(draft);
  fs::remove(draft);
  return std::string(mapped.bytes());
}

std::vector<ExportedFile> files_of(const Model& model, const ExportTarget& target) {
  if (target.format == "saved-model") {
    // A bucket has no rename, so there one object must make the whole version.
    using enum formats::WeightsPlace;
    return formats::saved_model_files(model, storage::s3::is_url(target.to) ? Graph : Variables);
  }
  if (target.format == "onnx") return formats::onnx_files(model, file_name_of(target));
  return {{file_name_of(target), keras_bytes(model, target)}};
}

// The side files of an earlier export to this name, which a client would take for the new model's.
std::vector<std::string> stale_side_files(storage::Destination& destination,
                                          const std::string& name,
                                          const std::vector<ExportedFile>& files) {
  const std::string prefix = fs::path(name).replace_extension().string() + ".";
  const auto settings = destination.read(prefix + formats::serving::kSettingsFile);
  std::vector<std::string> stale = formats::serving::side_file_names(settings.value_or(""), prefix);
  for (const ExportedFile& file : files) std::erase(stale, file.name);
  return stale;
}

}  // namespace

ExportTarget ExportTarget::named(std::string format, std::string to) {
  if (to.empty()) reject("expected a path or an s3:// URL to export to, got ''");
  const bool is_url = storage::s3::is_url(to);
  const bool is_bucket = is_url && storage::s3::Url::parse(to).key.empty();
  if (const size_t end = to.find("://"); end != std::string::npos && !is_url) {
    reject("{}:// is not supported; give a local path or an s3:// URL", to.substr(0, end));
  }
  if (format.empty()) format = format_by_ending(to);
  const auto* known = std::ranges::find(kFormats, format, &Format::name);
  if (known == kFormats.end()) {
    std::vector<std::string_view> names;
    std::ranges::transform(kFormats, std::back_inserter(names), &Format::name);
    reject("unknown format {}{}", to_string(Config(format)), suggest(format, names));
  }
  if (!known->default_file.empty() && (is_bucket || to.ends_with('/'))) {
    to.append(to.ends_with('/') ? "" : "/").append(known->default_file);
  }
  return {std::move(format), is_url ? storage::s3::Url::parse(to).text() : std::move(to)};
}

void check_exportable(const Model& model, const ExportTarget& target) {
  if (is_for_servers(target)) files_of(model, target);
}

Exporter::Exporter(ExportTarget target) : target_(std::move(target)) {
  if (target_.format != "saved-model") name_ = file_name_of(target_);
  destination_ = storage::Destination::open(target_.to.substr(0, target_.to.size() - name_.size()));
  is_versioned() ? destination_->check_versions() : destination_->check_file(name_);
}

std::string Exporter::write(const Model& model, bool may_be_there) {
  if (!is_for_servers(target_) && !storage::s3::is_url(target_.to)) {
    write_keras_file(model, target_, target_.to);
    return target_.to;
  }
  const std::vector<ExportedFile> files = files_of(model, target_);
  std::vector<storage::FileView> views;
  views.reserve(files.size());
  for (const auto& [name, bytes] : files) {
    views.push_back({name, bytes, name.starts_with("assets.extra/")});
  }
  if (!is_versioned()) {
    std::vector<std::string> stale;
    if (target_.format == "onnx") stale = stale_side_files(*destination_, name_, files);
    destination_->write(views);
    for (const std::string& name : stale) destination_->remove(name);
    return target_.to;
  }
  std::optional<int64_t> number;
  if (may_be_there) number = destination_->find_version(views);
  if (!number) number = destination_->add_version(views);
  return destination_->place_of(std::to_string(*number));
}

}  // namespace tahr::recipe
