#include "recipe/events.h"

#include <fmt/core.h>

#include <charconv>

#include "storage/json.h"

namespace tahr {
namespace recipe {
namespace {

// No log replaces a field of the event, whatever a metric is called.
void add_logs(Config& event, const Logs& logs) {
  for (const auto& [name, value] : logs) {
    if (event.find(name) == nullptr) event[name] = value;
  }
}

// 0.001 as it was typed, and not as float32's 0.0010000000474974513.
double as_typed(double rate) {
  const std::string text = fmt::format("{}", static_cast<float>(rate));
  std::from_chars(text.data(), text.data() + text.size(), rate);
  return rate;
}

}  // namespace

Config epoch_event(const Epoch& epoch) {
  Config event = Config::Map{{"event", "epoch"},
                             {"epoch", epoch.index + 1},
                             {"samples", epoch.samples},
                             {"seconds", epoch.seconds}};
  add_logs(event, epoch.logs);
  event["learning_rate"] = as_typed(epoch.learning_rate);
  return event;
}

Config evaluate_event(int64_t samples, const Logs& logs) {
  Config event = Config::Map{{"event", "evaluate"}, {"samples", samples}};
  add_logs(event, logs);
  return event;
}

void emit(const RunOptions& options, const Config& event) {
  if (options.on_event) options.on_event(event);
}

}  // namespace recipe

std::string json_line(const Config& event) { return storage::to_json(event); }

}  // namespace tahr
