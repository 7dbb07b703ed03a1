#include "train/checkpoints/identity.h"

#include "core/fail.h"
#include "data/loading/fingerprint.h"
#include "formats/keras/keras_network.h"
#include "nn/model/compile.h"
#include "nn/model/model_impl.h"
#include "storage/checksums/checksum.h"
#include "storage/text/json.h"
#include "strategy/options.h"

namespace tahr::train {
namespace {

constexpr size_t kMostDifferences = 4;

std::string as_json(const Config& config) {
  return storage::to_json(config, {.python_numbers = true});
}

class Comparison {
 public:
  // `format` takes a setting's name, and its two values.
  explicit Comparison(std::string format) : format_(std::move(format)) {}

  // With `common_keys`, an option that only one side lists is taken to have its default: a later
  // release knows more options.
  void compare(const std::string& path, const Config& one, const Config& other, bool common_keys) {
    if (one.is_map() && other.is_map()) {
      compare_maps(path, one, other, common_keys);
    } else if (one.is_list() && other.is_list() && one.as_list().size() == other.as_list().size()) {
      for (size_t i = 0; i < one.as_list().size(); ++i) {
        compare(fmt::format("{}[{}]", path, i), one.as_list()[i], other.as_list()[i], common_keys);
      }
    } else if (one != other && as_json(one) != as_json(other) && ++count_ <= kMostDifferences) {
      text_ += (text_.empty() ? "" : "; ") +
               fmt::format(fmt::runtime(format_), path, brief(one), brief(other));
    }
  }

  bool found_any() const { return count_ > 0; }

  std::string text() const {
    return count_ > kMostDifferences
               ? fmt::format("{}; and {} more", text_, count_ - kMostDifferences)
               : text_;
  }

 private:
  static std::string brief(const Config& value) {
    if (value.is_null()) return "not set";
    std::string text = as_json(value);
    if (text.size() <= 80) return text;
    return value.is_list() ? fmt::format("a list of {}", value.as_list().size())
                           : fmt::format("{:.77}...", text);
  }

  void compare_maps(const std::string& path, const Config& one, const Config& other,
                    bool common_keys) {
    const auto below = [&](const std::string& key) {
      return path.empty() ? key : path + "." + key;
    };
    for (const auto& [key, value] : one.as_map()) {
      const Config* counterpart = other.find(key);
      if (counterpart == nullptr && common_keys) continue;
      compare(below(key), value, counterpart != nullptr ? *counterpart : Config(),
              common_keys || (path.empty() && (key == "model" || key == "optimizer")));
    }
    for (const auto& [key, value] : other.as_map()) {
      if (one.find(key) == nullptr && !common_keys) compare(below(key), {}, value, false);
    }
  }

  std::string format_;
  std::string text_;
  size_t count_ = 0;
};

Config identify_layers(const Model& model) {
  const Config network = formats::write_network(*model.impl().network, model.name());
  Config layers = network.at("config");
  layers.erase("name");
  return layers;
}

}  // namespace

Config identify_optimizer(const Model& model) {
  const nn::Optimizer& optimizer = *model.impl().optimizer;
  Config options = optimizer.options();
  options["name"] = optimizer.class_name();
  return storage::parse_json(as_json(options), "the optimizer");
}

Config identify(const FitOptions& options) {
  Config identity = Config::Map{{"distribute", strategy::to_config(options.distribute)},
                                {"batch_size", options.batch_size},
                                {"shuffle", options.shuffle},
                                {"seed", options.seed},
                                {"initial_epoch", options.initial_epoch}};
  if (options.steps_per_epoch) identity["steps_per_epoch"] = *options.steps_per_epoch;
  return identity;
}

Config identify(const Model& model, const Dataset& rows, const Dataset& validation,
                const FitOptions& options) {
  const CompileOptions compiled = nn::compile_options(model);
  Config identity = identify(options);
  for (auto& [key, value] : Config::Map{{"optimizer", identify_optimizer(model)},
                                        {"loss", compiled.loss},
                                        {"loss_weights", compiled.loss_weights},
                                        {"metrics", compiled.metrics},
                                        {"weighted_metrics", compiled.weighted_metrics},
                                        {"class_weight", options.class_weight},
                                        {"data", data::fingerprint(rows)},
                                        {"validation data", data::fingerprint(validation)},
                                        {"model", identify_layers(model)}}) {
    identity[key] = std::move(value);
  }
  if (!options.checkpoints.settings.is_null()) identity["recipe"] = options.checkpoints.settings;
  return storage::parse_json(as_json(identity), "the run's settings");
}

Config identify_scoring(const Model& model, const Dataset& rows, int64_t batch_size) {
  uint32_t weights = 0;
  for (const nn::Weight* weight : model.impl().drawn_weights()) {
    const Tensor& value = weight->variable->value();
    weights = storage::checksum(value.data(), value.byte_size(), weights);
  }
  const CompileOptions compiled = nn::compile_options(model);
  return Config::Map{{"batch_size", batch_size},
                     {"loss", compiled.loss},
                     {"metrics", compiled.metrics},
                     {"weighted_metrics", compiled.weighted_metrics},
                     {"data", data::fingerprint(rows)},
                     {"model", identify_layers(model)},
                     {"the checksum of the model's weights", weights}};
}

void check_processes_agree(collective::Group& group, const Config& own) {
  const std::string text = as_json(own);
  std::string leaders = text;
  group.broadcast(leaders);
  std::string fault;
  if (leaders != text) {
    Comparison comparison(fmt::format("{{}} is {{}} on rank 0, and {{}} on rank {}", group.rank()));
    comparison.compare("", storage::parse_json(leaders, "rank 0"), own, false);
    fault = comparison.text();
  }
  for (const std::string& found : group.all_gather(fault)) {
    if (!found.empty()) reject("the processes were given different things: {}", found);
  }
}

void check_unchanged(const Config& saved, const Config& now, const std::string& file) {
  Comparison comparison("{} was {}, and is now {}");
  comparison.compare("", saved, now, false);
  if (!comparison.found_any()) return;
  reject("cannot resume from {}, since the result would change: {}. Undo that, or start a new run",
         file, comparison.text());
}

}  // namespace tahr::train
