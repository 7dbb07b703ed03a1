#include "train/checkpoints/checkpoint.h"

#include <algorithm>

#include "core/fail.h"
#include "storage/text/json.h"
#include "train/checkpoints/identity.h"

namespace tahr::train {
namespace {

void restore_callbacks(const RunParts& run, const CheckpointData& checkpoint, Training& training) {
  std::vector<CallbackPtr> stateful;
  std::ranges::copy_if(
      run.callbacks, std::back_inserter(stateful),
      [](const CallbackPtr& callback) { return !callback->save_state().values.is_null(); });
  const std::vector<CallbackState> saved =
      callback_states(checkpoint, run.model_state.variables().size());
  if (saved.size() != stateful.size()) {
    reject(
        "cannot resume from {}: it has the state of {} callbacks, and the run has {} that keep any",
        checkpoint.file, saved.size(), stateful.size());
  }
  for (size_t i = 0; i < saved.size(); ++i) stateful[i]->load_state(training, saved[i]);
}

}  // namespace

std::vector<CallbackState> callback_states(const CheckpointData& checkpoint, size_t variables) {
  std::vector<CallbackState> states;
  size_t next = variables;
  for (const Config& saved : checkpoint.header.at("callbacks").as_list()) {
    CallbackState& state = states.emplace_back(CallbackState{saved.at("values")});
    for (int64_t left = saved.at("tensors").as_int(); left > 0; --left) {
      state.tensors.push_back(checkpoint.shared.at(next++));
    }
  }
  return states;
}

std::optional<CheckpointData> open_checkpoint(const CheckpointOptions& options,
                                              collective::Group& group) {
  std::optional<CheckpointData> found;
  if (group.leads() && options.resume) {
    const collective::Group::BusyScope reading(group);
    found = read_newest_checkpoint(options.folder);
  }
  if (group.size() == 1) return found;

  std::string text;
  if (found) {
    text =
        storage::to_json(Config::List{found->header, describe_tensors(found->shared), found->file},
                         {.python_numbers = true});
  }
  group.broadcast(text);
  if (text.empty()) return found;
  if (!group.leads()) {
    const Config::List parts = storage::parse_own_json(text, "the checkpoint").as_list();
    found = {.header = parts[0], .shared = make_tensors(parts[1]), .file = parts[2].as_string()};
  }
  for (Tensor& tensor : found->shared) group.broadcast(tensor.data(), tensor.byte_size());
  return found;
}

CheckpointData capture(const RunParts& run, const Config& identity) {
  CheckpointData data;
  strategy::Copies* copies = run.strategy.copies();
  if (copies != nullptr) data.copies = copies->gather();
  if (!run.group.leads()) return data;

  for (const graph::VariablePtr& variable : run.model_state.variables()) {
    data.shared.push_back(variable->value());
  }
  Config::List callbacks;
  for (const CallbackPtr& callback : run.callbacks) {
    CallbackState state = callback->save_state();
    if (state.values.is_null()) continue;
    callbacks.emplace_back(
        Config::Map{{"values", state.values}, {"tensors", state.tensors.size()}});
    std::ranges::move(state.tensors, std::back_inserter(data.shared));
  }
  data.header = Config::Map{{"identity", identity},
                            {"optimizer", identify_optimizer(run.model)},
                            {"numbers", run.model_state.numbers()},
                            {"loop", to_config(run.loop)},
                            {"strategy", run.strategy.state()},
                            {"copies", data.copies.size()},
                            {"callbacks", std::move(callbacks)}};
  return data;
}

void restore(const RunParts& run, const CheckpointData& checkpoint, Training& training) {
  const Config& header = checkpoint.header;
  run.loop = read_loop_state(header.at("loop"));
  // The strategy adaptive must be in the phase in which it took the last step.
  run.strategy.reach(run.loop.steps - 1);
  run.strategy.restore(header.at("strategy"));
  run.model_state.set_numbers(header.at("numbers"));
  const std::vector<graph::VariablePtr>& variables = run.model_state.variables();
  if (checkpoint.shared.size() < variables.size()) {
    reject("cannot resume from {}: it has {} arrays, and the model and its optimizer have {}",
           checkpoint.file, checkpoint.shared.size(), variables.size());
  }
  for (size_t i = 0; i < variables.size(); ++i) variables[i]->assign(checkpoint.shared[i]);

  // Pair averaging has a copy for each process. On another number of processes, all start from the
  // mean.
  strategy::Copies* copies = run.strategy.copies();
  if (copies != nullptr && copies->count() == header.at("copies").as_int()) {
    copies->scatter(checkpoint.copies);
  }
  restore_callbacks(run, checkpoint, training);
}

}  // namespace tahr::train
