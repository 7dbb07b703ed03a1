// The bindings for training a live Keras model: its weights, and its tapes.

#include "binding.h"
#include "formats/keras/keras_network.h"
#include "formats/upgrade/parts.h"
#include "holder.h"
#include "nn/model/compile.h"
#include "train/engine/probe.h"

namespace tahr::python {
namespace {

using nn::Tape;
using NamedIds = std::vector<std::pair<std::string, Tape::Id>>;

// Reads a layer of `keras_version`, and then any that must follow it to keep its meaning.
std::vector<nn::LayerPtr> read_layers(const std::string& json, const std::string& keras_version) {
  nn::Problems problems;
  formats::Upgrade upgrade{formats::KerasVersion::parse(keras_version), problems};
  const bool is_old = upgrade.version.is_keras2();
  std::vector<nn::LayerPtr> layers;
  for (const Config& layer :
       formats::upgrade_layer(is_old ? formats::plain_config(parse(json)) : parse(json), upgrade)) {
    layers.push_back(
        formats::read_keras_layer(layer, is_old ? -1 : upgrade.version.minor, problems));
  }
  problems.raise();
  return layers;
}

// The optimizer, loss or metrics of `keras_version`, as today's Keras would hold them.
Config upgraded(const char* part, Config setting, const std::string& keras_version) {
  nn::Problems problems;
  formats::Upgrade upgrade{formats::KerasVersion::parse(keras_version), problems};
  Config result =
      formats::upgrade_compile_config(Config::Map{{part, std::move(setting)}}, upgrade).at(part);
  problems.raise();
  return result;
}

Tape::Comparison comparison(const Tape::Ids& ids) {
  return {ids.at(0), ids.at(1), ids.at(2), ids.at(3)};
}

void bind_weights(nb::module_& module) {
  nb::class_<Holder>(module, "Holder")
      .def(nb::init<>())
      .def("add",
           [](Holder& holder, const std::string& name, graph::VariablePtr variable, bool trainable,
              bool decays, const std::string& constraint) {
             return nn::hold_weight(holder.model, {.name = name,
                                                   .constraint = parse(constraint),
                                                   .trainable = trainable,
                                                   .variable = std::move(variable),
                                                   .path = name,
                                                   .decays = decays});
           })
      .def("take_look_ups_apart",
           [](const Holder& holder) { holder.optimizer().take_look_ups_apart(); })
      .def("set_optimizer",
           [](Holder& holder, const std::string& optimizer, const std::string& keras_version) {
             nn::set_optimizer(holder.model,
                               upgraded("optimizer", parse(optimizer), keras_version));
           })
      .def("slots",
           [](const Holder& holder) { return holder.optimizer().slots(holder.trainable()); })
      .def("slot_places",
           [](const Holder& holder) {
             std::vector<std::pair<int64_t, size_t>> places;
             for (const auto& place : holder.optimizer().slot_places(holder.trainable())) {
               places.emplace_back(place.weight, place.slot);
             }
             return places;
           })
      .def_prop_ro("is_scheduled",
                   [](const Holder& holder) { return holder.optimizer().is_scheduled(); })
      .def_prop_rw(
          "iterations", [](const Holder& holder) { return holder.optimizer().iterations(); },
          [](Holder& holder, int64_t count) { holder.optimizer().set_iterations(count); })
      .def("scalar_names",
           [](const Holder& holder) {
             std::vector<std::string> names;
             for (const nn::Scalar& scalar : holder.optimizer().scalars()) {
               names.push_back(scalar.name());
             }
             return names;
           })
      .def("scalar",
           [](const Holder& holder, const std::string& name) { return holder.model.scalar(name); })
      .def("set_scalar", [](Holder& holder, const std::string& name, double value) {
        holder.model.set_scalar(name, value);
      });
}

void bind_tape(nb::module_& module) {
  module.def("last_rows", [](const Dataset& rows, int64_t count) {
    return rows.slice(rows.size() - count, rows.size());
  });
  nb::class_<Tape>(module, "Tape")
      .def("__init__", [](Tape* tape, const Holder& holder) { new (tape) Tape(holder.model); })
      .def("input",
           [](Tape& tape, const Shape& shape, bool is_integer) {
             return tape.input({is_integer ? DType::Int32 : DType::Float32, shape});
           })
      .def("constant",
           [](Tape& tape, const GivenArray& value) { return tape.constant(view_of(value)); })
      .def("read", &Tape::read)
      .def("assign", &Tape::assign)
      .def("read_optimizer", &Tape::read_optimizer)
      .def("follows_from_row", &train::follows_from_row)
      .def("apply",
           [](Tape& tape, const std::string& function, const std::string& settings,
              const NamedIds& operands) { return tape.apply(function, parse(settings), operands); })
      .def(
          "call",
          [](Tape& tape, const std::string& layer, const std::string& keras_version,
             const std::vector<int64_t>& weights, const Tape::Ids& inputs, const Tape::Ids& masks,
             const NamedIds& tensors, const std::string& flags, bool training,
             const Tape::Ids& weight_values) {
            const std::vector<nn::LayerPtr> layers = read_layers(layer, keras_version);
            Tape::Ids made = tape.call({layers[0], weights, inputs, masks, tensors, parse(flags),
                                        training, weight_values});
            const Tape::Ids assigned(made.end() - std::ssize(weight_values), made.end());
            for (size_t i = 1; i < layers.size(); ++i) {
              made = tape.call({layers[i], {}, {made.at(0)}, {made.at(1)}});
              made.insert(made.end(), assigned.begin(), assigned.end());
            }
            return made;
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg("weight_values") = Tape::Ids())
      .def("set_layer", &Tape::set_layer)
      .def("places", &Tape::places)
      .def("position", &Tape::position)
      .def("cancel", &Tape::cancel)
      .def("average", &Tape::average)
      .def("placeholder",
           [](Tape& tape, const Shape& shape, bool is_integer) {
             return tape.placeholder({is_integer ? DType::Int32 : DType::Float32, shape});
           })
      .def("gradients",
           [](Tape& tape, const Tape::Ids& targets, const std::vector<int64_t>& weights,
              const Tape::Ids& values, const std::vector<Tape::Span>& spans) {
             return tape.gradients({targets, weights, values, spans});
           })
      .def("custom_gradient", &Tape::custom_gradient)
      .def("loop",
           [](Tape& tape, const std::vector<Tape::Ids>& ids, int64_t turns, bool reverse) {
             return tape.loop({ids.at(0), ids.at(1), ids.at(2), ids.at(3), ids.at(4), ids.at(5),
                               turns, reverse});
           })
      .def("loss",
           [](Tape& tape, const std::string& loss, const std::string& keras_version,
              const Tape::Ids& of) {
             return tape.loss(upgraded("loss", parse(loss), keras_version), comparison(of));
           })
      .def("log_metric",
           [](Tape& tape, const std::string& metric, const Tape::Ids& of, bool has_class_numbers) {
             tape.log_metric(parse(metric), comparison(of), has_class_numbers);
           })
      .def("log_ratio", &Tape::log_ratio)
      .def("expose", &Tape::expose)
      .def("set_loss", &Tape::set_loss)
      .def("is_integer",
           [](const Tape& tape, Tape::Id id) { return tape.type(id).dtype == DType::Int32; })
      .def("shape", [](const Tape& tape, Tape::Id id) { return tape.type(id).shape; });

  nb::class_<train::Probe>(module, "Probe")
      .def(nb::init<const Tape&, const Tape::Ids&, int64_t>())
      .def("run", [](train::Probe& probe, const Dataset& rows, int64_t begin, int64_t end) {
        return copy_to_numpy(probe.run(rows, begin, end));
      });
}

}  // namespace

void bind_live_models(nb::module_& module) {
  bind_variables(module);
  bind_weights(module);
  bind_tape(module);
}

}  // namespace tahr::python
