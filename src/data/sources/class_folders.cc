#include "data/sources/class_folders.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.h"
#include "data/preprocessing/class_index.h"
#include "data/sources/file_names.h"
#include "data/warn.h"

namespace tahr::data {
namespace {

namespace fs = std::filesystem;

// This limit also ends a loop of links.
constexpr int kDeepestNesting = 24;

bool is_hidden_or_junk(std::string_view name) {
  constexpr std::array<std::string_view, 10> kNames = {
      "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r",       "__macosx",
      "@eadir",    "__pycache__", "lost+found",  "$recycle.bin", "system volume information"};
  return name.starts_with('.') || name.ends_with('~') || name.ends_with(":Zone.Identifier") ||
         std::ranges::count(kNames, ascii_lower(name)) > 0;
}

// A folder's files and subfolders, each in name order. A link to nothing counts as a file, so that
// its reader reports it.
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
    if (is_hidden_or_junk(name)) continue;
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
bool holds_parts(const fs::path& root) {
  const std::vector<std::string> folders = entries_of(root).folders;
  const auto is_part = [](const std::string& name) { return part_named(name).has_value(); };
  const auto holds_classes = [&](const std::string& name) {
    return part_named(name) == Part::Train && entries_of(root / name).folders.size() > 1;
  };
  return !folders.empty() &&
         (std::ranges::all_of(folders, is_part) || std::ranges::any_of(folders, holds_classes));
}

// An archive often unpacks into a folder of its own: pets/PetImages/cats. Returns the folder within
// such outer folders that has the classes or the parts, or else `outer`.
fs::path unwrapped(const fs::path& outer, const std::vector<std::string>& class_names) {
  const ClassIndex classes(class_names);
  fs::path folder = outer;
  for (int depth = 0; depth < kDeepestNesting; ++depth) {
    const std::vector<std::string> inner = entries_of(folder).folders;
    if (inner.empty()) break;
    if (inner.size() > 1 || classes.find(inner[0])) return folder;
    folder /= inner[0];
  }
  return outer;
}

// The files that lie in the outer folders around `inner`, relative to `inner`.
std::vector<std::string> files_around(const fs::path& inner, const fs::path& outer) {
  std::vector<std::string> files;
  fs::path folder = outer;
  for (const fs::path& step : inner.lexically_relative(outer)) {
    if (step == ".") break;
    for (const std::string& file : entries_of(folder).files) {
      files.push_back((folder / file).lexically_relative(inner));
    }
    folder /= step;
  }
  return files;
}

std::map<Part, fs::path> find_parts(const fs::path& outer, const DataOptions& options) {
  const fs::path root = holds_parts(outer) ? outer : unwrapped(outer, options.class_names);
  if (!holds_parts(root)) return {{Part::Train, outer}};
  std::map<Part, fs::path> parts;
  for (const std::string& name : entries_of(root).folders) {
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

// Sets the classes of a model that is trained further. The classes that it knows keep their labels.
// New classes take its spare outputs, or else those of the classes that the folder lacks.
void admit_new_classes(const fs::path& folder, std::vector<std::string>& class_names,
                       const Purpose& purpose, const DataOptions& options) {
  const std::vector<std::string> folders = entries_of(folder).folders;
  const ClassIndex known(class_names);
  std::vector<bool> is_present(class_names.size());
  std::vector<std::string> added;
  for (const std::string& name : folders) {
    if (const std::optional<int32_t> label = known.find(name)) {
      is_present[*label] = true;
    } else {
      added.push_back(name);
    }
  }
  if (class_names.empty() || added.empty()) return;
  const std::string before = list_names(class_names);
  const int64_t outputs = purpose.model ? purpose.model->classes : 0;
  if (added.size() == folders.size() || !purpose.keeps_labels) {
    class_names = folders;
  } else if (outputs == 0 || std::ssize(class_names) + std::ssize(added) <= outputs) {
    class_names.insert(class_names.end(), added.begin(), added.end());
  } else if (folders.size() >= class_names.size() && std::ssize(folders) <= outputs) {
    size_t label = 0;
    for (const std::string& name : added) {
      while (label < is_present.size() && is_present[label]) ++label;
      class_names.resize(std::max(class_names.size(), label + 1));
      class_names[label++] = name;
    }
  } else {
    reject("{}: '{}' is not one of the model's classes, {}, and it has no output to spare",
           folder.string(), added[0], before);
  }
  warn(options, fmt::format("{}: the model's classes were {}, and are now {}", folder.string(),
                            before, list_names(class_names)));
}

// Lists every file, so that each has its prediction. Those beside the subfolders come last.
FileList list_unlabelled(const fs::path& folder) {
  const Entries entries = entries_of(folder);
  FileList list{.folder = folder};
  for (const std::string& name : entries.folders) add_files_under(name, 1, list);
  list.files.insert(list.files.end(), entries.files.begin(), entries.files.end());
  return list;
}

FileList list_part(const fs::path& folder, std::vector<std::string>& class_names,
                   const Purpose& purpose, const DataOptions& options) {
  Entries entries = entries_of(folder);
  if (entries.folders.empty()) return list_unlabelled(folder);
  FileList list{.folder = folder, .loose = std::move(entries.files)};
  if (class_names.empty()) {
    class_names = entries.folders;
    if (!purpose.learns() && purpose.model && std::ssize(class_names) < purpose.model->classes) {
      reject(
          "{}: has only {} of the model's {} classes, and the model was saved without their "
          "names; add an empty folder for each of the others",
          folder.string(), class_names.size(), purpose.model->classes);
    }
  }
  const ClassIndex classes(class_names);
  std::vector<std::string> unknown_classes;
  for (const std::string& name : entries.folders) {
    const size_t before = list.files.size();
    add_files_under(name, 1, list);
    const std::optional<int32_t> label = classes.find(name);
    list.labels.resize(list.files.size(), label.value_or(0));
    if (list.files.size() == before) {
      warn(options, fmt::format("the class folder {} is empty", (folder / name).string()));
    } else if (!label) {
      unknown_classes.push_back(name);
    }
  }
  if (unknown_classes.empty()) return list;
  // A test part whose one folder is no class is how Keras's users hold files without labels.
  if ((purpose.use == Use::Train || options.class_names.empty()) && entries.folders.size() > 1) {
    reject("{}: has the class '{}', which the training files lack", folder.string(),
           unknown_classes[0]);
  }
  warn(options, fmt::format("'{}' is not one of the model's classes, so the files of {} are taken "
                            "to have no labels",
                            unknown_classes[0], folder.string()));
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

ClassFolders list_class_folders(const fs::path& root, const DataOptions& options,
                                const Purpose& purpose) {
  ClassFolders found{.root = root, .class_names = options.class_names};
  for (const auto& [part, outer] : find_parts(root, options)) {
    FileList list;
    if (purpose.use == Use::Predict) {
      list = list_unlabelled(outer);
      // Files of the same kind that lie beside a folder named "test" were given too.
      for (std::string& file : files_around(outer, root)) {
        if (!list.files.empty() && suffix_of(file) == suffix_of(list.files[0])) {
          list.files.push_back(std::move(file));
        }
      }
    } else {
      const fs::path folder = unwrapped(outer, found.class_names);
      if (purpose.use == Use::Train && found.parts.empty()) {
        admit_new_classes(folder, found.class_names, purpose, options);
      }
      list = list_part(folder, found.class_names, purpose, options);
      std::ranges::copy(files_around(folder, outer), std::back_inserter(list.loose));
    }
    if (!list.files.empty()) found.parts.emplace(part, std::move(list));
  }
  return found;
}

}  // namespace tahr::data
