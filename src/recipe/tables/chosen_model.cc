#include "recipe/tables/chosen_model.h"

#include <algorithm>
#include <filesystem>

#include "collective/world.h"
#include "core/fail.h"
#include "data/sources/file_names.h"
#include "data/tables/load_table.h"
#include "data/tables/table_files.h"
#include "recipe/load_data.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/settings.h"
#include "recipe/yaml/yaml.h"
#include "storage/files/local_copy.h"
#include "storage/text/json.h"
#include "storage/text/unicode.h"

namespace tahr::recipe {
namespace {

using Map = Config::Map;
using List = Config::List;

Config entry(const char* kind, Map options) { return Map{{kind, std::move(options)}}; }

// The last layer, and how its answers are judged.
struct Head {
  int64_t units = 1;
  std::string activation = "linear";
  std::string loss = "mse";
  List metrics = {"r2_score"};
};

Head head_for(const data::Task& task, const Config& settings, const TableOptions& table) {
  const Config* named = given(settings, "loss");
  const std::string loss = named != nullptr ? storage::lower_case(storage::to_json(*named)) : "";
  const bool is_series = table.window > 0 && task.classes > 2;
  const bool classifies =
      task.has_names || (named != nullptr ? loss.find("crossentropy") != std::string::npos
                                          : task.looks_like_classes && !is_series);
  if (!classifies) return {.units = std::ssize(task.label)};
  if (task.classes <= 2 && loss.find("categorical") == std::string::npos) {
    return {std::ssize(task.label), "sigmoid", "binary_crossentropy", {"accuracy"}};
  }
  return {std::max<int64_t>(task.classes, 2),
          "softmax",
          "sparse_categorical_crossentropy",
          {"accuracy"}};
}

// A linear model, plus a hidden layer that learns only what the data supports. The penalties are a
// fixed prior, and so weigh less the more rows there are. The penalty on the linear part of a
// classifier is scikit-learn's.
List layers_for(const Head& head, int64_t rows, bool is_series) {
  const auto dense = [&](const char* name, int64_t units, double prior) {
    const double l2 =
        prior * (head.activation == "linear" && !is_series ? 3 : 1) / static_cast<double>(rows);
    const Config penalty = entry("L2", {{"l2", std::stod(fmt::format("{:.2g}", l2))}});
    return Config(Map{{"name", name}, {"units", units}, {"kernel_regularizer", penalty}});
  };
  Config hidden = dense("hidden", 64, 4);
  hidden["activation"] = "relu";
  Config deep = dense("deep", head.units, 4);
  Config linear = dense("linear", head.units, is_series ? 0.02 : 0.5);
  deep["kernel_initializer"] = linear["kernel_initializer"] = "zeros";
  linear["inputs"] = is_series ? "steps" : "input";
  List layers = {Map{{"Dense", hidden}},
                 entry("Dropout", {{"rate", 0.3}}),
                 Map{{"Dense", deep}},
                 Map{{"Dense", linear}},
                 entry("Add", {{"inputs", List{"deep", "linear"}}}),
                 entry("Activation", {{"name", "answer"}, {"activation", head.activation}})};
  if (is_series) layers.insert(layers.begin(), entry("Flatten", {{"name", "steps"}}));
  return layers;
}

List autoencoder_layers(const Shape& input) {
  const int64_t width = element_count(input);
  List layers;
  if (input.size() > 1) layers.emplace_back("Flatten");
  layers.push_back(entry("Dense", {{"units", 64}, {"activation", "relu"}}));
  layers.push_back(
      entry("Dense", {{"units", std::clamp<int64_t>(width / 2, 1, 32)}, {"name", "code"}}));
  layers.push_back(entry("Dense", {{"units", 64}, {"activation", "relu"}}));
  layers.push_back(entry("Dense", {{"units", width}}));
  if (input.size() > 1)
    layers.push_back(entry("Reshape", {{"target_shape", List(input.begin(), input.end())}}));
  return layers;
}

class Chooser {
 public:
  explicit Chooser(Recipe recipe) : recipe_(std::move(recipe)) {}

