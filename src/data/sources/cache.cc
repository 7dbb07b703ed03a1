#include "data/sources/cache.h"

#include "core/fail.h"
#include "storage/environment.h"
#include "storage/files/download.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;
using storage::environment;
using storage::user_path;

constexpr std::string_view kPublicUrl =
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets";

std::optional<fs::path> cache_folder(std::string_view dataset) {
  const auto cache = user_path("XDG_CACHE_HOME", ".cache");
  if (!cache) return std::nullopt;
  return *cache / "tahr" / "datasets" / dataset;
}

[[noreturn]] void reject_missing(const PublishedFile& file, std::string_view cause) {
  std::string folders;
  for (const fs::path& folder : search_folders(file.dataset)) {
    folders += (folders.empty() ? "" : ", ") + folder.string();
  }
  reject("{0}: {1} is not in {2}; {3}. Put it in $TAHR_DATA/{0}/, or set TAHR_DATA_URL to a mirror",
         file.dataset, file.name, folders, cause);
}

}  // namespace

std::optional<fs::path> chosen_folder(std::string_view dataset) {
  const auto root = environment("TAHR_DATA");
  if (!root) return std::nullopt;
  return fs::path(*root) / dataset;
}

std::vector<fs::path> search_folders(std::string_view dataset) {
  std::vector<fs::path> folders;
  if (const auto chosen = chosen_folder(dataset)) folders.push_back(*chosen);
  folders.push_back(fs::path("/usr/share/datasets") / dataset);
  if (const auto keras = user_path("KERAS_HOME", ".keras")) {
    // Keras gives only fashion-mnist a folder, as its files have the same names as MNIST's.
    folders.push_back(dataset == "fashion-mnist" ? *keras / "datasets" / dataset
                                                 : *keras / "datasets");
  }
  if (const auto cache = cache_folder(dataset)) folders.push_back(*cache);
  return folders;
}

fs::path fetch(const PublishedFile& file, const DownloadProgress& on_download) {
  const auto folder = cache_folder(file.dataset);
  if (!folder)
    reject_missing(file, "without HOME or XDG_CACHE_HOME there is nowhere to download to");
  fs::path path = *folder / file.name;
  if (std::error_code error; fs::exists(path, error)) return path;
  if (environment("TAHR_OFFLINE").value_or("0") != "0") {
    reject_missing(file, "TAHR_OFFLINE forbids a download");
  }
  std::string url = environment("TAHR_DATA_URL").value_or(std::string(kPublicUrl));
  if (!url.ends_with('/')) url += '/';
  url += file.name;
  storage::Download request{.url = url, .sha256 = std::string(file.sha256)};
  if (on_download) {
    request.on_progress = [&](int64_t bytes, int64_t total) { on_download(url, bytes, total); };
  }
  try {
    storage::download(request, path);
  } catch (const InputError& error) {
    reject_missing(file, error.what());
  }
  return path;
}

fs::path find_or_fetch(const PublishedFile& file, const DownloadProgress& on_download) {
  for (const fs::path& folder : search_folders(file.dataset)) {
    if (std::error_code error; fs::exists(folder / file.name, error)) return folder / file.name;
  }
  return fetch(file, on_download);
}

}  // namespace tahr::data
