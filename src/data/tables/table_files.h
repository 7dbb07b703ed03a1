#pragma once

#include <tahr/data/load.h>

#include <filesystem>
#include <string>

namespace tahr::data {

/// Whether the file is named as a table, gzipped or not, and does not hold arrays.
bool is_table_file(const std::filesystem::path& path, bool by_any_name = false);

/// Rejects a spreadsheet or a Parquet file, with the way to convert it.
void refuse_binary_table(const std::filesystem::path& path);

/// For messages. Python hands over a DataFrame in a file that its user never sees.
std::string name_of_table(const std::filesystem::path& path);

/// The file's content in UTF-8.
std::string read_table_file(const std::filesystem::path& path, const DataOptions& options);

}  // namespace tahr::data
