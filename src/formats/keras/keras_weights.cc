#include "formats/keras/keras_weights.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "core/fail.h"
#include "core/random.h"
#include "formats/config_edits.h"
#include "formats/keras2/old_hard_sigmoid.h"
#include "formats/upgrade/upgrade.h"
#include "nn/weights/initializers.h"

namespace tahr::formats {
namespace {

const char* const kOptimizerGroup = "optimizer/vars";
const char* const kInnerOptimizerGroup = "optimizer/inner_optimizer/vars";

/// What Keras 2.12 to 2.14 called the group "layers".
constexpr std::string_view kOldLayersGroup = "_layer_checkpoint_dependencies";

std::string item(std::string_view group, size_t place) {
  return fmt::format("{}/{}", group, place);
}

/// {"dense", 12} for "dense_12", and {"dense", 0} for "dense".
std::pair<std::string, int> split_number(const std::string& name) {
  const size_t mark = name.rfind('_');
  int number = 0;
  if (mark == std::string::npos) return {name, 0};
  const auto [end, error] = std::from_chars(&name[mark + 1], name.data() + name.size(), number);
  return error == std::errc() && *end == '\0' ? std::pair(name.substr(0, mark), number)
                                              : std::pair(name, 0);
}

/// The paths of a file as today's Keras spells them. On Windows tf-keras joined names with '\', it
/// and early Keras 3 kept an attribute's leading '_', and it once counted each layer twice.
class Spelling {
 public:
  explicit Spelling(const Hdf5Reader& file) {
    for (const std::string& group : file.groups()) {
      visit(group, [&](const std::string& parent, const std::string& name) {
        const auto [stem, number] = split_number(name);
        if (parent.ends_with(kOldLayersGroup)) numbers_[{parent, stem}].insert(number);
      });
    }
  }

  std::string today(const std::string& path) const {
    std::string spelt;
    visit(path, [&](const std::string& parent, const std::string& name) {
      if (!spelt.empty()) spelt += '/';
      const auto [stem, number] = split_number(name);
      if (const auto counted = numbers_.find({parent, stem}); counted != numbers_.end()) {
        const auto rank =
            std::distance(counted->second.begin(), counted->second.lower_bound(number));
        spelt += rank == 0 ? stem : fmt::format("{}_{}", stem, rank);
      } else {
        spelt += name == kOldLayersGroup ? "layers" : name.substr(name.starts_with('_') ? 1 : 0);
      }
    });
    return spelt;
  }

 private:
  template <typename Visit>
  static void visit(std::string path, const Visit& each) {
    std::ranges::replace(path, '\\', '/');
    for (size_t start = 0; start < path.size();) {
      const size_t end = std::min(path.find('/', start), path.size());
      each(path.substr(0, start == 0 ? 0 : start - 1), path.substr(start, end - start));
      start = end + 1;
    }
  }

  std::map<std::pair<std::string, std::string>, std::set<int>> numbers_;  // By group and class.
};

/// Where a layer's own weights are in a file.
struct Placed {
  nn::LayerImpl* layer;
  std::string name;
  std::string prefix;
  const Config* listed;

