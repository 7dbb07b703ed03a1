#include "train/engine/loop_state.h"

namespace tahr::train {

Config to_config(const Logs& logs) { return Config::Map(logs.begin(), logs.end()); }

Logs read_logs(const Config& config) {
  Logs logs;
  for (const auto& [name, value] : config.as_map()) logs[name] = value.as_number();
  return logs;
}

Config to_config(const LoopState& state) {
  Config::List epochs;
  for (const Epoch& epoch : state.history.epochs) {
    epochs.emplace_back(Config::Map{{"index", epoch.index},
                                    {"samples", epoch.samples},
                                    {"seconds", epoch.seconds},
                                    {"learning_rate", epoch.learning_rate},
                                    {"logs", to_config(epoch.logs)}});
  }
  return Config::Map{{"epoch", state.epoch},
                     {"batch", state.batch},
                     {"steps", state.steps},
                     {"origin", state.origin},
                     {"rows", state.tally.rows},
                     {"sums", Config::List(state.tally.sums.begin(), state.tally.sums.end())},
                     {"seconds", state.seconds},
                     {"learning_rate", state.learning_rate},
                     {"stopped", state.stopped},
                     {"history", std::move(epochs)}};
}

LoopState read_loop_state(const Config& config) {
  LoopState state{.epoch = config.at("epoch").as_int(),
                  .batch = config.at("batch").as_int(),
                  .steps = config.at("steps").as_int(),
                  .origin = config.at("origin").as_int(),
                  .tally = {.rows = config.at("rows").as_int()},
                  .seconds = config.at("seconds").as_number(),
                  .learning_rate = config.at("learning_rate").as_number(),
                  .stopped = config.at("stopped").as_bool()};
  for (const Config& sum : config.at("sums").as_list()) state.tally.sums.push_back(sum.as_number());
  for (const Config& epoch : config.at("history").as_list()) {
    state.history.epochs.push_back({.index = epoch.at("index").as_int(),
                                    .samples = epoch.at("samples").as_int(),
                                    .seconds = epoch.at("seconds").as_number(),
                                    .learning_rate = epoch.at("learning_rate").as_number(),
                                    .logs = read_logs(epoch.at("logs"))});
  }
  return state;
}

}  // namespace tahr::train
