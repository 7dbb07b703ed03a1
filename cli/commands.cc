#include "commands.h"

#include <fmt/core.h>
#include <tahr/backend/devices.h>
#include <tahr/collective/processes.h>
#include <tahr/core/error.h>
#include <tahr/recipe/export.h>
#include <tahr/recipe/preview.h>
#include <tahr/recipe/profile.h>
#include <tahr/recipe/run.h>
#include <tahr/train/predictions.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "signals.h"
#include "train/reporting/progress.h"

namespace tahr::cli {
namespace {

[[noreturn]] void fail_to_print(int error) {
  if (error == EPIPE) throw OutputClosed();
  throw Error(fmt::format("cannot write to standard output: {}", std::strerror(error)));
}

void print(std::string_view text) {
  if (process_rank() != 0) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_to_print(errno);
  }
}

void print_json(const Config& event) { print(json_line(event) + "\n"); }

std::string json_text(const Config& event) {
  if (event.at("event") == "profile") {
    std::fputs(describe_profile(event.at("run").as_string()).c_str(), stderr);
  }
  return json_line(event) + "\n";
}

// Results go to standard output. Epochs are progress, which the library shows on standard error.
std::string plain_text(const Config& event) {
  const auto number = [&](std::string_view key) { return event.at(key).as_number(); };
  if (event.at("event") == "evaluate") {
    Logs logs;
    std::string baseline;
    for (const auto& [name, value] : event.as_map()) {
      if (name == "baseline_accuracy") {
        baseline = fmt::format("Baseline, always guessing the commonest class - accuracy: {:.4f}\n",
                               value.as_number());
      } else if (name == "baseline_r2_score") {
        baseline = fmt::format("Baseline, always guessing the mean - r2_score: {:.4f}\n",
                               value.as_number());
      } else if (name != "event" && name != "samples") {
        logs[name] = value.as_number();
      }
    }
    return fmt::format("Evaluated {} samples - {}\n{}", event.at("samples").as_int(),
                       to_string(logs), baseline);
  }
  if (event.at("event") == "profile") return describe_profile(event.at("run").as_string()) + "\n";
  if (event.at("event") == "repeat") {
    return fmt::format("Repeat {}: {:.3f} s, {:.0f} samples/s\n", number("repeat"),
                       number("seconds"), number("samples_per_second"));
  }
  if (event.at("event") == "bench") {
    return fmt::format("Mean of {}: {:.3f} s (standard deviation {:.3f} s), {:.0f} samples/s\n",
                       number("repeats"), number("mean_seconds"), number("stdev_seconds"),
                       number("samples_per_second"));
  }
  return {};
}

using EventText = std::string (*)(const Config& event);

// Standard output may fail or stall, and neither may cost the model: its failure ends the program
// only after the run.
Outcome train_model(const Recipe& recipe, RunOptions options, EventText text_of) {
  std::string unwritten;
  int error = 0;
  options.on_event = [&](const Config& event) {
    if (error != 0) return;
    unwritten += text_of(event);
    const int64_t count = train::write_unless_stopping(STDOUT_FILENO, unwritten);
    if (count < 0) {
      error = errno;
      train::print_warning(
          fmt::format("the run goes on without standard output: {}", std::strerror(error)));
    }
    unwritten.erase(0, count < 0 ? unwritten.size() : count);
  };
  options.callbacks.push_back(stop_on_signals());
  const bool is_stopped = run(recipe, options).history.interrupted;
  if (train::write_unless_stopping(STDOUT_FILENO, unwritten) < 0) error = errno;
  if (is_stopped) return Outcome::Stopped;
  if (error != 0) fail_to_print(error);
  return Outcome::Done;
}

void print_json_rows(const Predictions& predictions) {
  const std::vector<Tensor>& outputs = predictions.outputs;
  const std::vector<std::string> classes = predicted_classes(predictions.model, outputs);
  for (int64_t row = 0; row < outputs[0].shape()[0]; ++row) {
    Config event = Config::Map{{"event", "prediction"}, {"row", predictions.rows.row_number(row)}};
    if (std::string file = predictions.rows.row_name(row); !file.empty()) event["file"] = file;
    for (const auto& [name, cell] : identifiers_of(predictions.rows, row)) event[name] = cell;
    if (!classes.empty()) event["class"] = classes[row];
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor values = outputs[i].rows(row, row + 1);
      event[outputs.size() == 1 ? "y" : fmt::format("y{}", i)] =
          Config::List(values.values<float>().begin(), values.values<float>().end());
    }
    print_json(event);
  }
}