  std::string group() const { return prefix + layer->weights_path(); }
};

/// A file's groups follow the classes and the order in its own config, which an upgrade may change.
std::vector<Placed> place_parts(const Placed& owner) {
  const Config& options = entry(*owner.listed, "config");
  std::vector<Placed> parts;
  for (const nn::LayerImpl::Part& part : owner.layer->parts()) {
    parts.push_back(
        {part.layer.get(), part.name, owner.prefix + part.path + "/", &entry(options, part.path)});
  }
  const Config& layers = entry(options, "layers");
  if (!layers.is_list()) return parts;
  std::map<std::string, Placed> by_name;
  for (const Placed& part : parts) by_name.emplace(part.name, part);
  std::vector<Placed> ordered;
  nn::UniqueNames keys;
  for (const Config& layer : layers.as_list()) {
    const std::string key = keys.next(nn::snake_case(class_of(layer)));
    const auto found = by_name.extract(listed_name(layer));
    if (found.empty()) continue;
    ordered.push_back(
        {found.mapped().layer, found.key(), owner.prefix + "layers/" + key + "/", &layer});
  }
  // Layers that the upgrade added have no weights. A leftover layer with weights was listed without
  // its name.
  const auto has_weights = [](const auto& left) { return !left.second.layer->weights().empty(); };
  return std::ranges::any_of(by_name, has_weights) ? parts : ordered;
}

/// A layer that nested models share is stored where it is first met.
void place(const Placed& owner, std::set<const nn::LayerImpl*>& seen, std::vector<Placed>& all) {
  if (!seen.insert(owner.layer).second) return;
  all.push_back(owner);
  for (const Placed& part : place_parts(owner)) place(part, seen, all);
}

std::vector<Placed> place_layers(const nn::ModelImpl& model, const Config& listed) {
  std::set<const nn::LayerImpl*> seen;
  std::vector<Placed> all;
  place({model.network.get(), model.name, "", &listed}, seen, all);
  return all;
}

/// Keras stores a weight that LoRA adapts with its adapters' product added, and not the adapters,
/// which are the layer's last two weights. Tahr keeps all three as well.
size_t count_stored(nn::LayerImpl& layer) {
  return layer.own_weights().size() - (entry(layer.options(), "lora_rank").is_null() ? 0 : 2);
}

Tensor with_adapters_merged(nn::LayerImpl& layer) {
  const std::deque<nn::Weight>& weights = layer.own_weights();
  const int64_t rank = weights.back().shape[0];
  const int64_t width = weights.back().shape[1];
  const auto scale = static_cast<float>(layer.options().at("lora_alpha").as_number() / rank);
  const std::span<const float> down = weights.end()[-2].variable->value().values<float>();
  const std::span<const float> up = weights.back().variable->value().values<float>();
  Tensor merged = weights.front().variable->value().clone();
  const std::span<float> sums = merged.values<float>();
  for (int64_t i = 0; i < std::ssize(down); ++i) {
    float* row = &sums[i / rank * width];
    const float* direction = &up[i % rank * width];
    for (int64_t j = 0; j < width; ++j) row[j] += scale * down[i] * direction[j];
  }
  return merged;
}

void write_layer(const Placed& placed, Hdf5Writer& file) {
  nn::LayerImpl& layer = *placed.layer;
  const size_t stored = count_stored(layer);
  const bool is_adapted = stored < layer.own_weights().size();
  for (size_t i = 0; i < layer.own_weights().size(); ++i) {
    const std::string path = item(placed.group(), i);
    const bool is_merged = is_adapted && (i == 0 || i >= stored);
    write_weight(layer, i, Gates::HardSigmoid, is_merged ? true_weight_path(path) : path, file);
  }
  if (is_adapted) file.write(item(placed.group(), 0), with_adapters_merged(layer));
}

/// Appends a layer's adapters to `weights`, after its other weights. Adapters that the file lacks
/// start as new ones do: Keras zeroes both, and then neither can learn.
void find_adapters(const Hdf5Reader& file, const Placed& placed, uint64_t seed,
                   std::vector<StoredWeight>& weights) {
  const size_t stored = count_stored(*placed.layer);
  std::deque<nn::Weight>& own = placed.layer->own_weights();
  if (stored == own.size()) return;
  const auto kept_at = [&](size_t i) { return true_weight_path(item(placed.group(), i)); };
  const bool is_kept =
      !placed.listed->is_null() &&
      std::ranges::all_of(std::array{size_t{0}, stored, stored + 1}, [&](size_t i) {
        return file.arrays().contains(kept_at(i)) && file.shape(kept_at(i)) == own[i].shape;
      });
  const size_t first = weights.size() - stored;
  if (is_kept) weights[first].path = kept_at(0);
  for (size_t i = stored; i < own.size(); ++i) {
    StoredWeight adapter = {&own[i], is_kept ? kept_at(i) : weights[first].path};
    if (!is_kept) {
      adapter.convert = [&weight = own[i], key = derive_key(seed, weights.size())](const Tensor&) {
        Tensor drawn(DType::Float32, weight.shape);
        nn::initialize(weight.initializer, weight.shape, key, drawn.values<float>());
        return drawn;
      };
    }
    weights.push_back(std::move(adapter));
  }
}

/// Keras 3's `optimizer.variables`.
std::vector<Tensor> optimizer_variables(nn::ModelImpl& model) {
  nn::Optimizer& optimizer = *model.optimizer;
  std::vector<Tensor> variables = {Tensor::of<int64_t>({}, {optimizer.iterations()})};
  if (!optimizer.is_scheduled())
    variables.push_back(Tensor::scalar(optimizer.learning_rate().get()));
  const std::vector<nn::Weight*> trainable = model.network->trainable_weights();
  const std::vector<graph::VariablePtr> slots = optimizer.slots(trainable);
  const std::vector<nn::Optimizer::SlotPlace> places = optimizer.slot_places(trainable);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (model.loss_scaling.wrapper.is_null()) {
      variables.insert(variables.end(), places[i].placeholders, Tensor::scalar(0));
    }
    variables.push_back(slots[i]->value());
  }
  return variables;
}

void write_variables(const char* group, const std::string& name,
                     const std::vector<Tensor>& variables, Hdf5Writer& file) {
  file.write_text(group, "name", name);
  for (size_t i = 0; i < variables.size(); ++i) file.write(item(group, i), variables[i]);
}

const char* state_group(const Hdf5Reader& file) {
  return has_inner_optimizer(file) ? kInnerOptimizerGroup : kOptimizerGroup;
}

}  // namespace

