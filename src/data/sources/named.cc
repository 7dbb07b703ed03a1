#include "data/sources/named.h"

#include <algorithm>

#include "core/fail.h"
#include "data/sources/cache.h"
#include "data/sources/files.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

// The hashes are those that Keras checks.
constexpr PublishedFile kMnist = {
    "mnist", "mnist.npz", "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"};

constexpr std::array<PublishedFile, 4> kFashionMnist = {{
    {"fashion-mnist", "train-labels-idx1-ubyte.gz",
     "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"},
    {"fashion-mnist", "train-images-idx3-ubyte.gz",
     "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"},
    {"fashion-mnist", "t10k-labels-idx1-ubyte.gz",
     "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"},
    {"fashion-mnist", "t10k-images-idx3-ubyte.gz",
     "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"},
}};

// The usual name of the first of the four IDX files that is not among `found`; empty if none.
std::string_view first_missing(const std::vector<StoredArray>& found) {
  constexpr std::array<std::string_view, 4> kKeys = {"y_train", "x_train", "y_test", "x_test"};
  for (size_t i = 0; i < kKeys.size(); ++i) {
    if (std::ranges::find(found, kKeys[i], &StoredArray::key) == found.end()) {
      return kFashionMnist[i].name;
    }
  }
  return {};
}

// Both image sets come as NAME.npz or as four IDX files.
fs::path locate_images(std::string_view dataset, const DownloadProgress& on_download) {
  for (const fs::path& folder : search_folders(dataset)) {
    const std::vector<StoredArray> found = find_idx_files(folder);
    const std::string_view missing = first_missing(found);
    if (missing.empty()) return folder;
    fs::path archive = folder / fmt::format("{}.npz", dataset);
    if (std::error_code error; fs::exists(archive, error)) return archive;
    // Passing over the user's own files would train on other data than they meant.
    if (!found.empty() && folder == chosen_folder(dataset)) {
      reject("{}: no such file, though the folder holds other files of {}",
             (folder / missing).string(), dataset);
    }
  }
  if (dataset == kMnist.dataset) return fetch(kMnist, on_download);
  fs::path folder;
  for (const PublishedFile& file : kFashionMnist) folder = fetch(file, on_download).parent_path();
  return folder;
}

}  // namespace

const std::vector<std::string_view>& dataset_names() {
  static const std::vector<std::string_view> names = {"mnist", "fashion-mnist", "imdb"};
  return names;
}

bool is_named_dataset(std::string_view source) {
  return std::ranges::find(dataset_names(), split_part(source).data) != dataset_names().end();
}

bool is_text_dataset(std::string_view source) { return split_part(source).data == "imdb"; }

DatasetParts load_named(std::string_view name, const DataOptions& options,
                        std::span<const Part> first_of) {
  ArraySet set = find_arrays(locate_images(name, options.on_download));
  if (name == "fashion-mnist") {
    set.class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                       "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  return read_parts(set, first_of);
}

}  // namespace tahr::data
