// One run of training a model that lives in Keras. Python brings the data and the callbacks.

#include <nanobind/stl/tuple.h>

#include "binding.h"
#include "holder.h"
#include "recipe/live_run_files.h"
#include "recipe/settings/settings.h"
#include "storage/files/file.h"
#include "storage/text/json.h"
#include "train/checkpoints/identity.h"
#include "train/engine/stepper.h"
#include "train/engine/stop_request.h"

namespace tahr::python {
namespace {

using recipe::LiveRunFiles;
using NamedNumbers = std::vector<std::pair<std::string, double>>;

Logs logs_of(const NamedNumbers& numbers) {
  Logs logs;
  for (const auto& [name, value] : numbers) logs[name] = value;
  return logs;
}

nb::tuple to_python(const CallbackState& state) {
  nb::list arrays;
  for (const Tensor& bytes : state.tensors)
    arrays.append(nb::bytes(bytes.data(), bytes.byte_size()));
  return nb::make_tuple(state.values.as_string(), arrays);
}

// Stands for all of Keras's callbacks. python/tahr/_training/loop.py has its other half.
class PythonCallback final : public Callback {
 public:
  nb::handle target;     // The Python object, which owns the run.
  bool watches = false;  // Whether Python is called at every step.

  void on_train_begin(Training& /*training*/) override { call("on_train_begin"); }
  void on_epoch_begin(Training& /*training*/) override { call("on_epoch_begin"); }
  void on_train_end(Training& /*training*/) override { call("on_train_end"); }
  bool needs_batch_logs() const override { return watches; }

  void on_train_batch_begin(Training& /*training*/) override {
    if (watches) call("on_step_begin");
  }

  void on_train_batch_end(Training& /*training*/, const Logs& /*logs*/) override {
    if (!watches && since_call_.seconds() < kSecondsBetweenCallsOfPython) return;
    since_call_ = {};
    call("on_step_end");
  }

  void on_epoch_end(Training& /*training*/, Epoch& epoch) override {
    const nb::gil_scoped_acquire held;
    epoch.logs = logs_of(nb::cast<NamedNumbers>(target.attr("on_epoch_end")()));
  }

  CallbackState save_state() const override {
    const nb::gil_scoped_acquire held;
    const auto [text, arrays] =
        nb::cast<std::pair<std::string, std::vector<GivenArray>>>(target.attr("save_state")());
    CallbackState state{text};
    for (const GivenArray& array : arrays) state.tensors.push_back(view_of(array));
    return state;
  }

  void load_state(Training& /*training*/, const CallbackState& /*state*/) override {
    call("on_restored");
  }

 private:
  void call(const char* method) const {
    const nb::gil_scoped_acquire held;
    target.attr(method)();
  }

  train::Stopwatch since_call_;
};

// `settings` has a recipe's keys, and `time_limit` and `timeout`.
FitOptions options_of(Config settings, uint64_t seed, int threads, const CallbackPtr& callback,
                      LiveRunFiles* files) {
  recipe::check_settings(Config::Map{{"distribute", settings.at("distribute")}});
  FitOptions options = recipe::fit_options(settings);
  options.seed = seed;
  options.threads = threads;
  options.verbose = false;
  options.callbacks = {callback};
  if (const Config* limit = recipe::given(settings, "time_limit")) {
    options.time_limit = limit->as_number();
  }
  options.timeout = settings.at("timeout").as_number();
  settings["seed"] = seed;
  if (files != nullptr) files->attach(options, settings);
  train::accept_options(options);
  return options;
}

struct Run {
  Run(const Holder& holder, std::shared_ptr<backend::Backend> backend, const std::string& settings,
      uint64_t seed, int threads, bool is_sharded, bool allows_nan, LiveRunFiles* files)
      : stepper(holder.model, options_of(parse(settings), seed, threads, callback, files),
                std::move(backend), {is_sharded, allows_nan}) {}

  Config identity(const std::string& own) const {
    const Config added = parse(own);
    if (added.is_null()) return {};
    Config all = train::identify(stepper.options());
    for (const auto& [key, value] : added.as_map()) all[key] = value;
    return all;
  }

