#include "data/class_folders.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.h"
#include "data/file_names.h"
#include "data/warn.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

// Also ends a loop of links.
constexpr int kDeepestNesting = 24;

bool is_litter(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r",       "__macosx",
      "@eadir",    "__pycache__", "lost+found",  "$recycle.bin", "system volume information"};
  return name.starts_with('.') || name.ends_with('~') || name.ends_with(":Zone.Identifier") ||
         std::ranges::count(kNames, ascii_lower(name)) > 0;
}

// Both in name order. A link to nothing counts as a file, so that its reader reports it.
struct Entries {
  std::vector<std::string> files;
  std::vector<std::string> folders;
};

Entries entries_of(const fs::path& folder) {
  Entries entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::end(entry);
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (is_litter(name)) continue;
    std::error_code unknown;
    if (entry->is_directory(unknown)) {
      entries.folders.push_back(std::move(name));
    } else if (entry->is_regular_file(unknown) || !entry->exists(unknown)) {
      entries.files.push_back(std::move(name));
    }
  }
  if (error) reject("{}: the folder cannot be read: {}", folder.string(), error.message());
  std::ranges::sort(entries.files);
  std::ranges::sort(entries.folders);
  return entries;
}

void add_files_under(const std::string& subfolder, int depth, FileList& list) {
  const fs::path folder = list.folder / subfolder;
  if (depth > kDeepestNesting) {
    reject("{}: folders are nested more than {} deep; is there a loop of links?", folder.string(),
           kDeepestNesting);
  }
  const Entries entries = entries_of(folder);
  const std::string prefix = subfolder + '/';
  for (const std::string& file : entries.files) list.files.push_back(prefix + file);
  for (const std::string& inner : entries.folders) add_files_under(prefix + inner, depth + 1, list);
}

std::optional<Part> part_named(std::string_view folder) {
  const std::string name = ascii_lower(folder);
  if (name == "train" || name == "training") return Part::Train;
  if (name == "val" || name == "valid" || name == "validation") return Part::Val;
  if (name == "test" || name == "testing") return Part::Test;
  return std::nullopt;
}

// Among "bus" and "car", "train" is a class, unless it holds classes itself.
std::map<Part, fs::path> find_parts(const fs::path& root, const DataOptions& options) {
  const std::vector<std::string> folders = entries_of(root).folders;
  const auto is_part = [](const std::string& name) { return part_named(name).has_value(); };
  const auto holds_classes = [&](const std::string& name) {
    return part_named(name) == Part::Train && entries_of(root / name).folders.size() > 1;
  };
  if (folders.empty() ||
      !(std::ranges::all_of(folders, is_part) || std::ranges::any_of(folders, holds_classes))) {
    return {{Part::Train, root}};
  }
  std::map<Part, fs::path> parts;
  for (const std::string& name : folders) {
    const std::optional<Part> part = part_named(name);
    if (!part) {
      warn(options,
           fmt::format("{} is left out, as it is not train, val or test", (root / name).string()));
    } else if (!parts.emplace(*part, root / name).second) {
      reject("{}: holds both '{}' and '{}'; keep one", root.string(),
             parts[*part].filename().string(), name);
    }
  }
  return parts;
}

// A model that is trained on, perhaps for a new task, takes the folder's classes unless it has them
// all.
void forget_other_classes(const fs::path& folder, std::vector<std::string>& class_names,
                          const DataOptions& options) {
  for (const std::string& name : entries_of(folder).folders) {
    if (class_names.empty() || std::ranges::count(class_names, name) > 0) continue;
    warn(options, fmt::format("'{}' is not one of the model's classes, so those of {} replace them",
                              name, folder.string()));
    class_names.clear();
  }
}

FileList list_part(const fs::path& folder, std::vector<std::string>& class_names,
                   const DataOptions& options, bool trains) {
  Entries entries = entries_of(folder);
  FileList list{.folder = folder};
  if (entries.folders.empty()) {
    list.files = std::move(entries.files);
    return list;
  }
  list.loose = std::move(entries.files);
  if (class_names.empty()) class_names = entries.folders;
  std::vector<std::string> strangers;
  for (const std::string& name : entries.folders) {
    const size_t before = list.files.size();
    add_files_under(name, 1, list);
    const auto label = std::ranges::find(class_names, name);
    list.labels.resize(list.files.size(), static_cast<int32_t>(label - class_names.begin()));
    if (list.files.size() == before) {
      warn(options, fmt::format("the class folder {} is empty", (folder / name).string()));
    } else if (label == class_names.end()) {
      strangers.push_back(name);
    }
  }
  if (strangers.empty()) return list;
  // A test part whose one folder is no class is how Keras's users hold files without labels.
  if ((trains || options.class_names.empty()) && entries.folders.size() > 1) {
    reject("{}: has the class '{}', which the training files lack", folder.string(), strangers[0]);
  }
  warn(options, fmt::format("'{}' is not one of the model's classes, so the files of {} are taken "
                            "to have no labels",
                            strangers[0], folder.string()));
  list.labels.clear();
  return list;
}

}  // namespace

bool ClassFolders::holds_text() const {
  int64_t balance = 0;
  for (const auto& [part, list] : parts) {
    for (const std::string& file : list.files) balance += suffix_of(file) == ".txt" ? 1 : -2;
  }
  return balance > 0;
}

ClassFolders list_class_folders(const fs::path& root, const DataOptions& options, bool trains) {
  ClassFolders found{.root = root, .class_names = options.class_names};
  for (const auto& [part, folder] : find_parts(root, options)) {
    if (trains && found.parts.empty()) forget_other_classes(folder, found.class_names, options);
    FileList list = list_part(folder, found.class_names, options, trains);
    if (!list.files.empty()) found.parts.emplace(part, std::move(list));
  }
  return found;
}

}  // namespace tahr::data
