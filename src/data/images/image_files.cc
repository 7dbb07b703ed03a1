#include "data/images/image_files.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <exception>

#include "core/advice.h"
#include "core/cores.h"
#include "core/fail.h"
#include "core/team.h"
#include "data/images/image_reader.h"
#include "data/sources/file_names.h"
#include "data/sources/sources.h"
#include "data/warn.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

fs::file_time_type time_modified(const fs::path& file) {
  std::error_code ignored;  // The file's reader reports a file that has gone.
  return fs::last_write_time(file, ignored);
}

struct ImageFile {
  std::string name;             // Within its folder.
  int64_t slot;                 // Its row in the cache, if the cache is that long.
  fs::file_time_type modified;  // Only for a file that is not cached.
};

class ImageStore final : public RowStore {
 public:
  ImageStore(const ImageReader& reader, fs::path folder, std::vector<ImageFile> files, Tensor cache)
      : RowStore(DType::UInt8, reader.shape(std::ssize(files))),
        reader_(reader),
        folder_(std::move(folder)),
        files_(std::move(files)),
        cache_(std::move(cache)) {}

  void gather(std::span<const int64_t> rows, Tensor& out) const override {
    const int64_t size = row_size();
    std::vector<uint8_t> decoded;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const auto& [name, slot, modified] = files_[rows[i]];
      const bool is_cached = slot < cache_.shape()[0];
      if (!is_cached) {
        decoded.resize(size);
        reader_.read(folder_ / name, decoded.data());
        if (time_modified(folder_ / name) != modified) {
          fail("{}: has changed while it was in use", (folder_ / name).string());
        }
      }
      const uint8_t* pixels = is_cached ? &cache_.values<uint8_t>()[slot * size] : decoded.data();
      cast_into(DType::UInt8, pixels, size, out, i * size);
    }
  }

  std::string row_name(int64_t row) const override { return files_[row].name; }

 private:
  ImageReader reader_;
  fs::path folder_;
  std::vector<ImageFile> files_;
  Tensor cache_;
};

// A file that is named as an image but holds none is broken. Any other file that is no image is a
// note or a label, and is left out.
bool is_named_as_image(std::string_view file) {
  constexpr std::array<std::string_view, 16> kSuffixes = {
      ".jpg", ".jpeg", ".jpe",  ".jfif", ".png",  ".webp", ".bmp", ".gif",
      ".tif", ".tiff", ".heic", ".heif", ".avif", ".jxl",  ".ppm", ".pgm"};
  return std::ranges::count(kSuffixes, suffix_of(file)) > 0;
}

struct Finding {
  enum class Kind { Good, NoImage, Broken } kind = Kind::Good;
  ImageSize size;
  std::string fault;
};

Finding examine(const ImageReader& reader, const FileList& list, int64_t index, uint8_t* out) {
  const fs::path path = list.folder / list.files[index];
  try {
    if (!is_named_as_image(list.files[index]) && !is_image_file(path))
      return {Finding::Kind::NoImage};
    return {.size = reader.read(path, out)};
  } catch (const InputError& error) {
    return {.kind = Finding::Kind::Broken, .fault = error.what()};
  }
}