  std::shared_ptr<PythonCallback> callback = std::make_shared<PythonCallback>();
  train::Stepper stepper;
  Epoch epoch;
};

// Wraps a method of the stepper as a method of the run.
template <typename Result, typename... Arguments>
auto of_stepper(Result (train::Stepper::*method)(Arguments...)) {
  return [method](Run& run, Arguments... arguments) { return (run.stepper.*method)(arguments...); };
}

template <typename Result>
auto of_stepper(Result (train::Stepper::*method)() const) {
  return [method](const Run& run) { return (run.stepper.*method)(); };
}

void bind_files(nb::module_& module) {
  nb::class_<History>(module, "Outcome").def_ro("interrupted", &History::interrupted);
  nb::class_<LiveRunFiles>(module, "RunFiles")
      .def(
          "__init__",
          [](LiveRunFiles* files, const std::string& name, const std::string& folder,
             const std::string& device, bool resume, std::optional<int64_t> checkpoint_every,
             bool profile, bool is_backed_up) {
            const RunOptions options{.run_dir = folder,
                                     .verbose = false,
                                     .resume = resume,
                                     .checkpoint_every = checkpoint_every,
                                     .device = device,
                                     .profile = profile};
            new (files) LiveRunFiles(name, options, is_backed_up);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("begin_without_training", &LiveRunFiles::begin_without_training)
      .def("has_model_of", &LiveRunFiles::has_model_of)
      .def(
          "finish",
          [](LiveRunFiles& files, const History& history, const std::string& model) {
            files.finish(history, parse(model));
          },
          WithoutGil())
      .def("fail", [](LiveRunFiles& files, const std::string& model) { files.fail(parse(model)); })
      .def("close", &LiveRunFiles::close);
  module.def("copy_file", [](const std::string& from, const std::string& to) {
    storage::write_file(to, storage::map_file(from).bytes());
  });
  module.def("request_stop", &request_stop);
  module.def("clear_stop_request", &train::clear_stop_request);
}

}  // namespace

void bind_training(nb::module_& module) {
  using train::Stepper;
  bind_files(module);
  nb::class_<train::StepFeed>(module, "StepFeed")
      .def("__init__", [](train::StepFeed* feed, const Run& run, const train::BoundDataset& rows,
                          int64_t batch_size, bool shuffle, bool is_one_step,
                          std::vector<int64_t> shard_rows) {
        new (feed) train::StepFeed(rows, {batch_size, shuffle, is_one_step, std::move(shard_rows)},
                                   run.stepper.options());
      });
  nb::class_<Run>(module, "Stepper")
      .def(nb::init<const Holder&, std::shared_ptr<backend::Backend>, const std::string&, uint64_t,
                    int, bool, bool, LiveRunFiles*>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def_prop_ro("batch_size", [](const Run& run) { return run.stepper.options().batch_size; })
      .def_prop_ro("accumulate",
                   [](const Run& run) { return run.stepper.options().distribute.accumulate; })
      .def_prop_ro("replicas", of_stepper(&Stepper::replicas))
      .def_prop_ro("needs_identity", of_stepper(&Stepper::needs_identity))
      .def_prop_ro("epoch", of_stepper(&Stepper::epoch))
      .def_prop_ro("batch", of_stepper(&Stepper::batch))
      .def_prop_ro("steps", of_stepper(&Stepper::steps))
      .def_prop_ro("has_epoch_left", of_stepper(&Stepper::has_epoch_left))
      .def_prop_ro("is_stopped", of_stepper(&Stepper::is_stopped))
      .def_prop_ro("is_interrupted", of_stepper(&Stepper::is_interrupted))
      .def_prop_ro("is_paused", of_stepper(&Stepper::is_paused))
      .def_prop_ro("tally", [](Run& run) -> nn::Tally& { return run.stepper.tally(); })
      .def("watch_steps", [](Run& run, bool watches) { run.callback->watches = watches; })
      .def("set_epoch_length", of_stepper(&Stepper::set_epoch_length), nb::arg().none())
      .def(
          "identify",
          [](Run& run, const std::string& own) { run.stepper.identify(run.identity(own)); },
          WithoutGil())
      .def("compile", of_stepper(&Stepper::compile), WithoutGil())
      .def("saved_state",
           [](const Run& run) -> nb::object {
             const std::vector<CallbackState> states = run.stepper.saved_callbacks();
             return states.empty() ? nb::none() : nb::object(to_python(states[0]));
           })
      .def("begin",
           [](Run& run, nb::handle target, train::StepProgramPtr first) {
             run.callback->target = target;
             const nb::gil_scoped_release released;
             run.stepper.begin(std::move(first), {});
           })
      .def(
          "replace_model",
          [](Run& run, const Holder& holder, train::StepProgramPtr first, const std::string& own) {
            run.stepper.replace_model(holder.model, std::move(first), run.identity(own));
          },
          WithoutGil())
      .def("begin_epoch", of_stepper(&Stepper::begin_epoch), WithoutGil())
      .def("restart_epoch", of_stepper(&Stepper::restart_epoch))
      .def("skip_to_epoch", of_stepper(&Stepper::skip_to_epoch), WithoutGil())
      .def(
          "train",
          [](Run& run, train::StepFeed& feed, int64_t end) { run.stepper.train(feed, end); },
          WithoutGil())
      .def(
          "sum_up_epoch", [](Run& run) { run.epoch = run.stepper.sum_up_epoch(); }, WithoutGil())
      .def(
          "end_epoch",
          [](Run& run, const NamedNumbers& logs) {
            run.epoch.logs = logs_of(logs);
            run.stepper.end_epoch(run.epoch);
          },
          WithoutGil())
      .def("finish", of_stepper(&Stepper::finish), WithoutGil())
      .def(
          "agree", [](Run& run) { run.stepper.agree(); }, WithoutGil())
      .def("average_weights", of_stepper(&Stepper::average_weights), WithoutGil())
      .def("stop", of_stepper(&Stepper::stop))
      .def("pause", of_stepper(&Stepper::pause))
      .def("strategy_logs", of_stepper(&Stepper::strategy_logs))
      .def("take_exposed", [](Run& run) {
        std::vector<std::pair<int64_t, std::vector<NumpyArray>>> batches;
        for (const Stepper::Exposed& batch : run.stepper.take_exposed()) {
          batches.emplace_back(batch.rows, copy_to_numpy(batch.values));
        }
        return batches;
      });
}

}  // namespace tahr::python