  Recipe choose(const std::string& file) && {
    DataOptions options = read_data_options(data());
    options.on_warning = [](std::string_view) {};  // load_data() gives the warnings.
    const data::Task task =
        data::task_of_table(data::read_table_file(file, options), file, options);
    const bool is_series = options.table.window > 0;
    if (!task.label.empty()) {
      recipe_.set("data.label", task.label.size() == 1
                                    ? Config(task.label[0])
                                    : List(task.label.begin(), task.label.end()));
    }
    choose_data(is_series);
    if (task.label.empty()) {
      offer("loss", "mse");
      recipe_.set("model.layers", autoencoder_layers(input_for_data(recipe_.settings())));
    } else {
      const Head head = head_for(task, recipe_.settings(), options.table);
      offer("loss", head.loss);
      offer("metrics", head.metrics);
      recipe_.set("model.layers", layers_for(head, task.rows, is_series));
    }
    choose_training(task.rows, is_series);
    return std::move(recipe_);
  }

 private:
  const Config& data() const { return section(recipe_.settings(), "data"); }

  void offer(std::string_view key, Config value) {
    const bool is_of_data = key.starts_with("data.");
    const Config& map = is_of_data ? data() : recipe_.settings();
    if (map.find(key.substr(is_of_data ? 5 : 0)) == nullptr) recipe_.set(key, std::move(value));
  }

  void choose_data(bool is_series) {
    offer("data.normalize", true);
    if (given(data(), "validation") != nullptr) return;
    offer("data.validation_split", is_series ? 0.2 : 0.15);
    if (!is_series) offer("data.shuffle_split", true);
  }

  // The rate falls over a set number of steps, though not to 0, so that the model can be trained
  // further. Only many held-out rows can tell better when to stop: on a few, the best epoch is
  // chance.
  void choose_training(int64_t rows, bool is_series) {
    const Config& settings = recipe_.settings();
    const double split = fit_options(settings).validation_split;
    const auto held_out = static_cast<int64_t>(static_cast<double>(rows) * split);
    const int64_t training = std::max<int64_t>(rows - held_out, 1);
    // The steps of a window are much alike, and their differences take long to learn.
    const int64_t wanted_steps = is_series ? 6000 : 1500;
    if (given(settings, "batch_size_per_replica") == nullptr) {
      offer("batch_size",
            std::max(std::clamp<int64_t>(training / 10, std::min<int64_t>(training, 8),
                                         is_series ? 16 : 64),
                     std::min<int64_t>(training / 100, 512)));
    }
    const FitOptions fit = fit_options(settings);
    const int64_t in_epoch =
        (training - 1) / fit.batch_size_per_replica.value_or(fit.batch_size) + 1;
    const int64_t epochs = std::clamp<int64_t>(wanted_steps / in_epoch, 30, 100);
    if (!fit.max_steps) offer("epochs", epochs);
    const Config rate = entry(
        "CosineDecay",
        {{"initial_learning_rate", 0.01}, {"decay_steps", epochs * in_epoch}, {"alpha", 0.02}});
    offer("optimizer", given(settings, "learning_rate") != nullptr
                           ? Config("adam")
                           : entry("Adam", {{"learning_rate", rate}}));
    if (given(data(), "validation") == nullptr && split == 0) return;
    offer("baseline", true);
    if (held_out >= 500) {
      offer("callbacks",
            List{entry("EarlyStopping", {{"patience", 15}, {"restore_best_weights", true}})});
    }
  }

  Recipe recipe_;
};

}  // namespace

bool is_table_source(const std::string& path) {
  const std::string suffix = data::suffix_of(path);
  std::error_code error;
  if (suffix == ".yaml" || suffix == ".yml" || suffix == ".json" ||
      !std::filesystem::is_regular_file(path, error)) {
    return false;
  }
  if (data::is_table_file(path) || std::filesystem::file_size(path, error) > kMaxYamlBytes) {
    return data::is_table_file(path, /*by_any_name=*/true);
  }
  // Under any other name, a recipe shows itself by a key that it cannot do without.
  try {
    const std::string text = storage::read_text(path, kMaxYamlBytes * 100);
    return std::ranges::none_of(
               std::array{"model:", "model\":", "model :", "data:", "data\":"},
               [&](const char* key) { return text.find(key) != std::string::npos; }) &&
           text.find_first_of("\r\n") < text.find_last_not_of("\r\n");
  } catch (const InputError&) {
    return false;
  }
}

Recipe with_chosen_model(const Recipe& recipe) {
  const Config* source = given(section(recipe.settings(), "data"), "source");
  if (given(recipe.settings(), "model") != nullptr || source == nullptr) return recipe;
  const collective::Group::BusyScope reading(collective::world());
  check_settings(recipe.settings());
  const std::string file = storage::local_copy(source->as_string());
  data::refuse_binary_table(file);
  return is_table_source(file) ? Chooser(recipe).choose(file) : recipe;
}

}  // namespace tahr::recipe
