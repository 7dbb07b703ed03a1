#include <fmt/core.h>
#include <tahr/recipe/profile.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/trace_recording.h"
#include "recipe/settings/settings.h"
#include "train/reporting/progress.h"

// A profile as short tables, in milliseconds for each step.

namespace tahr {
namespace {

using Row = std::vector<std::string>;

constexpr size_t kMostProcesses = 8;
constexpr size_t kMostLayers = 10;
constexpr size_t kMostKernels = 5;
constexpr size_t kLongestCell = 64;

std::string printable(const Config& value, size_t longest = kLongestCell) {
  std::string text = value.is_string() ? value.as_string() : to_string(value);
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  if (text.size() <= longest) return text;
  size_t end = longest - 3;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not within a character.
  return text.substr(0, end) + "...";
}

size_t width_of(const std::string& text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

// The first column is set to the left, and the others to the right.
std::string draw(const std::vector<Row>& rows) {
  if (rows.size() < 2) return {};
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    text += row[0] + std::string(widths[0] - width_of(row[0]), ' ');
    for (size_t i = 1; i < row.size(); ++i) {
      text += std::string(widths[i] + 2 - width_of(row[i]), ' ') + row[i];
    }
    text += '\n';
  }
  return text;
}

std::string percent(double part, double whole) {
  return fmt::format("{:.1f}%", whole > 0 ? 100 * part / whole : 0);
}

std::string figure(double milliseconds) {
  return fmt::format("{:.{}f}", milliseconds, milliseconds < 10 ? 3 : 1);
}

double sum_of(const Config::List& rows, std::string_view column) {
  double sum = 0;
  for (const Config& row : rows) sum += row.at(column).as_number();
  return sum;
}

double seconds_in_steps(const Config::List& processes) {
  double sum = 0;
  for (const std::string_view kind : trace::kKindNames) sum += sum_of(processes, kind);
  return sum;
}

class Profile {
 public:
  explicit Profile(const std::string& run) : data_(read_profile(run)) {}

  const Config::List& list(std::string_view key) const { return data_.at(key).as_list(); }

  /// Converts total seconds to the milliseconds of one process's step.
  double per_step(double seconds) const {
    return 1e3 * seconds / std::max(sum_of(list("processes"), "steps"), 1.0);
  }

  double fact(std::string_view key) const {
    const Config* value = recipe::given(data_.at("metadata"), key);
    return value != nullptr ? value->as_number() : 0;
  }

  std::string heading() const {
    const auto text = [&](std::string_view key, size_t longest = kLongestCell) {
      const Config* value = recipe::given(data_.at("metadata"), key);
      return value != nullptr ? printable(*value, longest) : "unknown";
    };
    const bool has_accelerator = recipe::given(data_.at("metadata"), "accelerator") != nullptr;
    const size_t count = list("processes").size();
    const Config& first = list("processes")[0];
    return fmt::format("{}: {} steps on {} process{}, {} in all\n  {}\n  {}, commit {}, {}\n",
                       printable(data_.at("run"), 200), first.at("steps").as_int(), count,
                       count == 1 ? "" : "es",
                       train::format_duration(first.at("seconds").as_number()),
                       text("command", 200), text("time"), text("git_commit").substr(0, 10),
                       text("cpu") + (has_accelerator ? " with " + text("accelerator") : ""));
  }

