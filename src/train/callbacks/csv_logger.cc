#include <tahr/collective/processes.h>
#include <tahr/train/callbacks.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "core/fail.h"
#include "train/model_output.h"
#include "train/reporting/csv.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

// The columns as Keras has them: sorted, and with columns for validation even if there is none.
std::vector<std::string> columns_for(const Logs& logs) {
  std::vector<std::string> columns;
  for (const auto& [name, value] : logs) columns.push_back(name);
  std::ranges::sort(columns);
  if (std::ranges::none_of(columns, [](const auto& name) { return name.starts_with("val_"); })) {
    for (size_t i = 0, count = columns.size(); i < count; ++i)
      columns.push_back("val_" + columns[i]);
  }
  return columns;
}

// The file grows by whole lines, so that it can be followed while the run goes on.
class CsvWriter : public Callback {
 public:
  explicit CsvWriter(CSVLoggerOptions options) : options_(std::move(options)) {}

  void check(Training& /*training*/) override {
    if (process_rank() == 0) train::check_output(options_.filename);
  }

  void on_train_begin(Training& /*training*/) override {
    columns_.clear();
    has_failed_ = false;
  }

  void on_epoch_end(Training& /*training*/, Epoch& epoch) override {
    if (process_rank() != 0 || has_failed_) return;
    const char separator = options_.separator[0];
    const bool appends = options_.append || !columns_.empty();
    const std::filesystem::path path = options_.filename;
    std::string text;
    if (columns_.empty()) {
      columns_ = columns_for(epoch.logs);
      std::error_code error;
      std::filesystem::create_directories(path.parent_path(), error);
      if (!appends || std::filesystem::is_empty(path, error) || error) {
        text = "epoch";
        for (const std::string& name : columns_)
          text += separator + train::csv_text(name, separator);
        text += "\r\n";
      }
    }
    text += std::to_string(epoch.index);
    for (const std::string& name : columns_) {
      const double* value = epoch.logs.find(name);
      text += separator + (value != nullptr ? fmt::format("{}", *value) : "NA");
    }
    text += "\r\n";

    std::ofstream file(path, appends ? std::ios::app : std::ios::trunc);
    // A failed write must not end the run. The log's last line may be cut short, so nothing more is
    // appended.
    has_failed_ = !(file << text << std::flush);
    if (has_failed_) {
      train::print_warning(fmt::format("{}: cannot be written, so the log ends before epoch {}: {}",
                                       options_.filename, epoch.index + 1, std::strerror(errno)));
    }
  }

  CallbackState save_state() const override {
    return {Config::Map{{"columns", Config::List(columns_.begin(), columns_.end())},
                        {"bytes", file_size()}}};
  }

  // Drops the lines of epochs that the resumed run will write again.
  void load_state(Training& /*training*/, const CallbackState& saved) override {
    if (process_rank() != 0) return;
    const int64_t bytes = saved.values.at("bytes").as_int();
    std::error_code ignored;
    if (file_size() > bytes) std::filesystem::resize_file(options_.filename, bytes, ignored);
    if (file_size() == 0) return;
    for (const Config& name : saved.values.at("columns").as_list())
      columns_.push_back(name.as_string());
  }

 private:
  int64_t file_size() const {
    std::error_code error;
    const uintmax_t bytes = std::filesystem::file_size(options_.filename, error);
    return error ? 0 : static_cast<int64_t>(bytes);
  }

  CSVLoggerOptions options_;
  std::vector<std::string> columns_;
  bool has_failed_ = false;
};

}  // namespace

CallbackPtr CSVLogger(const CSVLoggerOptions& options) {
  if (options.filename.empty()) reject("CSVLogger: the filename is missing");
  if (options.separator.size() != 1) {
    reject("CSVLogger: the separator must be one character, got '{}'", options.separator);
  }
  return std::make_shared<CsvWriter>(options);
}

}  // namespace tahr
