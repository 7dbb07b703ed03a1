#include "data/sources/files.h"

#include <algorithm>

#include "core/fail.h"
#include "data/tables/table_files.h"
#include "storage/arrays/idx.h"
#include "storage/arrays/npy.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

bool contains(std::string_view text, std::string_view word) {
  return text.find(word) != std::string_view::npos;
}

// A folder's entries in name order, without hidden files.
std::vector<fs::path> list_folder(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator entry(folder, error); entry != fs::end(entry);
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

StoredArray npy_file(const fs::path& path, std::string name, std::string key) {
  return {std::move(name), std::move(key),
          [path] { return storage::read_npy_shape(*storage::open_reader(path)); },
          [path] { return storage::read_npy(path); }, [path] { return npy_store(path); }};
}

StoredArray idx_file(const fs::path& path, std::string name, std::string key) {
  return {std::move(name), std::move(key), [path] { return storage::read_idx_shape(path); },
          [path] { return storage::read_idx(path); }};
}

std::vector<StoredArray> npz_members(const fs::path& path) {
  const auto archive = std::make_shared<const storage::NpzReader>(path);
  std::vector<StoredArray> arrays;
  for (const std::string& name : archive->names()) {
    arrays.push_back({name, name,
                      [archive, name] { return storage::read_npy_shape(*archive->open(name)); },
                      [archive, name] { return archive->read(name); }});
  }
  return arrays;
}

// "train-images-idx3-ubyte.gz" gives "x_train"; a file that is not named like that, nothing.
std::string idx_key(std::string_view name) {
  if (!contains(name, "idx") || contains(name, "images") == contains(name, "labels")) return {};
  const std::string role = contains(name, "images") ? "x" : "y";
  if (contains(name, "t10k") || contains(name, "test")) return role + "_test";
  return role + (contains(name, "val") ? "_val" : "_train");
}

std::vector<StoredArray> arrays_in_folder(const fs::path& folder) {
  std::error_code error;
  const std::vector<fs::path> paths = list_folder(folder, error);
  if (error) reject("{}: the folder cannot be read: {}", folder.string(), error.message());
  std::vector<StoredArray> arrays = find_idx_files(folder);
  for (const fs::path& path : paths) {
    if (path.extension() == ".npy") arrays.push_back(npy_file(path, path.filename(), path.stem()));
  }
  if (!arrays.empty()) return arrays;
  if (paths.empty()) reject("{}: the folder is empty", folder.string());
  for (const fs::path& path : paths) {
    if (path.extension() == ".npz" || is_table_file(path)) {
      reject("{}: holds no IDX or .npy files; did you mean {}?", folder.string(), path.string());
    }
  }
  reject("{}: holds no images, .txt, IDX or .npy files", folder.string());
}

std::vector<StoredArray> arrays_in_file(const fs::path& path) {
  std::string head(16, '\0');
  head.resize(storage::open_reader(path)->read_some(head.data(), head.size()));
  if (storage::is_zip(head)) return npz_members(path);
  if (storage::is_npy(head)) return {npy_file(path, "x", "x")};
  if (storage::is_idx(head)) return {idx_file(path, "x", "x")};
  if (head.empty()) reject("{}: is empty", path.string());
  reject("{}: is not a .npz, .npy or IDX file, nor an image, nor named .csv or .tsv",
         path.string());
}

}  // namespace

std::vector<StoredArray> find_idx_files(const fs::path& folder) {
  std::error_code error;
  std::vector<StoredArray> arrays;
  for (const fs::path& path : list_folder(folder, error)) {
    const std::string name = path.filename();
    const std::string key = idx_key(name);
    if (key.empty() || !fs::is_regular_file(path, error)) continue;
    const bool also_unpacked =
        path.extension() == ".gz" && fs::is_regular_file(folder / path.stem(), error);
    if (!also_unpacked) arrays.push_back(idx_file(path, name, key));
  }
  return arrays;
}

bool holds_arrays(const fs::path& folder) {
  std::error_code error;
  return !find_idx_files(folder).empty() ||
         std::ranges::any_of(list_folder(folder, error), [](const fs::path& path) {
           return path.extension() == ".npy" && has_role(path.stem().string());
         });
}

ArraySet find_arrays(const fs::path& path) {
  std::error_code error;
  return {path, fs::is_directory(path, error) ? arrays_in_folder(path) : arrays_in_file(path)};
}

}  // namespace tahr::data
