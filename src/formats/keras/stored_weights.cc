#include "formats/keras/stored_weights.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/fail.h"
#include "formats/config_edits.h"
#include "nn/model/compile.h"

namespace tahr::formats {
namespace {

struct OptimizerState {
  int64_t iterations = 0;
  std::optional<float> learning_rate;
  std::vector<Tensor> slots;
};

/// Nadam's product of all its momenta so far, which Keras 2 did not always save.
Tensor momentum_product(const nn::Optimizer& optimizer, int64_t iterations) {
  constexpr int64_t kMostFactors = 1'000'000;
  const Config options = optimizer.options();
  const double beta = options.at("beta_1").as_number();
  const double pace = entry(options, "variant") == "keras2" ? 0.004 : 1;
  double product = 1;
  for (int64_t step = 1; step <= std::min(iterations, kMostFactors); ++step) {
    product *= beta * (1 - 0.5 * std::pow(0.96, pace * static_cast<double>(step)));
  }
  return Tensor::scalar(static_cast<float>(product));
}

/// A file that has the slots' placeholders is told by the number of its paths.
std::vector<std::string> without_placeholders(const std::vector<std::string>& paths,
                                              const std::vector<nn::Optimizer::SlotPlace>& places) {
  size_t listed = 0;
  for (const nn::Optimizer::SlotPlace& place : places) listed += place.placeholders + 1;
  if (paths.size() <= listed) return paths;
  size_t next = paths.size() - listed;
  std::vector<std::string> kept(paths.begin(), paths.begin() + static_cast<int64_t>(next));
  for (const nn::Optimizer::SlotPlace& place : places) {
    next += place.placeholders;
    kept.push_back(paths[next++]);
  }
  return kept;
}

class StateReader {
 public:
  StateReader(const Hdf5Reader& file, const std::vector<StoredWeight>& weights,
              const StoredState& stored, nn::ModelImpl& model)
      : file_(file),
        stored_(stored),
        optimizer_(*model.optimizer),
        trainable_(model.network->trainable_weights()),
        places_(optimizer_.slot_places(trainable_)) {
    const std::set<const nn::Weight*> wanted(trainable_.begin(), trainable_.end());
    for (const StoredWeight& weight : weights) {
      if (wanted.contains(weight.weight)) {
        in_file_.try_emplace(weight.weight, Listed{&weight, in_file_.size()});
      }
    }
    std::vector<nn::Weight*> listed(trainable_.size());
    for (nn::Weight* weight : trainable_) listed[in_file_.at(weight).place] = weight;
    const std::vector<nn::Optimizer::SlotPlace> file_places = optimizer_.slot_places(listed);
    for (const nn::Optimizer::SlotPlace& place : file_places) {
      file_order_.try_emplace({place.weight, place.slot}, file_order_.size());
    }
    sort_paths(without_placeholders(stored.paths, file_places));
  }

  bool has_slots() const { return !arrays_.empty(); }

  /// Reads the state. None if the file's optimizer never ran, or trained other weights.
  std::optional<OptimizerState> read() {
    const bool has_shared = !places_.empty() && places_.back().weight < 0;
    const size_t count = places_.size() - (has_shared ? 1 : 0);
    // Keras 2 also kept slots that were not in use: SGD's momenta and Adam's maxima.
    const bool has_spare = !stored_.must_fit && arrays_.size() == count + trainable_.size();
    if ((arrays_.size() != count && !has_spare) || (numbers_.empty() && arrays_.empty())) return {};
    if (!slots_fit(count)) {
      if (!stored_.slot_by_slot) return {};
      list_by_name();
      if (!slots_fit(count)) return {};
    }
    OptimizerState state = read_numbers(has_shared);
    for (size_t i = 0; i < count; ++i) {
      const Tensor slot = file_.read(slot_path(i), DType::Float32);
      const StoredWeight& weight = *in_file_.at(trainable_[places_[i].weight]).stored;
      if (weight.rearrange && slot.shape() != weight.weight->shape) return {};
      state.slots.push_back(weight.rearrange ? weight.rearrange(slot) : slot);
    }
    if (!has_shared) return state;
    const bool is_saved = !stored_.slot_by_slot && numbers_.size() > 1;
    state.slots.push_back(is_saved ? file_.read(numbers_.back(), DType::Float32)
                                   : momentum_product(optimizer_, state.iterations));
    return state;
  }

 private:
  struct Listed {
    const StoredWeight* stored;
    size_t place;  // Among the trainable weights, as the file's optimizer listed them.
  };

