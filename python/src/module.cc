#include <nanobind/stl/tuple.h>
#include <tahr/collective/processes.h>
#include <tahr/core/error.h>

#include <memory>
#include <optional>
#include <tuple>

#include "binding.h"
#include "collective/world.h"
#include "core/advice.h"
#include "core/fail.h"
#include "data/loading/fingerprint.h"
#include "data/loading/load.h"
#include "data/preprocessing/class_weights.h"
#include "data/sources/sources.h"
#include "data/tables/header.h"
#include "data/tables/load_table.h"
#include "data/text/load_text.h"
#include "formats/keras/keras_model.h"
#include "formats/keras/keras_preprocessing.h"
#include "nn/errors.h"
#include "nn/options/option_reader.h"
#include "nn/preprocessing.h"
#include "recipe/settings/data_options.h"
#include "recipe/settings/settings.h"
#include "storage/text/json.h"
#include "train/checkpoints/identity.h"
#include "train/learnable.h"
#include "train/placement.h"
#include "train/reporting/progress.h"

namespace tahr::python {
namespace {

DType dtype_in(const GivenArray& array) {
  if (array.dtype() == nb::dtype<float>()) return DType::Float32;
  if (array.dtype() == nb::dtype<double>()) return DType::Float64;
  if (array.dtype() == nb::dtype<uint8_t>()) return DType::UInt8;
  if (array.dtype() == nb::dtype<int32_t>()) return DType::Int32;
  if (array.dtype() == nb::dtype<int64_t>()) return DType::Int64;
  reject("an array must hold float32, float64, uint8, int32 or int64");
}

Dataset dataset_of(const std::string& name, const std::vector<std::string>& names,
                   const std::vector<GivenArray>& arrays, size_t inputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(arrays.size());
  for (const GivenArray& array : arrays) tensors.push_back(view_of(array));
  return Dataset(data::array_source({name, names}, std::move(tensors), inputs));
}

// Each field's type and the shape of its rows.
std::vector<std::pair<std::string, Shape>> fields_of(const Dataset& rows) {
  std::vector<std::pair<std::string, Shape>> fields;
  for (const data::Field& field : rows.source().schema().fields) {
    fields.emplace_back(to_string(field.dtype), field.shape);
  }
  return fields;
}

// The first `count` rows of each input, and then of each target.
std::vector<NumpyArray> first_rows(const Dataset& rows, int64_t count) {
  const Dataset first = rows.slice(0, count);
  std::vector<NumpyArray> arrays;
  for (size_t i = 0; i < rows.input_shapes().size(); ++i)
    arrays.push_back(copy_to_numpy(first.x(i)));
  for (size_t i = 0; i < rows.target_shapes().size(); ++i)
    arrays.push_back(copy_to_numpy(first.y(i)));
  return arrays;
}

// A live model scales its input in layers of its own.
DataOptions options_of_live_model(const std::string& preprocessing, const Shape& input = {}) {
  DataOptions options = recipe::saved_data_options(nn::without_arithmetic(parse(preprocessing)));
  if (input.size() >= 2) options.images.shape = input;
  options.on_columns = train::print_message;
  return options;
}

// The live model scales its own input, so the target would be in other units than its output.
void refuse_scaled_autoencoder(const std::string& preprocessing) {
  const Config saved = parse(preprocessing);
  if (recipe::section(saved, "label") == data::kSelf && !nn::arithmetic_of(saved).is_null()) {
    reject("the autoencoder's target is its scaled input; pass that as y, or use tahr.load_model");
  }
}

// The rows to train on, those of them to validate on if there are any, and how they were read.
std::tuple<Dataset, std::optional<Dataset>, std::string> load_rows(const std::string& source,
                                                                   double validation_split,
                                                                   const std::string& preprocessing,
                                                                   const data::ModelFacts& model) {
  refuse_scaled_autoencoder(preprocessing);
  DataOptions options = options_of_live_model(preprocessing, model.input);
  options.validation_split = validation_split;
  const DatasetParts parts =
      data::load(source, options, {}, {data::Use::Train, model, DataOptions()});
  const Dataset& train = parts.for_training();
  const std::string learned = storage::to_json(parts.preprocessing());
  if (validation_split != 0) {
    const auto [kept, held_out] = train.split(validation_split);
    return {kept, held_out, learned};
  }
  return {train, parts.val ? std::optional(parts.val) : std::nullopt, learned};
}

// `use` is "validate", "evaluate" or "predict".
Dataset load_rows_to_score(const std::string& source, const std::string& use,
                           const std::string& preprocessing, const data::ModelFacts& model) {
  if (use != "predict") refuse_scaled_autoencoder(preprocessing);
  const DataOptions options = options_of_live_model(preprocessing, model.input);
  const data::Purpose purpose{use == "predict" ? data::Use::Predict : data::Use::Evaluate, model,
                              DataOptions()};
  const Dataset rows =
      use == "validate"
          ? data::load(source, options, data::kForValidation, purpose).for_validation()
          : data::load(source, options, data::kForEvaluation, purpose).for_evaluation();
  // Keras's metrics have no way to count them.
  if (const int64_t count = data::count_unknown_classes(rows); count > 0) {
    reject("{}: the model lacks the class of {} of its rows; leave them out", rows.name(), count);
  }
  return rows;
}

// For a DataFrame whose labels are given apart, so that all of its columns are for the input.
std::string learn_columns(const std::string& table, double validation_split,
                          const data::ModelFacts& model) {
  DataOptions options = options_of_live_model("{}");
  options.validation_split = validation_split;
  options.on_warning = [](std::string_view /*told_when_it_is_encoded*/) {};
  const data::Purpose purpose{.use = data::Use::Survey, .model = model, .has_labels = false};
  return storage::to_json(data::load(table, options, {}, purpose).preprocessing());
}

// A table's features, before the model scales them.
NumpyArray table_features(const std::string& table, const std::string& preprocessing) {
  const data::Purpose purpose{.use = data::Use::Predict, .asked = DataOptions()};
  return copy_to_numpy(
      data::load(table, options_of_live_model(preprocessing), {}, purpose).train.x());
}

void bind_preprocessing(nb::module_& module) {
  module.def("learn_columns", &learn_columns, WithoutGil());
  module.def("table_features", &table_features);
  module.attr("preprocessing_version") = formats::kExtrasVersion;
  module.def("column_key", [](const std::string& name) { return data::column_key(name); });
  module.def("without_arithmetic", [](const std::string& preprocessing) {
    return storage::to_json(nn::without_arithmetic(parse(preprocessing)));
  });
  module.def("tokens", [](const std::string& preprocessing, const std::vector<std::string>& texts) {
    DataOptions options = options_of_live_model(preprocessing);
    return copy_to_numpy(data::load_texts(texts, "the texts", {data::Use::Predict}, options).x());
  });
  module.def("carrier_names",
             [](const std::string& preprocessing, const std::vector<std::string>& outputs) {
               return formats::carrier_names({parse(preprocessing), outputs});
             });
  module.def("read_carriers", [](const std::vector<std::string>& layer_names) {
    const formats::Carried carried =
        formats::read_carriers(layer_names).value_or(formats::Carried());
    return std::pair(storage::to_json(carried.preprocessing), carried.outputs);
  });
}

void bind_data(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def(nb::new_(&dataset_of))
      .def("__len__", &Dataset::size)
      .def("name", [](const Dataset& rows) { return std::string(rows.name()); })
      .def("fields", &fields_of)
      .def("row_name", &Dataset::row_name)
      .def("first_rows", &first_rows)
      .def("input_count", [](const Dataset& rows) { return rows.source().schema().input_count; })
      .def("target_count", [](const Dataset& rows) { return rows.target_shapes().size(); })
      .def("weighted", [](const Dataset& rows,
                          const GivenArray& weights) { return rows.weighted(view_of(weights)); })
      .def("weighted_by_class",
           [](const Dataset& rows, const std::string& weights, const std::vector<Shape>& outputs) {
             return data::weigh_by_class(rows, parse(weights), outputs);
           })
      .def("fingerprint",
           [](const Dataset& rows) { return storage::to_json(data::fingerprint(rows)); });
  module.def("check_split", &train::check_split);
  module.def("check_learnable",
             [](const Dataset& rows, const std::vector<std::tuple<int64_t, bool, bool>>& outputs,
                bool classifies) {
               std::vector<train::OutputKind> kinds;
               kinds.reserve(outputs.size());
               for (const auto& [units, is_softmax, is_categorical] : outputs) {
                 kinds.push_back({units, is_softmax, is_categorical});
               }
               return train::check_learnable(rows, kinds, classifies);
             });
  nb::class_<data::ModelFacts>(module, "ModelFacts")
      .def(nb::init<Shape, std::vector<Shape>, int64_t, int64_t, bool>())
      .def_ro("input", &data::ModelFacts::input)
      .def_ro("takes_integers", &data::ModelFacts::takes_integers);
  module.def("load_rows", &load_rows, WithoutGil());
  module.def("load_rows_to_score", &load_rows_to_score, WithoutGil());
}

void bind_processes(nb::module_& module) {
  using collective::world;
  module.def("rank", &process_rank, WithoutGil());
  module.def("size", &process_count, WithoutGil());
  module.def("hosts", [] { return collective::host_resources().hosts; }, WithoutGil());
  module.def("count_threads", &train::count_threads);
  module.def("all_gather", [](const nb::bytes& own) {
    std::vector<std::string> all = {{own.c_str(), own.size()}};
    {
      const nb::gil_scoped_release released;
      all = world().all_gather(all[0]);
    }
    nb::list listed;
    for (const std::string& bytes : all) listed.append(nb::bytes(bytes.data(), bytes.size()));
    return listed;
  });
  module.def(
      "check_processes_agree",
      [](const std::string& own) { train::check_processes_agree(world(), parse(own)); },
      WithoutGil());
  module.def(
      "announce_failure",
      [](const std::string& message) { world().announce(std::make_exception_ptr(Error(message))); },
      WithoutGil());

  struct Busy {
    std::optional<collective::Group::BusyScope> scope;
  };
  nb::class_<Busy>(module, "Busy")
      .def(nb::init<>())
      .def("__enter__", [](Busy& busy) { busy.scope.emplace(world()); })
      .def("__exit__", [](Busy& busy, const nb::args&) { busy.scope.reset(); });
}

// A message may quote a file, whose bytes need not be UTF-8.
nb::object decoded(const char* message) {
  return nb::bytes(message).attr("decode")("utf-8", "replace");
}

void raise_as(const char* type, const char* message, const std::vector<std::string>& lines = {}) {
  const nb::object error = nb::module_::import_("tahr._errors").attr(type)(decoded(message));
  nb::list listed;
  for (const std::string& line : lines) listed.append(decoded(line.c_str()));
  if (!lines.empty()) error.attr("causes") = listed;
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const nn::ShapeError& error) {
    raise_as("ShapeError", error.what());
  } catch (const nn::ProblemList& error) {
    raise_as("InputError", error.what(), error.lines());
  } catch (const InputError& error) {
    raise_as("InputError", error.what());
  } catch (const Error& error) {
    raise_as("Error", error.what());
  }
}

}  // namespace

