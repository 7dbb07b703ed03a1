#include "arguments.h"

#include <tahr/core/error.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <cstdio>

#include "completion.h"
#include "core/config_check.h"

namespace tahr::cli {
namespace {

// Sets of commands.
constexpr unsigned only(Command command) { return 1U << static_cast<unsigned>(command); }
constexpr unsigned kTraining = only(Command::Train) | only(Command::Bench);
constexpr unsigned kWithData = kTraining | only(Command::Evaluate) | only(Command::Predict);
constexpr unsigned kAll = kWithData | only(Command::Summary);
constexpr unsigned kPreview = only(Command::Preview);

struct CommandInfo {
  Command command;
  const char* name;
  const char* help;
};

constexpr std::array kCommands = {
    CommandInfo{Command::Train, "train", "Train a model, save it, and evaluate the test part"},
    CommandInfo{Command::Evaluate, "evaluate", "Print a model's loss and metrics on some data"},
    CommandInfo{Command::Predict, "predict", "Write a model's outputs for some data"},
    CommandInfo{Command::Summary, "summary", "Print a model's layers, and all that is unsupported"},
    CommandInfo{Command::Preview, "preview",
                "Draw some training images as the model will see them"},
    CommandInfo{Command::Bench, "bench", "Time several trainings, each from the same weights"},
    CommandInfo{Command::Export, "export", "Write a model in another format, or to S3"},
    CommandInfo{Command::Profile, "profile", "Show where a run's time went, or compare two runs"},
    CommandInfo{Command::Devices, "devices",
                "List the accelerators, or how to install their plug-ins"}};

// A flag that stands for a recipe key.
struct KeyFlag {
  const char* name;
  const char* key;
  const char* value_name;
  unsigned commands;
  const char* help;
};

constexpr std::array kKeyFlags = {
    KeyFlag{
        "--data", "data.source", "D", kAll | kPreview,
        "mnist, fashion-mnist, imdb, a .npz, a .csv, an image or a folder; D:test picks a part"},
    KeyFlag{"--validation-data", "data.validation", "D", kTraining,
            "Data to validate on after each epoch"},
    KeyFlag{"--validation-split", "data.validation_split", "F", kTraining | kPreview,
            "Hold out this share of the rows, from the end"},
    KeyFlag{"--epochs", "epochs", "N", kTraining, "Default 1, or as many as --max-steps takes"},
    KeyFlag{"--max-steps", "max_steps", "N", kTraining, "Stop after this many steps in all"},
    KeyFlag{"--batch-size", "batch_size", "N", kAll, "Rows in a step; default 32 in training"},
    KeyFlag{"--batch-size-per-replica", "batch_size_per_replica", "N", kAll,
            "Rows in a step, for each replica"},
    KeyFlag{"--optimizer", "optimizer", "NAME", kTraining | only(Command::Summary),
            "A new optimizer, without the old one's state"},
    KeyFlag{"--learning-rate", "learning_rate", "X", kTraining | only(Command::Summary),
            "Replace the optimizer's rate"},
    KeyFlag{"--loss", "loss", "NAME", kAll & ~only(Command::Predict), "Replace the model's loss"},
    KeyFlag{"--seed", "seed", "N", kWithData | kPreview,
            "Of new weights, shuffling and dropout; default 0"},
    KeyFlag{"--weights", "weights", "FILE", kAll | only(Command::Export),
            "Take the weights from another Keras file"},
    KeyFlag{"--replicas", "distribute.replicas", "R", kAll,
            "The shares of a batch; default the number of processes or devices"},
    KeyFlag{"--strategy", "distribute.strategy", "NAME", kTraining,
            "sync (the default), sma, pair or adaptive"},
    KeyFlag{"--precision", "precision", "NAME", kAll,
            "Of products: float32 (no TF32), tf32 or mixed_bfloat16"},
    KeyFlag{"--label", "data.label", "COLUMN", kAll,
            "A table's column of labels, or self for an autoencoder"},
    KeyFlag{"--text", "data.text", "COLUMN", kAll, "A table's column of text, as the input"}};

std::string check_not_empty(const std::string& value) {
  return value.empty() ? "expected a value, got ''" : "";
}

// An option given twice takes its last value, so that a script can append to a command.
CLI::Option* with_value(CLI::Option* option, const std::string& value_name) {
  return option->type_name(value_name)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->check(check_not_empty, "");
}

void add_key_flags(CLI::App& app, Command command, std::vector<Override>& flags) {
  for (const KeyFlag& flag : kKeyFlags) {
    if ((flag.commands & only(command)) == 0) continue;
    const std::string_view value_name = flag.value_name;
    const bool is_literal = value_name == "D" || value_name == "FILE" || value_name == "COLUMN";
    const auto take = [&flag, &flags, is_literal](const std::string& value) {
      flags.push_back({flag.name, flag.key, value, is_literal});
    };
    with_value(app.add_option_function<std::string>(flag.name, take, flag.help), flag.value_name);
  }

  if ((only(command) & kAll) != 0) {
    app.add_flag_callback(
        "--no-header", [&flags] { flags.push_back({"--no-header", "data.header", "false"}); },
        "A table's first row is data, and its columns are named 1, 2, ...");
  }
  if ((only(command) & kTraining) == 0) return;

  app.add_flag_callback(
      "--no-shuffle", [&flags] { flags.push_back({"--no-shuffle", "shuffle", "false"}); },
      "Take the rows in their stored order");
}

void add_options(CLI::App& app, Command command, Arguments& arguments,
                 std::vector<std::string>& sets) {
  const bool trains = (only(command) & kTraining) != 0;
  with_value(app.add_option("--device", arguments.device), "NAME")
      ->description(command == Command::Devices ? "Start only this one; needed for tpu"
                                                : "cpu (the default), cuda, tpu or pjrt:PLUGIN.so")
      ->group(command == Command::Export || command == Command::Preview ? "" : "Options");
  if (command == Command::Devices) {
    app.add_flag("--json", arguments.json, "Print a JSON line for each kind");
    return;
  }
  if (trains) {
    with_value(app.add_option("--output", arguments.output), "FILE")
        ->description("A .keras, .h5 or .weights.h5 file; default model.keras in the run folder");
    with_value(app.add_option("--run-dir", arguments.run_dir), "DIR")
        ->description("For the recipe, history and checkpoints; default runs/NAME-TIME");
    app.add_flag("--profile", arguments.profile, "Record where the time goes, in the run folder");
    const char* group = command == Command::Train ? "Options" : "";
    app.add_flag("--resume", arguments.resume, "Go on from the run folder's last checkpoint")
        ->group(group);
    with_value(app.add_option("--checkpoint-every", arguments.checkpoint_every), "STEPS")
        ->description("Default: at an epoch's end after 30 s, and every 10 minutes")
        ->group(group);
    with_value(app.add_option("--time-limit", arguments.time_limit), "SECONDS")
        ->description("Save a checkpoint and stop, as on SIGINT, SIGTERM and SIGUSR1")
        ->group(group);
  }
  if ((only(command) & kWithData) != 0) {
    with_value(app.add_option("--timeout", arguments.timeout), "SECONDS")
        ->description("How long to wait for a silent process; default 300");
  }
  if (command == Command::Predict) {
    with_value(app.add_option("--output", arguments.output), "FILE")
        ->description("A .npy, .npz or .csv file; default CSV on standard output");
    app.add_option("--input", arguments.inputs,
                   "A text to predict, in place of data; may be repeated")
        ->type_name("TEXT")
        ->allow_extra_args(false)
        ->check(check_not_empty, "");
  }
  if (command == Command::Evaluate) {
    app.add_flag("--report", arguments.report, "Also score each class, and count confusions");
  }
  if (command == Command::Preview) {
    with_value(app.add_option("--output", arguments.output, "Default preview.png"), "FILE");
  }
  if (command == Command::Export) {
    with_value(app.add_option("--to", arguments.output, "A path, or an s3:// URL"), "PATH")
        ->required();
    with_value(app.add_option("--format", arguments.format), "NAME")
        ->description("keras, h5, weights, onnx or saved-model; by default as PATH ends");
  }
  if (command == Command::Bench) {
    with_value(app.add_option("--repeats", arguments.repeats, "Default 5"), "N");
  }
  if (command == Command::Summary) {
    app.add_flag("--plan", arguments.plan, "Also print the kernels and memory of a step");
  }
  with_value(app.add_option("--threads", arguments.threads), "N")
      ->description("For each process; default its part of the cores");
  app.add_option("--set", sets, "Set any recipe key by its dotted path; may be repeated")
      ->type_name("KEY=YAML")
      ->allow_extra_args(false);
  app.add_flag("--json", arguments.json, "Print only JSON lines on standard output");
}

void add_profile_options(CLI::App& app, Arguments& arguments) {
  app.add_option("RUN", arguments.source, "The folder of a run with --profile")
      ->type_name("")
      ->required();
  app.add_option("OTHER_RUN", arguments.other_run, "Another, to compare with")->type_name("");
  app.add_flag("--json", arguments.json, "Print each profile as a JSON line");
}

Override parse_set(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw InputError("--set: expected KEY=YAML, such as data.maxlen=200, got '" + text + "'");
  }
  const std::string key = text.substr(0, equals);
  return {"--set " + key, key, text.substr(equals + 1)};
}

void check_command(const std::string& word) {
  if (word.starts_with('-')) return;
  std::vector<std::string_view> names;
  for (const CommandInfo& info : kCommands) {
    if (word == info.name) return;
    names.emplace_back(info.name);
  }
  throw InputError((word.empty() ? "no command" : "unknown command '" + word + "'") +
                   suggest(word, names));
}

void check_not_both(const std::vector<Override>& flags, const std::string& one,
                    const std::string& other) {
  const auto has = [&](const std::string& name) {
    return std::ranges::count(flags, name, &Override::flag) > 0;
  };
  if (has(one) && has(other)) throw InputError("give " + one + " or " + other + ", not both");
}

std::vector<std::string> flags_of(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && !option->get_group().empty())
      names.push_back(option->get_name());
  }
  return names;
}

