#include "train/callbacks/tensor_board.h"

#include <tahr/collective/processes.h>
#include <tahr/train/callbacks.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <utility>

#include "core/fail.h"
#include "formats/event_file.h"
#include "nn/model/compile.h"
#include "storage/files/file.h"
#include "storage/files/input_file.h"
#include "train/model_output.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFilePrefix = "events.out.tfevents.";
constexpr std::string_view kFileSuffix = ".tahr";

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard reads a folder's files in the order of their names.
fs::path new_file_in(const fs::path& folder) {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  return folder / fmt::format("{}{:.6f}.{}.{}{}", kFilePrefix, seconds_since_1970(), host.data(),
                              getpid(), kFileSuffix);
}

fs::path newest_file_in(const fs::path& folder) {
  fs::path newest;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kFilePrefix) && name.ends_with(kFileSuffix) && entry.path() > newest) {
      newest = entry.path();
    }
  }
  return newest;
}

// The file grows by whole events, so that it can be followed while the run goes on.
class EventFile {
 public:
  explicit EventFile(fs::path folder) : folder_(std::move(folder)) {}

  // Takes over the folder's newest file, less the epochs that will be trained again.
  void rewind(int64_t epoch) {
    const fs::path path = newest_file_in(folder_);
    if (path.empty()) return;
    const size_t length = formats::length_before_epoch(storage::map_file(path).bytes(), epoch);
    fs::resize_file(path, length);
    open(path, length == 0);
  }

  bool holds(int64_t epoch) const {
    const fs::path path = newest_file_in(folder_);
    if (path.empty()) return false;
    const auto file = storage::map_file(path);
    return formats::length_before_epoch(file.bytes(), epoch + 1) >
           formats::length_before_epoch(file.bytes(), epoch);
  }

  void add(const std::string& events) {
    if (!file_.is_open()) {
      fs::create_directories(folder_);
      open(new_file_in(folder_), true);
    }
    if (!(file_ << events << std::flush)) fail("{}: {}", folder_.string(), storage::errno_text());
  }

 private:
  void open(const fs::path& path, bool is_empty) {
    file_.open(path, std::ios::app | std::ios::binary);
    if (is_empty) file_ << formats::first_event(seconds_since_1970()) << std::flush;
  }

  fs::path folder_;
  std::ofstream file_;
};

// The writer keeps nothing in a checkpoint: the epoch at which training goes on tells what to drop.
class EventWriter : public Callback {
 public:
  EventWriter(fs::path folder, bool owns_folder, train::HadFinishedAt had_finished_at = {})
      : folder_(std::move(folder)),
        owns_folder_(owns_folder),
        had_finished_at_(std::move(had_finished_at)) {}

  void check(Training& /*training*/) override {
    if (process_rank() == 0) train::check_output(folder_ / "train" / kFilePrefix);
  }

  void on_train_begin(Training& /*training*/) override {
    train_ = EventFile(folder_ / "train");
    validation_ = EventFile(folder_ / "validation");
    has_begun_ = false;
    is_off_ = process_rank() != 0;
  }

  void on_epoch_end(Training& training, Epoch& epoch) override {
    update_files(training, epoch.index, [&] { write(epoch, nn::iterations(training.model())); });
  }

  void on_train_end(Training& training) override {
    update_files(training, training.epoch(), [] {});
  }

 private:
  // Runs `action`, the first time after dropping the events from `epoch` on. A run that had already
  // finished keeps its events. A failure to write the curves must not end the run.
  template <typename Action>
  void update_files(Training& training, int64_t epoch, const Action& action) {
    if (is_off_) return;
    try {
      const bool repeats_end =
          !has_begun_ && had_finished_at_ && had_finished_at_(training.steps());
      if (repeats_end && train_.holds(epoch)) return;
      if (!std::exchange(has_begun_, true) && (epoch > 0 || owns_folder_)) {
        train_.rewind(epoch);
        validation_.rewind(epoch);
      }
      action();
    } catch (const std::exception& error) {
      is_off_ = true;
      train::print_warning(fmt::format("no more events for TensorBoard: {}", error.what()));
    }
  }

  void write(const Epoch& epoch, int64_t iterations) {
    const std::string prefix(formats::kEpochTagPrefix);
    formats::Scalars trained;
    formats::Scalars validated;
    formats::Scalars by_iterations;
    for (const auto& [name, value] : epoch.logs) {
      if (name.starts_with("val_")) {
        validated.emplace_back(prefix + name.substr(4), value);
        by_iterations.emplace_back("evaluation_" + name.substr(4) + "_vs_iterations", value);
      } else if (name != "learning_rate") {
        trained.emplace_back(prefix + name, value);
      }
    }
    trained.emplace_back(prefix + "learning_rate", epoch.learning_rate);
    const double time = seconds_since_1970();
    train_.add(formats::scalars_event(time, epoch.index, trained));
    if (validated.empty()) return;
    validation_.add(formats::scalars_event(time, iterations, by_iterations) +
                    formats::scalars_event(time, epoch.index, validated));
  }

  fs::path folder_;
  bool owns_folder_;
  train::HadFinishedAt had_finished_at_;
  EventFile train_{{}};
  EventFile validation_{{}};
  bool has_begun_ = false;
  bool is_off_ = true;
};

}  // namespace

CallbackPtr TensorBoard(const TensorBoardOptions& options) {
  if (options.log_dir.empty()) reject("TensorBoard: the log_dir is empty");
  return std::make_shared<EventWriter>(options.log_dir, false);
}

CallbackPtr train::run_tensor_board(const std::string& log_dir, HadFinishedAt had_finished_at) {
  return std::make_shared<EventWriter>(log_dir, true, std::move(had_finished_at));
}

}  // namespace tahr