 private:
  Config data_;
};

Row process_row(std::string name, const Config::List& processes) {
  const double seconds = seconds_in_steps(processes);
  Row row = {std::move(name), figure(1e3 * seconds / std::max(sum_of(processes, "steps"), 1.0))};
  for (const std::string_view kind : trace::kKindNames) {
    row.push_back(percent(sum_of(processes, kind), seconds));
  }
  return row;
}

// Of many processes, shows those that wait least and most. Those that wait least hold the others
// up.
std::string process_table(Config::List processes) {
  std::vector<Row> rows = {{"Process", "ms/step"}};
  rows[0].insert(rows[0].end(), trace::kKindNames.begin(), trace::kKindNames.end());
  if (processes.size() > 1) rows.push_back(process_row("all", processes));
  if (processes.size() > kMostProcesses) {
    std::ranges::sort(processes, {}, [](const Config& p) { return p.at("waiting").as_number(); });
    processes.erase(processes.begin() + kMostProcesses / 2, processes.end() - kMostProcesses / 2);
  }
  for (const Config& process : processes) {
    rows.push_back(process_row("rank " + to_string(process.at("rank")), Config::List(1, process)));
  }
  return draw(rows);
}

std::string layer_table(const Profile& profile) {
  const Config::List& layers = profile.list("layers");
  std::vector<Row> rows = {{"Layer (ms of all threads)", "share", "forward", "backward", "update"}};
  const auto add = [&](std::string name, const Config::List& some) {
    Row& row = rows.emplace_back(
        Row{std::move(name), percent(sum_of(some, "seconds"), sum_of(layers, "seconds"))});
    for (const char* pass : {"forward", "backward", "update"}) {
      row.push_back(figure(profile.per_step(sum_of(some, pass))));
    }
  };
  const size_t shown = layers.size() > kMostLayers + 1 ? kMostLayers : layers.size();
  for (size_t i = 0; i < shown; ++i)
    add(printable(layers[i].at("layer")), Config::List(1, layers[i]));
  const Config::List rest(layers.begin() + static_cast<ptrdiff_t>(shown), layers.end());
  if (!rest.empty()) add(fmt::format("{} more", rest.size()), rest);
  return draw(rows);
}

std::string kernel_table(const Profile& profile) {
  std::vector<Row> rows = {{"Kernel", "share"}};
  const double all = sum_of(profile.list("layers"), "seconds");
  for (const Config& kernel : profile.list("kernels")) {
    if (rows.size() > kMostKernels) break;
    rows.push_back({printable(kernel.at("layer"), 24) + ": " + printable(kernel.at("name")),
                    percent(kernel.at("seconds").as_number(), all)});
  }
  return draw(rows);
}

std::string stage_line(const Profile& profile) {
  std::string text;
  for (const Config& stage : profile.list("stages")) {
    text += fmt::format("{}{} {}", text.empty() ? "\nBesides the steps: " : ", ",
                        printable(stage.at("name")),
                        train::format_duration(stage.at("seconds").as_number()));
  }
  return text.empty() ? text : text + "\n";
}

Row compared(std::string name, double a, double b) {
  return {std::move(name), figure(a), figure(b),
          a > 0 ? fmt::format("{:+.1f}%", 100 * (b - a) / a) : "-"};
}

std::string compare_steps(const Profile& a, const Profile& b) {
  std::vector<Row> rows = {{"ms/step", "A", "B", "change"}};
  rows.push_back(compared("step", a.per_step(seconds_in_steps(a.list("processes"))),
                          b.per_step(seconds_in_steps(b.list("processes")))));
  for (const std::string_view kind : trace::kKindNames) {
    rows.push_back(compared(std::string(kind), a.per_step(sum_of(a.list("processes"), kind)),
                            b.per_step(sum_of(b.list("processes"), kind))));
  }
  rows.push_back(compared("samples/s", a.fact("samples_per_second"), b.fact("samples_per_second")));
  return draw(rows);
}

// Lists the largest changes first.
std::string compare_layers(const Profile& a, const Profile& b) {
  std::map<std::string, std::pair<double, double>> by_name;
  for (const Profile* side : {&a, &b}) {
    for (const Config& layer : side->list("layers")) {
      auto& [in_a, in_b] = by_name[layer.at("layer").as_string()];
      (side == &a ? in_a : in_b) = side->per_step(layer.at("seconds").as_number());
    }
  }
  std::vector<std::pair<std::string, std::pair<double, double>>> layers(by_name.begin(),
                                                                        by_name.end());
  std::ranges::stable_sort(
      layers, {}, [](const auto& one) { return -std::abs(one.second.first - one.second.second); });
  layers.resize(std::min(layers.size(), kMostLayers));
  std::vector<Row> rows = {{"Layer (ms of all threads)", "A", "B", "change"}};
  for (const auto& [name, times] : layers) {
    rows.push_back(compared(printable(name), times.first, times.second));
  }
  return draw(rows);
}

}  // namespace

std::string describe_profile(const std::string& run, const std::string& other_run) {
  const Profile profile(run);
  if (other_run.empty()) {
    return profile.heading() + process_table(profile.list("processes")) + layer_table(profile) +
           kernel_table(profile) + stage_line(profile);
  }
  const Profile other(other_run);
  return "A  " + profile.heading() + "B  " + other.heading() + compare_steps(profile, other) +
         compare_layers(profile, other);
}

}  // namespace tahr