void print_devices(const Arguments& arguments) {
  for (const DeviceInfo& kind :
       arguments.device.empty() ? list_devices() : std::vector{inspect_device(arguments.device)}) {
    if (arguments.json) {
      print_json(Config::Map{{"event", "device"},
                             {"name", kind.name},
                             {"plugin", kind.plugin},
                             {"devices", Config::List(kind.devices.begin(), kind.devices.end())},
                             {"note", kind.note}});
      continue;
    }
    print(kind.name + "\n");
    if (!kind.name.ends_with(kind.plugin)) print("  plug-in: " + kind.plugin + "\n");
    for (size_t i = 0; i < kind.devices.size(); ++i) {
      print(fmt::format("  {}: {}\n", i, kind.devices[i]));
    }
    if (!kind.note.empty()) print("  " + kind.note + "\n");
  }
}

Recipe make_recipe(const Arguments& arguments) {
  Recipe recipe = Recipe::load(arguments.source);
  const auto set_path = [&](const std::string& flag, const std::string& key, Config path) {
    path.set_origin(flag);
    recipe.set(key, std::move(path));
  };
  for (const Override& change : arguments.overrides) {
    if (change.is_literal) {
      set_path(change.flag, change.key, change.value);
    } else {
      recipe.set_yaml(change.key, change.value, change.flag);
    }
    if (change.flag == "--optimizer") recipe.set("reset_optimizer", true);
  }
  // A recipe's output is relative to the run folder, but a flag's is relative to the shell's.
  if (const std::string& output = arguments.output; !output.empty() &&
                                                    arguments.command != Command::Predict &&
                                                    arguments.command != Command::Export) {
    const bool is_url = output.find("://") != std::string::npos;
    set_path("--output", "output", is_url ? output : std::filesystem::absolute(output).string());
  }
  return recipe;
}

Outcome show_profiles(const Arguments& arguments) {
  if (!arguments.json) {
    print(describe_profile(arguments.source, arguments.other_run));
    return Outcome::Done;
  }
  std::string lines = json_line(read_profile(arguments.source)) + "\n";
  if (!arguments.other_run.empty()) lines += json_line(read_profile(arguments.other_run)) + "\n";
  print(lines);
  return Outcome::Done;
}

}  // namespace

Outcome execute(const Arguments& arguments) {
  if (arguments.command == Command::Profile) return show_profiles(arguments);
  if (arguments.command == Command::Devices) {
    print_devices(arguments);
    return Outcome::Done;
  }
  const Recipe recipe = make_recipe(arguments);
  const EventText text_of = arguments.json ? json_text : plain_text;
  RunOptions options{.run_dir = arguments.run_dir,
                     .threads = arguments.threads,
                     .on_event = [&](const Config& event) { print(text_of(event)); },
                     .resume = arguments.resume,
                     .checkpoint_every = arguments.checkpoint_every,
                     .time_limit = arguments.time_limit,
                     .timeout = arguments.timeout};
  options.profile = arguments.profile;
  if (!arguments.device.empty()) options.device = arguments.device;
  switch (arguments.command) {
    case Command::Profile:
    case Command::Devices: break;  // These commands have no recipe.
    case Command::Train: return train_model(recipe, options, text_of);
    case Command::Bench: bench(recipe, arguments.repeats, options); break;
    case Command::Evaluate: {
      if (!arguments.report) {
        evaluate(recipe, options);
      } else if (const ClassReport report = class_report(recipe, options); !arguments.json) {
        print("\n" + to_string(report));
      }
      break;
    }
    case Command::Predict: {
      const Predictions predictions =
          arguments.inputs.empty()
              ? predict(recipe, arguments.output, options)
              : predict_text(recipe, arguments.inputs, arguments.output, options);
      if (!arguments.output.empty() || process_rank() != 0) break;
      arguments.json
          ? print_json_rows(predictions)
          : write_predictions(predictions.model, predictions.outputs, print, predictions.rows);
      break;
    }
    case Command::Preview:
      preview(recipe, arguments.output.empty() ? "preview.png" : arguments.output, options);
      break;
    case Command::Export: export_model(recipe, arguments.output, arguments.format, options); break;
    case Command::Summary: {
      const std::string text = summarize(recipe, arguments.plan, options);
      if (!arguments.json) print(text);
      break;
    }
  }
  return Outcome::Done;
}

}  // namespace tahr::cli
