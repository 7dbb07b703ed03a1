#include "formats/keras2/legacy_weights.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "formats/keras2/foreign_kernels.h"
#include "formats/upgrade/upgrade.h"

namespace tahr::formats {
namespace {

using Names = std::vector<std::string>;

const char* const kStateGroup = "optimizer_weights";

std::string join(const std::string& group, const std::string& name) {
  return group.empty() ? name : group + "/" + name;
}

/// A list that is too long for one attribute is split among NAME0, NAME1, ...
Names read_list(const Hdf5Reader& file, const std::string& group, const std::string& attribute) {
  Names names = file.texts(group, attribute);
  if (!names.empty()) return names;
  for (int chunk = 0;; ++chunk) {
    const Names more = file.texts(group, attribute + std::to_string(chunk));
    if (more.empty()) return names;
    names.insert(names.end(), more.begin(), more.end());
  }
}

void write_list(const Names& names, const std::string& group, const std::string& attribute,
                Hdf5Writer& file) {
  constexpr size_t kLargestAttribute = 64'512;
  size_t longest = 1;
  for (const std::string& name : names) longest = std::max(longest, name.size());
  if (longest > kLargestAttribute) reject("a name of {} bytes is too long for HDF5", longest);
  const size_t most = kLargestAttribute / longest;
  if (names.size() <= most) {
    file.write_texts(group, attribute.c_str(), names);
    return;
  }
  for (size_t at = 0; at < names.size(); at += most) {
    file.write_texts(group, (attribute + std::to_string(at / most)).c_str(),
                     {names.begin() + at, names.begin() + std::min(at + most, names.size())});
  }
}

/// One of the weights that a layer of the model holds, at any depth.
struct Held {
  nn::LayerImpl* layer;
  size_t place;
  std::string member;  // The name of its layer in the innermost model.
  std::string path;    // The names of the layers that hold it.

  nn::Weight& weight() const { return layer->own_weights()[place]; }
};

void collect(const Held& owner, std::set<const nn::LayerImpl*>& seen, std::vector<Held>& all) {
  if (!seen.insert(owner.layer).second) return;
  for (size_t i = 0; i < owner.layer->own_weights().size(); ++i) {
    all.push_back({owner.layer, i, owner.member, owner.path});
  }
  const bool is_model = dynamic_cast<const nn::Network*>(owner.layer) != nullptr;
  for (const nn::LayerImpl::Part& part : owner.layer->parts()) {
    const std::string& name = part.name.empty() ? part.path : part.name;
    collect({part.layer.get(), 0, is_model ? name : owner.member, join(owner.path, name)}, seen,
            all);
  }
}

std::vector<Held> held_by(const nn::LayerImpl::Part& part) {
  std::set<const nn::LayerImpl*> seen;
  std::vector<Held> all;
  collect({part.layer.get(), 0, part.name, part.name}, seen, all);
  return all;
}

/// A group lists the weights that were training first.
std::vector<Held> listed_first(std::vector<Held> held, bool nn::Weight::* trains) {
  std::ranges::stable_partition(held, [&](const Held& one) { return one.weight().*trains; });
  return held;
}

/// A layer of the file that has weights.
struct Group {
  std::string name;
  Names arrays;  // In the order that the file lists them.
  std::string path;
};

/// The weights in the group's order, if each array's name tells which of a nested model's layers it
/// belongs to.
std::vector<Held> listed_by_name(const std::vector<Held>& held, const Group& group) {
  std::map<std::string, std::deque<const Held*>> waiting;
  for (const Held& one : held) waiting[one.member].push_back(&one);
  std::vector<Held> listed;
  for (const std::string& array : group.arrays) {
    auto found = waiting.end();
    // The last name is the weight's own, and a cell or a part may stand before that.
    for (std::string path = array; found == waiting.end() && path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      found = waiting.find(upgrade_name(path));
      if (found == waiting.end()) found = waiting.find(last_name(path));
    }
    if (found == waiting.end() || found->second.empty()) return {};
    listed.push_back(*found->second.front());
    found->second.pop_front();
  }
  return listed;
}

class Matcher {
 public:
  Matcher(const Hdf5Reader& file, nn::ModelImpl& model) : file_(file) {
    const std::string root = file.has_group(kLegacyWeightsGroup) ? kLegacyWeightsGroup : "";
    is_theano_ = file.text(root, "backend") == "theano";
    Names names = read_list(file, root, "layer_names");
    if (file.has_group(join(root, "top_level_model_weights")))
      names.emplace_back("top_level_model_weights");
    std::set<std::string> distinct;
    for (const std::string& name : names) {
      const std::string path = join(root, name);
      if (!file.has_group(path) || !distinct.insert(name).second) {
        reject("{}: the HDF5 file is damaged: it lists the layer {} wrongly", file.name(),
               to_string(Config(name)));
      }
      Group group{upgrade_name(name), read_list(file, path, "weight_names"), path};
      if (!group.arrays.empty()) groups_.push_back(std::move(group));
    }
    layers_ = model.network->parts();
    std::erase_if(layers_, [](const auto& part) { return part.layer->weights().empty(); });
  }