void write_weights(nn::ModelImpl& model, Hdf5Writer& file) {
  model.drawn_weights();
  const Config unlisted;
  for (const Placed& placed : place_layers(model, unlisted)) {
    file.write_text(placed.prefix + "vars", "name", placed.name);
    write_layer(placed, file);
  }
  if (!model.optimizer) return;
  const std::string name = model.optimizer->options().at("name").as_string();
  const std::vector<Tensor> variables = optimizer_variables(model);
  const auto& [wrapper, scale] = model.loss_scaling;
  if (wrapper.is_null()) return write_variables(kOptimizerGroup, name, variables, file);

  // Keras stores the inner optimizer's variables twice: alone, and after the wrapper's own.
  const Tensor zero = Tensor::of<int64_t>({}, {0});
  std::vector<Tensor> all = {zero, Tensor::scalar(0), zero, Tensor::scalar(scale)};
  all.insert(all.end(), variables.begin(), variables.end());
  write_variables(kOptimizerGroup, "loss_scale_optimizer", all, file);
  write_variables(kInnerOptimizerGroup, name, variables, file);
}

std::vector<StoredWeight> find_weights(const Hdf5Reader& file, const nn::ModelImpl& model,
                                       const Config& listed, bool is_keras3) {
  const Spelling spelling(file);
  std::map<std::string, std::string> unused;  // By today's spelling.
  for (const std::string& path : file.arrays()) unused.emplace(spelling.today(path), path);
  std::vector<StoredWeight> weights;
  for (const Placed& placed : place_layers(model, listed)) {
    for (size_t i = 0; i < count_stored(*placed.layer); ++i) {
      nn::Weight& weight = placed.layer->own_weights()[i];
      const std::string wanted = item(placed.group(), i);
      const auto found = unused.extract(spelling.today(wanted));
      StoredWeight stored{&weight, found.empty() ? wanted : found.mapped()};
      if (has_old_gates(*placed.layer) && file.arrays().contains(true_weight_path(stored.path))) {
        stored.path = true_weight_path(stored.path);
      } else if (has_old_gates(*placed.layer) && is_keras3) {
        stored.convert = std::bind_front(for_old_gates, std::cref(*placed.layer));
      }
      // Any later misfit is most likely a consequence.
      if (found.empty() || file.shape(stored.path) != weight.shape) {
        reject("{}: {}, but '{}' {}", file.name(),
               describe_need(*placed.layer, placed.name, weight), stored.path,
               found.empty() ? "is missing" : "has shape " + to_string(file.shape(stored.path)));
      }
      weights.push_back(std::move(stored));
    }
    find_adapters(file, placed, model.seed, weights);
  }
  for (const auto& [spelt, path] : unused) {
    // A nested model that was compiled has an optimizer of its own.
    const bool is_state = spelt.find("/seed_generator/") != std::string::npos ||
                          spelt.find("/optimizer/") != std::string::npos;
    if (spelt.starts_with("layers/") && !is_state) {
      reject("{}: the model has no place for the weight '{}'", file.name(), path);
    }
  }
  return weights;
}

std::vector<std::string> find_state(const Hdf5Reader& file) {
  std::vector<std::string> paths;
  const char* group = state_group(file);
  while (file.arrays().contains(item(group, paths.size()))) {
    paths.push_back(item(group, paths.size()));
  }
  return paths;
}

bool has_inner_optimizer(const Hdf5Reader& file) { return file.has_group(kInnerOptimizerGroup); }

std::optional<float> find_loss_scale(const Hdf5Reader& file) {
  const std::string path = item(kOptimizerGroup, kLossScalingVariables - 1);
  if (!file.arrays().contains(path) || !file.shape(path).empty()) return {};
  return file.read(path, DType::Float32).values<float>()[0];
}

// Keras's releases spell the default name in three ways, and number those after the first.
bool names_optimizer(const Hdf5Reader& file, const nn::Optimizer& optimizer) {
  const std::string name = file.text(state_group(file), "name");
  return optimizer.options().at("name") == name ||
         nn::Spec{.name = split_number(name).first}.is(optimizer.class_name());
}

}  // namespace tahr::formats