std::vector<CommandWords> words_of(const CLI::App& app) {
  std::vector<CommandWords> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back({command->get_name(), flags_of(*command)});
  }
  return commands;
}

void check_nothing_is_left(const CLI::App& command) {
  for (const std::string& word : command.remaining()) {
    if (word == "--") continue;
    if (!word.starts_with('-')) throw InputError("unexpected argument '" + word + "'");
    const std::vector<std::string> names = flags_of(command);
    const std::string flag = word.substr(0, word.find('='));
    throw InputError("unknown flag '" + flag + "' for '" + command.get_name() + "'" +
                     suggest(flag, {names.begin(), names.end()}));
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  if (first == "help") {
    const std::array words = {argv[0], argc > 2 && argv[2] != first ? argv[2] : "--help", "--help"};
    return parse_arguments(words.size(), words.data());
  }
  if (first != "completion") check_command(first);

  Arguments arguments;
  std::vector<std::string> sets;
  std::vector<Override> flags;
  CLI::App app("Tahr trains Keras models.", "tahr");
  app.set_version_flag("--version", "tahr " TAHR_VERSION, "Print the version");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  app.footer(
      "Exit status: 0 done, 2 the input is wrong, 1 the run failed, 75 stopped with a checkpoint.");
  for (const CommandInfo& info : kCommands) {
    CLI::App& command = *app.add_subcommand(info.name, info.help);
    command.allow_extras()->callback([&] { arguments.command = info.command; });
    if (info.command == Command::Profile) {
      add_profile_options(command, arguments);
      continue;
    }
    if (info.command != Command::Devices) {
      command
          .add_option("SOURCE", arguments.source,
                      (only(info.command) & kTraining) != 0
                          ? "A Keras file, a YAML recipe, or a table to choose a model for"
                          : "A Keras file or a YAML recipe")
          ->type_name("")
          ->required();
    }
    add_key_flags(command, info.command, flags);
    add_options(command, info.command, arguments, sets);
  }
  std::string shell;
  CLI::App& completion =
      *app.add_subcommand("completion", "Print a script that completes commands");
  completion.add_option("SHELL", shell, "bash, zsh or fish")->type_name("")->required();

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::string command = first.starts_with('-') ? "" : first + " ";
    throw InputError(std::string(error.what()) + "\nSee tahr " + command + "--help");
  }
  if (app.get_subcommands().empty()) check_command("");
  if (completion.parsed()) {
    std::fputs(completion_script(shell, words_of(app)).c_str(), stdout);
    return std::nullopt;
  }
  check_nothing_is_left(*app.get_subcommands().front());
  check_not_both(flags, "--batch-size", "--batch-size-per-replica");
  check_not_both(flags, "--validation-data", "--validation-split");
  if (!arguments.inputs.empty() && std::ranges::count(flags, "--data", &Override::flag) > 0) {
    throw InputError("give --data or --input, not both");
  }
  std::ranges::transform(sets, std::back_inserter(arguments.overrides), parse_set);
  std::ranges::copy(flags, std::back_inserter(arguments.overrides));
  return arguments;
}

}  // namespace tahr::cli
