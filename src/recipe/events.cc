#include "recipe/events.h"

#include <tahr/collective/processes.h>

#include "nn/model/compile.h"
#include "storage/environment.h"
#include "storage/text/json.h"

namespace tahr {
namespace recipe {
namespace {

// No log replaces a field of the event, whatever a metric is called.
void add_logs(Config& event, const Logs& logs) {
  for (const auto& [name, value] : logs) {
    if (event.find(name) == nullptr) event[name] = value;
  }
}

}  // namespace

Config epoch_event(const Epoch& epoch) {
  Config event = Config::Map{{"event", "epoch"},
                             {"epoch", epoch.index + 1},
                             {"samples", epoch.samples},
                             {"seconds", epoch.seconds}};
  add_logs(event, epoch.logs);
  event["learning_rate"] = nn::shortest_form(static_cast<float>(epoch.learning_rate));
  return event;
}

Config evaluate_event(int64_t samples, const Logs& logs) {
  Config event = Config::Map{{"event", "evaluate"}, {"samples", samples}};
  add_logs(event, logs);
  return event;
}

Config export_event(const std::string& format, const std::string& place) {
  return Config::Map{
      {"event", "export"}, {"format", format}, {"output", storage::without_secrets(place)}};
}

void emit(const RunOptions& options, const Config& event) {
  if (options.on_event && process_rank() == 0) options.on_event(event);
}

}  // namespace recipe

std::string json_line(const Config& event) { return storage::to_json(event); }

}  // namespace tahr
