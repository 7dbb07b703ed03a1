#pragma once

#include <tahr/data/load.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "data/purpose.h"
#include "data/sources/parts.h"

namespace tahr::data {

/// The files of one part, class by class and in Keras's order within each.
struct FileList {
  std::filesystem::path folder;
  std::vector<std::string> files;  ///< Relative to `folder`: "cats/1.jpg".
  std::vector<int32_t> labels;     ///< One for each file; none for a flat folder.
  std::vector<std::string> loose;  ///< Files beside the class folders, which belong to no class.
};

struct ClassFolders {
  std::filesystem::path root;
  std::vector<std::string> class_names;
  std::map<Part, FileList> parts;  ///< Only those that hold files. Without parts, all is `Train`.

  /// Whether over two thirds of the files are .txt files. Photographs may have one each.
  bool holds_text() const;
};

/// Lists a folder with one subfolder for each class, or a flat folder, either of them optionally
/// under train/, val/ and test/, and under folders that hold nothing else. Opens no file. Hidden
/// files and the litter that operating systems leave are passed over.
///
/// The classes are `options.class_names`, or else the folders of the first part in name order. A
/// part with a class that `options.class_names` lacks has no labels, which a warning says. But
/// for training, the first part's new classes get labels. For predicting, no file has a label.
ClassFolders list_class_folders(const std::filesystem::path& root, const DataOptions& options,
                                const Purpose& purpose);

}  // namespace tahr::data