  /// The slots of a weight without axes look like the optimizer's numbers, but come after them.
  /// Only a number that all weights share comes later still, and only in Keras 3's order.
  void sort_paths(const std::vector<std::string>& paths) {
    auto lone_slots = std::ranges::count_if(
        places_, [&](const auto& place) { return place.weight >= 0 && place.shape.empty(); });
    const bool has_shared = !places_.empty() && places_.back().weight < 0;
    const bool ends_in_shared = has_shared && paths.size() > places_.size();
    if (paths.size() < places_.size()) lone_slots = 0;
    for (size_t i = paths.size(); i-- > 0;) {
      const bool is_shared = ends_in_shared && i + 1 == paths.size();
      const bool is_slot = !file_.shape(paths[i]).empty() || (!is_shared && lone_slots-- > 0);
      (is_slot ? arrays_ : numbers_).push_back(paths[i]);
    }
    std::ranges::reverse(arrays_);
    std::ranges::reverse(numbers_);
  }

  /// The first releases of Keras 2 gave the optimizer the weights in the order of their names.
  void list_by_name() {
    std::multimap<std::string, Listed*> sorted;
    for (auto& [weight, listed] : in_file_) sorted.emplace(listed.stored->path, &listed);
    size_t next = 0;
    for (const auto& [path, listed] : sorted) listed->place = next++;
  }

  /// The file's path for slot `i` of the model's optimizer.
  const std::string& slot_path(size_t i) const {
    const size_t place = in_file_.at(trainable_[places_[i].weight]).place;
    if (stored_.slot_by_slot) return arrays_[places_[i].slot * trainable_.size() + place];
    return arrays_[file_order_.at({static_cast<int64_t>(place), places_[i].slot})];
  }

  bool slots_fit(size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const Shape& expected = places_[i].shape;
      const Shape shape = file_.shape(slot_path(i));
      if (shape == expected) continue;
      if (!stored_.must_fit) return false;
      reject("{}: the optimizer needs '{}' to have shape {}, but it has shape {}", file_.name(),
             slot_path(i), to_string(expected), to_string(shape));
    }
    return true;
  }

  /// The count of steps comes first. Keras 3 follows it with the rate, unless that has a schedule.
  OptimizerState read_numbers(bool has_shared) const {
    const auto number = [&](size_t i) {
      return file_.read(numbers_[i], DType::Float64).values<double>()[0];
    };
    const double iterations = numbers_.empty() ? 0 : number(0);
    const bool has_rate = !stored_.slot_by_slot && numbers_.size() == (has_shared ? 3U : 2U);
    const double rate = has_rate ? number(1) : 0;
    if (!(iterations >= 0 && iterations < 0x1p53 && rate >= 0 && rate <= nn::Interval().high)) {
      reject("{}: the optimizer is at step {} with a learning rate of {}", file_.name(), iterations,
             rate);
    }
    OptimizerState state{static_cast<int64_t>(iterations)};
    if (has_rate) state.learning_rate = static_cast<float>(rate);
    return state;
  }

  const Hdf5Reader& file_;
  const StoredState& stored_;
  const nn::Optimizer& optimizer_;
  std::vector<nn::Weight*> trainable_;
  std::vector<nn::Optimizer::SlotPlace> places_;
  std::vector<std::string> numbers_, arrays_;
  std::map<const nn::Weight*, Listed> in_file_;
  std::map<std::pair<int64_t, size_t>, size_t> file_order_;  // By weight and slot.
};

void restore(OptimizerState state, nn::ModelImpl& model) {
  nn::Optimizer& optimizer = *model.optimizer;
  const std::vector<graph::VariablePtr> slots = optimizer.slots(model.network->trainable_weights());
  for (size_t i = 0; i < slots.size(); ++i) slots[i]->assign(std::exchange(state.slots[i], {}));
  optimizer.set_iterations(state.iterations);
  if (!state.learning_rate || optimizer.is_scheduled()) return;
  // The config's rate has more digits, if it is the same one.
  if (static_cast<float>(optimizer.learning_rate().get()) != *state.learning_rate) {
    optimizer.learning_rate().set(nn::shortest_form(*state.learning_rate));
  }
}

}  // namespace

void take_stored(const Hdf5Reader& file, const std::vector<StoredWeight>& weights,
                 const StoredState& state, nn::ModelImpl& model) {
  std::vector<Tensor> values;
  for (const StoredWeight& stored : weights) {
    Tensor& value = values.emplace_back(file.read(stored.path, DType::Float32));
    if (stored.rearrange) value = stored.rearrange(value);
    if (stored.convert) value = stored.convert(value);
  }
  if (model.optimizer) {
    StateReader reader(file, weights, state, model);
    if (std::optional<OptimizerState> read = reader.read()) {
      restore(std::move(*read), model);
    } else if (reader.has_slots()) {
      model.notes.emplace_back(
          "the optimizer's saved state does not fit the weights that train, so it starts afresh");
    }
  }
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i].weight->allocate().assign(std::exchange(values[i], {}));
  }
  model.untrained = false;
}

std::string describe_need(const nn::LayerImpl& layer, const std::string& name,
                          const nn::Weight& weight) {
  return fmt::format("{} needs a {} of shape {}", nn::describe_layer(layer.class_name(), name),
                     last_name(weight.name), to_string(weight.shape));
}

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace tahr::formats
