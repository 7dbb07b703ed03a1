#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tahr::cli {

enum class Command { Train, Evaluate, Predict, Summary, Bench, Preview, Export, Profile, Devices };

/// A recipe key, as a flag or `--set` gives it.
struct Override {
  std::string flag;
  std::string key;
  std::string value;
  bool is_literal = false;  ///< A path or a name. If false, the value is YAML.
};

struct Arguments {
  Command command = Command::Train;
  std::string source;
  std::string other_run;            ///< The run whose profile to compare with.
  std::vector<Override> overrides;  ///< Later ones win: each `--set`, then the flags.
  std::string output;
  std::string format;
  std::string run_dir;
  std::string device;  ///< Empty if it is not given.
  int threads = 0;
  int64_t repeats = 5;
  bool resume = false;
  std::optional<int64_t> checkpoint_every;
  std::optional<double> time_limit;
  double timeout = 300;
  bool json = false;
  bool plan = false;
  bool profile = false;
  bool report = false;
  std::vector<std::string> inputs;  ///< Texts to predict.
};

/// Returns nothing if it has printed the help or the version instead. Throws InputError.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace tahr::cli
