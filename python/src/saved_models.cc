// The binding of a model that Tahr has read from a file. Settings have a recipe's keys.

#include <tahr/formats/keras.h>
#include <tahr/recipe/export.h>
#include <tahr/train/fit.h>

#include "binding.h"
#include "nn/model/model_impl.h"
#include "nn/tape/tape_model.h"
#include "recipe/input_files.h"
#include "recipe/load_data.h"
#include "recipe/settings/callbacks.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/settings.h"
#include "recipe/tables/labels.h"
#include "storage/text/json.h"
#include "train/model_output.h"
#include "train/reporting/progress.h"

namespace tahr::python {
namespace {

// Tells Python of each epoch, and lets it handle its signals.
class Reporter : public Callback {
 public:
  explicit Reporter(nb::handle on_epoch) : on_epoch_(on_epoch) {}

  void on_train_batch_begin(Training& /*training*/) override {
    if (since_check_.seconds() < kSecondsBetweenCallsOfPython) return;
    since_check_ = {};
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }

  void on_epoch_end(Training& /*training*/, Epoch& epoch) override {
    const nb::gil_scoped_acquire held;
    on_epoch_(epoch.index, epoch.seconds, std::vector(epoch.logs.begin(), epoch.logs.end()));
  }

 private:
  nb::handle on_epoch_;
  train::Stopwatch since_check_;
};

void fit_saved(Model& model, const Dataset& rows, const std::optional<Dataset>& validation,
               const std::string& json, const std::string& device, int threads,
               nb::handle on_epoch) {
  const nb::gil_scoped_release released;
  const Config settings = parse(json);
  FitOptions options = recipe::fit_options(settings);
  options.validation_data = validation.value_or(Dataset());
  options.callbacks =
      recipe::make_callbacks(settings, {.inputs = recipe::InputFiles(Recipe(settings))});
  options.callbacks.push_back(std::make_shared<Reporter>(on_epoch));
  options.device = device;
  options.threads = threads;
  options.verbose = false;
  options.on_warning = [](std::string_view message) {
    const nb::gil_scoped_acquire held;
    nb::module_::import_("tahr._data.learnable").attr("warn")(std::string(message));
  };
  fit(model, rows, options);
}

InferenceOptions inference(const std::string& json, const std::string& device, int threads) {
  return recipe::inference_options(parse(json),
                                   {.threads = threads, .verbose = false, .device = device});
}

// Loads data as the command line would: the rows, and in training those to validate on, if any.
std::pair<Dataset, std::optional<Dataset>> load_for(Model& model, const std::string& json,
                                                    const std::string& use) {
  const nn::Mode scoring = use == "evaluate" ? nn::Mode::Evaluate : nn::Mode::Predict;
  const recipe::Data data =
      recipe::load_data(parse(json), model, use == "train" ? nn::Mode::Train : scoring);
  if (use != "train") return {data.parts.for_evaluation(), std::nullopt};
  const Dataset& validation = data.validation ? data.validation : data.parts.val;
  return {data.parts.for_training(), validation ? std::optional(validation) : std::nullopt};
}

}  // namespace

void bind_saved_models(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def("summary", &Model::summary)
      .def("count_params", &Model::count_params)
      .def("input_names",
           [](const Model& model) {
             const nn::Network& network = *model.impl().network;
             std::vector<std::string> names = network.wiring().input_keys;
             for (size_t i = names.size(); i < network.wiring().inputs.size(); ++i) {
               names.push_back(network.member(network.wiring().inputs[i]).name);
             }
             return names;
           })
      .def("output_names", [](const Model& model) { return model.impl().network->output_names(); })
      .def("get_weights", [](const Model& model) { return copy_to_numpy(model.get_weights()); })
      .def("set_weights",
           [](Model& model, const std::vector<GivenArray>& arrays) {
             std::vector<Tensor> weights;
             weights.reserve(arrays.size());
             for (const GivenArray& array : arrays) weights.push_back(view_of(array));
             model.set_weights(weights);
           })
      .def("compile",
           [](Model& model, const std::string& json) {
             const Config settings = parse(json);
             model.compile({.optimizer = settings.at("optimizer"),
                            .loss = settings.at("loss"),
                            .loss_weights = settings.at("loss_weights"),
                            .metrics = settings.at("metrics").as_list()});
           })
      .def("facts", &recipe::facts_of)
      .def("load", &load_for, WithoutGil())
      .def("preprocessing",
           [](const Model& model) { return storage::to_json(model.preprocessing()); })
      .def("set_preprocessing",
           [](Model& model, const std::string& json) { model.set_preprocessing(parse(json)); })
      .def("tokens",
           [](const Model& model, const std::vector<std::string>& texts) {
             return copy_to_numpy(recipe::load_texts({}, model, texts).x());
           })
      .def("fit", &fit_saved, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg())
      .def(
          "evaluate",
          [](const Model& model, const Dataset& rows, const std::string& settings,
             const std::string& device, int threads) {
            Logs logs = evaluate(model, rows, inference(settings, device, threads));
            recipe::add_misses(rows, logs);
            return std::vector(logs.begin(), logs.end());
          },
          WithoutGil())
      .def("predict",
           [](const Model& model, const Dataset& rows, const std::string& settings,
              const std::string& device, int threads) {
             std::optional<nb::gil_scoped_release> released(std::in_place);
             const std::vector<Tensor> outputs =
                 predict(model, rows, inference(settings, device, threads));
             released.reset();
             return copy_to_numpy(outputs);
           })
      .def(
          "save",
          [](const Model& model, const std::string& path) {
            train::save_model_output(model, path);
          },
          WithoutGil())
      .def(
          "export",
          [](const Model& model, const std::string& to, const std::string& format) {
            return export_model(model, to, format);
          },
          WithoutGil());
  module.def("load_model", &load_model, WithoutGil());
  module.def("model_of_tape", &nn::model_of_tape);
}

}  // namespace tahr::python