std::vector<Finding> examine_all(const ImageReader& reader, const FileList& list, Tensor& cache,
                                 const ImageOptions& options) {
  const int64_t count = std::ssize(list.files);
  std::vector<Finding> findings(count);
  std::atomic<int64_t> done = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const int threads = std::min(options.threads > 0 ? options.threads : INT_MAX, usable_cores());
  run_on_team(threads, count, [&](int thread, int64_t i) {
    if (failed) return;
    try {
      uint8_t* out =
          i < cache.shape()[0] ? &cache.values<uint8_t>()[i * cache.shape()[1]] : nullptr;
      findings[i] = examine(reader, list, i, out);
      const int64_t so_far = ++done;
      if (options.on_progress && thread == 0 && so_far < count) {
        options.on_progress(so_far, count);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  if (options.on_progress) options.on_progress(count, count);
  return findings;
}

std::string as_lines(const std::vector<std::string>& faults) {
  constexpr size_t kMostLines = 100;
  std::string text;
  for (size_t i = 0; i < std::min(faults.size(), kMostLines); ++i) text += "\n  " + faults[i];
  if (faults.size() > kMostLines)
    text += fmt::format("\n  and {} more", faults.size() - kMostLines);
  return text;
}

// Loads the parts of one data set, which share a size and the cache's budget.
class PartLoader {
 public:
  PartLoader(const DataOptions& options, std::string_view name)
      : options_(options), reader_(options.images, name), budget_(options.images.cache_bytes) {}

  // Empty if none of the files is good.
  Dataset load(const FileList& list, const std::vector<std::string>& class_names) {
    find_size(list);
    const int64_t row_bytes = reader_.has_open_axis() ? 0 : reader_.layout().values();
    const int64_t cached =
        row_bytes == 0 ? 0 : std::clamp<int64_t>(budget_ / row_bytes, 0, std::ssize(list.files));
    budget_ -= cached * row_bytes;
    Tensor cache(DType::UInt8, {cached, row_bytes});
    std::vector<Finding> findings = examine_all(reader_, list, cache, options_.images);

    std::vector<ImageFile> files;
    std::vector<int32_t> labels;
    std::vector<std::string> others;
    for (int64_t i = 0; i < std::ssize(findings); ++i) {
      if (findings[i].kind == Finding::Kind::Broken)
        faults_.push_back(std::move(findings[i].fault));
      if (findings[i].kind == Finding::Kind::NoImage) others.push_back(list.files[i]);
      if (findings[i].kind != Finding::Kind::Good) continue;
      check_size(list.folder / list.files[i], findings[i].size);
      files.push_back({list.files[i], i});
      if (i >= cached) files.back().modified = time_modified(list.folder / list.files[i]);
      if (!list.labels.empty()) labels.push_back(list.labels[i]);
    }
    warn_of_left_out(list, others, "not being images");
    others.clear();
    std::ranges::copy_if(list.loose, std::back_inserter(others), is_named_as_image);
    warn_of_left_out(list, others, "being in no class's folder");
    if (files.empty()) return {};

    SourceNames names{(list.folder.empty() ? list.files[0] : list.folder.string()), {"image"}};
    std::vector<RowStorePtr> stores = {
        std::make_shared<ImageStore>(reader_, list.folder, std::move(files), std::move(cache))};
    if (labels.empty()) return Dataset(store_source(std::move(names), std::move(stores), 1));
    names.field_names.emplace_back("label");
    names.class_names = class_names;
    stores.push_back(tensor_store(Tensor::of<int32_t>({std::ssize(labels)}, labels)));
    return Dataset(store_source(std::move(names), std::move(stores), 1)).stratified();
  }

  const std::vector<std::string>& faults() const { return faults_; }

 private:
  void find_size(const FileList& list) {
    for (int64_t i = 0; i < std::ssize(list.files) && reader_.has_open_axis(); ++i) {
      if (examine(reader_, list, i, nullptr).kind != Finding::Kind::Good) continue;
      sized_by_ = list.folder / list.files[i];
      reader_.take_size_from(sized_by_);
    }
  }

  void check_size(const fs::path& file, ImageSize size) const {
    if (reader_.agrees_with(size)) return;
    reject(
        "{} and {} differ in size, and the model's input names none to resize them to; give one {}",
        sized_by_.string(), file.string(),
        advice("with --set 'data.image_size=[HEIGHT, WIDTH]'", "in the model's Input"));
  }

  void warn_of_left_out(const FileList& list, const std::vector<std::string>& files,
                        std::string_view why) const {
    if (files.empty()) return;
    warn(options_,
         fmt::format("{}: left out for {}: {}{}", list.folder.string(), why, files[0],
                     files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : ""));
  }

  const DataOptions& options_;
  ImageReader reader_;
  int64_t budget_;
  fs::path sized_by_;
  std::vector<std::string> faults_;
};

}  // namespace

bool holds_images(const ClassFolders& folders) {
  if (folders.holds_text()) return false;
  for (const auto& [part, list] : folders.parts) {
    for (const std::string& file : list.files) {
      std::error_code error;
      const fs::path path = list.folder / file;
      if (is_named_as_image(file) || (fs::exists(path, error) && is_image_file(path))) return true;
    }
  }
  return false;
}

void refuse_image_options(std::string_view name, const ImageOptions& options) {
  if (options.resize != ImageOptions().resize || options.skip_broken) {
    reject("{}: '{}' applies only to image files", name,
           options.skip_broken ? "skip_broken" : "resize");
  }
}

DatasetParts load_image_folders(const ClassFolders& folders, const DataOptions& options,
                                std::span<const Part> first_of) {
  const std::string name = folders.root;
  const auto wanted =
      std::ranges::find_if(first_of, [&](Part part) { return folders.parts.contains(part); });
  if (!first_of.empty() && wanted == first_of.end()) return {};

  PartLoader loader(options, name);
  DatasetParts parts;
  for (const auto& [part, list] : folders.parts) {
    if (first_of.empty() || part == *wanted)
      part_of(parts, part) = loader.load(list, folders.class_names);
  }
  if (const std::vector<std::string>& faults = loader.faults(); !faults.empty()) {
    const std::string count =
        fmt::format("{} broken image{}", faults.size(), faults.size() == 1 ? "" : "s");
    if (!options.images.skip_broken) {
      reject("{}: holds {}:{}\n{}", name, count, as_lines(faults),
             advice("To leave broken images out, add --set data.skip_broken=true",
                    "Mend or remove them"));
    }
    warn(options, fmt::format("{}: left out {}:{}", name, count, as_lines(faults)));
  }
  if (!parts.for_evaluation()) reject("{}: holds no images that can be read", name);
  return parts;
}

DatasetParts load_image_file(const fs::path& path, const DataOptions& options) {
  PartLoader loader(options, path.string());
  Dataset row = loader.load({.files = {path}}, {});
  if (!loader.faults().empty()) throw InputError(loader.faults()[0]);
  return {.train = std::move(row)};
}

}  // namespace tahr::data