  bool is_theano() const { return is_theano_; }

  /// Keras goes by the order alone, but its releases have not all put branches in the same order.
  void follow_names() {
    std::map<std::string, nn::LayerImpl::Part> by_name;
    for (const nn::LayerImpl::Part& layer : layers_) by_name.emplace(layer.name, layer);
    std::vector<nn::LayerImpl::Part> ordered;
    for (const Group& group : groups_) {
      const auto found = by_name.extract(group.name);
      if (found.empty()) return;
      ordered.push_back(found.mapped());
    }
    if (by_name.empty()) layers_ = std::move(ordered);
  }

  std::vector<StoredWeight> match() const {
    std::vector<StoredWeight> weights;
    for (size_t i = 0; i < std::max(layers_.size(), groups_.size()); ++i) {
      if (i == layers_.size()) {
        reject("{}: the model has no place for the weights of the file's layer {}", file_.name(),
               to_string(Config(groups_[i].name)));
      }
      const std::string layer = nn::describe_layer(layers_[i].layer->class_name(), layers_[i].name);
      if (i == groups_.size()) {
        reject(
            "{}: the weights of {} are missing: {} of the file's layers have weights, and {} of "
            "the model's",
            file_.name(), layer, groups_.size(), layers_.size());
      }
      const std::vector<Held> held = held_by(layers_[i]);
      if (held.size() != groups_[i].arrays.size()) {
        reject("{}: {} needs {} arrays, but the file's layer {} in its place has {}", file_.name(),
               layer, held.size(), to_string(Config(groups_[i].name)), groups_[i].arrays.size());
      }
      add(in_order_of(groups_[i], held), groups_[i], weights);
    }
    return weights;
  }

 private:
  bool is_cudnn_bias(const Held& held, const std::string& path) const {
    const std::string& type = held.layer->class_name();
    const Shape& shape = held.weight().shape;
    const bool could_be = type == "LSTM" || (type == "GRU" && shape.size() == 2);
    return could_be && held.place == 2 && file_.shape(path) == Shape{2 * shape.back()};
  }

  /// Why the group's arrays are not these weights, in this order; empty if they are.
  std::string misfit(const std::vector<Held>& listed, const Group& group) const {
    for (size_t i = 0; i < listed.size(); ++i) {
      const Held& held = listed[i];
      const std::string path = join(group.path, group.arrays[i]);
      const std::string need = describe_need(*held.layer, held.member, held.weight());
      const Shape shape = file_.shape(path);
      if (shape != held.weight().shape && !is_cudnn_bias(held, path)) {
        return fmt::format("{}, but '{}' has shape {}", need, path, to_string(shape));
      }
      // BatchNormalization's weights all have one shape, so only their names can keep them apart.
      const std::string kind = last_name(path.substr(0, path.rfind(':')));
      if (is_one_of(kind, {"beta", "gamma", "moving_mean", "moving_variance"}) &&
          kind != last_name(held.weight().name)) {
        return fmt::format("{}, but the file has '{}' in its place", need, path);
      }
    }
    return {};
  }

  /// What was frozen when a nested model was saved is not known, unless it is as now.
  std::vector<Held> in_order_of(const Group& group, const std::vector<Held>& held) const {
    const std::vector<Held> as_now = listed_first(held, &nn::Weight::trainable);
    for (const std::vector<Held>& listed :
         {listed_by_name(held, group), as_now, listed_first(held, &nn::Weight::learned), held}) {
      if (!listed.empty() && misfit(listed, group).empty()) return listed;
    }
    reject("{}: {}", file_.name(), misfit(as_now, group));
  }

  void add(const std::vector<Held>& listed, const Group& group,
           std::vector<StoredWeight>& all) const {
    std::set<const nn::LayerImpl*> from_cudnn;
    for (size_t i = 0; i < listed.size(); ++i) {
      if (is_cudnn_bias(listed[i], join(group.path, group.arrays[i])))
        from_cudnn.insert(listed[i].layer);
    }
    for (size_t i = 0; i < listed.size(); ++i) {
      const Held& held = listed[i];
      StoredWeight stored{&held.weight(), join(group.path, group.arrays[i])};
      const std::string true_path = true_weight_path(stored.path);
      if (from_cudnn.contains(held.layer) && held.place == 2) {
        stored.convert = std::bind_front(from_cudnn_bias, held.weight().shape);
      } else if (from_cudnn.contains(held.layer)) {
        stored.rearrange =
            std::bind_front(from_cudnn_kernel, held.layer->options().at("units").as_int());
      } else if (is_theano_ && held.place == 0 &&
                 is_one_of(held.layer->class_name(),
                           {"Conv1D", "Conv2D", "Conv2DTranspose", "Conv3D"})) {
        stored.rearrange = mirrored_window;
      } else if (has_old_gates(*held.layer) && file_.arrays().contains(true_path) &&
                 file_.shape(true_path) == held.weight().shape) {
        stored.path = true_path;
      }
      all.push_back(std::move(stored));
    }
  }