Tensor view_of(const GivenArray& array) {
  const auto owner = std::make_shared<GivenArray>(array);
  // Nothing writes to the tensors of a data set.
  void* elements = const_cast<void*>(array.data());
  return {dtype_in(array), Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()),
          std::shared_ptr<void>(owner, elements)};
}

NumpyArray copy_to_numpy(const Tensor& tensor) {
  const bool is_integer = tensor.dtype() == DType::Int32;
  auto* copy = new Tensor((is_integer ? tensor : tensor.cast(DType::Float32)).clone());
  const nb::capsule owner(copy, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return {copy->data(), shape.size(), shape.data(),
          owner,        nullptr,      is_integer ? nb::dtype<int32_t>() : nb::dtype<float>()};
}

std::vector<NumpyArray> copy_to_numpy(const std::vector<Tensor>& tensors) {
  std::vector<NumpyArray> arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.push_back(copy_to_numpy(tensor));
  return arrays;
}

Config parse(const std::string& json) {
  return nn::without_origins(storage::parse_json(json, "the settings"));
}

}  // namespace tahr::python

NB_MODULE(_native, module) {
  namespace python = tahr::python;
  // Models are often alive when the interpreter ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::translate);
  tahr::advise_in_python();
  module.attr("version") = TAHR_VERSION;
  python::bind_data(module);
  python::bind_preprocessing(module);
  python::bind_processes(module);
  python::bind_live_models(module);
  python::bind_scoring(module);
  python::bind_training(module);
  python::bind_saved_models(module);
}
