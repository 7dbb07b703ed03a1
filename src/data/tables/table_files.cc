#include "data/tables/table_files.h"

#include "core/advice.h"
#include "core/fail.h"
#include "data/sources/file_names.h"
#include "data/warn.h"
#include "storage/arrays/idx.h"
#include "storage/arrays/npy.h"
#include "storage/files/file.h"
#include "storage/text/unicode.h"

namespace tahr::data {

bool is_table_file(const std::filesystem::path& path, bool by_any_name) {
  std::string suffix = suffix_of(path.string());
  if (suffix == ".gz") suffix = suffix_of(path.stem().string());
  std::error_code error;
  const bool is_named = suffix == ".csv" || suffix == ".tsv" || suffix == ".tab";
  if (!(is_named || by_any_name) || std::filesystem::is_directory(path, error)) return false;
  std::string head(16, '\0');
  head.resize(storage::open_reader(path)->read_some(head.data(), head.size()));
  return !storage::is_zip(head) && !storage::is_npy(head) && !storage::is_idx(head);
}

void refuse_binary_table(const std::filesystem::path& path) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return;
  const std::string head = storage::read_head(path, 100);
  const auto refuse = [&](std::string_view kind, std::string_view reader, std::string_view first) {
    reject("{}: is {}, which is not read; {}", path.string(), kind,
           advice(fmt::format("{}convert it to CSV: python -c \"import pandas, sys; "
                              "pandas.{}(sys.argv[1]).to_csv('table.csv', index=False)\" FILE",
                              first, reader),
                  fmt::format("pass pandas.{}(path) in its place", reader)));
  };
  const auto holds = [&](std::string_view text) { return head.find(text) != std::string::npos; };
  if (head.starts_with("PAR1\x15")) refuse("a Parquet file", "read_parquet", "");
  if (head.starts_with("ARROW1") && holds({"\0", 1})) refuse("a Feather file", "read_feather", "");
  const std::string suffix = suffix_of(path.string());
  const bool is_workbook = suffix.starts_with(".xls") || suffix == ".ods" ||
                           holds("[Content_Types].xml") || holds("docProps/");
  if (head.starts_with("\xD0\xCF\x11\xE0") || (storage::is_zip(head) && is_workbook)) {
    refuse(suffix == ".ods" ? "a spreadsheet" : "an Excel workbook", "read_excel",
           "save its sheet as CSV, or ");
  }
}

std::string name_of_table(const std::filesystem::path& path) {
  return path.filename() == "tahr-DataFrame.csv" ? "the DataFrame" : path.string();
}

std::string read_table_file(const std::filesystem::path& path, const DataOptions& options) {
  constexpr size_t kLargestTable = 2'000'000'000;
  return storage::read_text(path, kLargestTable,
                            [&](std::string_view guess) { warn(options, guess); });
}

}  // namespace tahr::data