  const Hdf5Reader& file_;
  bool is_theano_ = false;
  std::vector<Group> groups_;
  std::vector<nn::LayerImpl::Part> layers_;
};

}  // namespace

bool has_legacy_weights(const Hdf5Reader& file) {
  return file.has_group(kLegacyWeightsGroup) || !read_list(file, "", "layer_names").empty();
}

std::vector<StoredWeight> find_legacy_weights(const Hdf5Reader& file, nn::ModelImpl& model,
                                              bool own_file) {
  Matcher matcher(file, model);
  if (own_file || !model.network->wiring().sequential) matcher.follow_names();
  std::vector<StoredWeight> weights = matcher.match();
  const auto is_rearranged = [](const StoredWeight& weight) { return bool(weight.rearrange); };
  if (matcher.is_theano() && std::ranges::any_of(weights, is_rearranged)) {
    model.notes.emplace_back("the kernels of convolutions are Theano's, and have been mirrored");
  }
  return weights;
}

Shape first_legacy_shape(const Hdf5Reader& file, const std::string& layer) {
  const std::string group = join(kLegacyWeightsGroup, layer);
  const Names arrays = file.has_group(group) ? read_list(file, group, "weight_names") : Names{};
  return arrays.empty() ? Shape{} : file.shape(join(group, arrays[0]));
}

std::vector<std::string> find_legacy_state(const Hdf5Reader& file) {
  Names paths = read_list(file, kStateGroup, "weight_names");
  for (std::string& path : paths) path = join(kStateGroup, path);
  return paths;
}

void write_legacy_weights(nn::ModelImpl& model, const std::string& group,
                          const std::string& version, Gates gates, Hdf5Writer& file) {
  model.drawn_weights();
  Names layers;
  for (const nn::LayerImpl::Part& part : model.network->parts()) {
    const std::string path = join(group, layers.emplace_back(part.name));
    Names arrays;
    nn::UniqueNames unique;
    for (const Held& held : listed_first(held_by(part), &nn::Weight::trainable)) {
      arrays.push_back(unique.next(join(held.path, last_name(held.weight().name))) + ":0");
      write_weight(*held.layer, held.place, gates, join(path, arrays.back()), file);
    }
    write_list(arrays, path, "weight_names", file);
  }
  write_list(layers, group, "layer_names", file);
  file.write_text(group, "backend", "tensorflow");
  file.write_text(group, "keras_version", version);
}

void write_legacy_state(nn::ModelImpl& model, StateOrder order, Hdf5Writer& file) {
  nn::Optimizer& optimizer = *model.optimizer;
  Names names;
  const auto write = [&](const std::string& name, const Tensor& values) {
    file.write(join(kStateGroup, names.emplace_back(name + ":0")), values);
  };
  write("iteration", Tensor::of<int64_t>({}, {optimizer.iterations()}));
  if (order == StateOrder::Keras3 && !optimizer.is_scheduled()) {
    write("learning_rate", Tensor::scalar(optimizer.learning_rate().get()));
  }
  const std::vector<nn::Weight*> trainable = model.network->trainable_weights();
  const std::vector<graph::VariablePtr> slots = optimizer.slots(trainable);
  const std::vector<nn::Optimizer::SlotPlace> places = optimizer.slot_places(trainable);
  std::vector<size_t> listed(slots.size());
  std::iota(listed.begin(), listed.end(), 0);
  if (order == StateOrder::SlotBySlot) {
    std::ranges::stable_sort(
        listed, {}, [&](size_t i) { return std::pair(places[i].weight >= 0, places[i].slot); });
  }
  for (const size_t i : listed) {
    // tf-keras does not save Nadam's one number.
    if (order == StateOrder::TfKeras && places[i].weight < 0) continue;
    for (size_t n = 0; order == StateOrder::Keras3 && n < places[i].placeholders; ++n) {
      write(fmt::format("slot_{}", names.size()), Tensor::scalar(0));
    }
    write(fmt::format("slot_{}", names.size()), slots[i]->value());
  }
  write_list(names, kStateGroup, "weight_names", file);
}

}  // namespace tahr::formats
