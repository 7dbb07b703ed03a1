#pragma once

#include <tahr/data/load.h>

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

// Where the named data sets are looked for, and downloaded to.

namespace tahr::data {

/// A file that Keras publishes.
struct PublishedFile {
  std::string_view dataset;
  std::string_view name;
  std::string_view sha256;
};

/// $TAHR_DATA/NAME, if the variable is set.
std::optional<std::filesystem::path> chosen_folder(std::string_view dataset);

/// The folders that may hold a data set's files, in the order to try them.
std::vector<std::filesystem::path> search_folders(std::string_view dataset);

/// The file's path in the user's cache, downloading it unless it is there.
std::filesystem::path fetch(const PublishedFile& file, const DownloadProgress& on_download);

/// The file in the first search folder that has it, or else fetch().
std::filesystem::path find_or_fetch(const PublishedFile& file, const DownloadProgress& on_download);

}  // namespace tahr::data
