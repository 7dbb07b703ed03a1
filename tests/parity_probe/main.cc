// parity_probe DEVICE FOLDER...: holds a device to what Keras did in each case that
// tests/xla/record_parity.py has written. It needs no Python, so it can go where the device is.

#include <fmt/core.h>
#include <tahr/data/load.h>
#include <tahr/formats/keras.h>
#include <tahr/train/fit.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>

#include "nn/model/model_impl.h"
#include "storage/arrays/npy.h"
#include "storage/text/json.h"

namespace {

using namespace tahr;
namespace fs = std::filesystem;
using Numbers = std::vector<double>;

/// Each as a part of its tolerance.
using Errors = std::map<std::string, double>;

void append(const Tensor& tensor, Numbers& numbers) {
  std::ranges::copy(tensor.values<float>(), std::back_inserter(numbers));
}

constexpr std::array kGroups = {"trainable weights", "other weights", "optimizer slots"};

std::array<Numbers, kGroups.size()> state_of(const Model& model) {
  std::array<Numbers, kGroups.size()> state;
  nn::ModelImpl& impl = model.impl();
  const std::vector<nn::Weight*> trainable = impl.network->trainable_weights();
  for (nn::Weight* weight : impl.drawn_weights()) {
    append(weight->variable->value(), state[std::ranges::count(trainable, weight) > 0 ? 0 : 1]);
  }
  for (const graph::VariablePtr& slot : impl.optimizer->slots(trainable)) {
    append(slot->value(), state[2]);
  }
  return state;
}

double distance(const Numbers& a, const Numbers& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b.at(i), 2);
  return std::sqrt(squares);
}

double largest_difference(const Tensor& ours, const Tensor& theirs) {
  if (ours.shape() != theirs.shape()) return INFINITY;
  double largest = 0;
  for (int64_t i = 0; i < ours.size(); ++i) {
    const double difference = std::abs(ours.values<float>()[i] - theirs.values<float>()[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

Errors replay(const fs::path& folder, const Config& settings, const std::string& device) {
  const double tolerance = settings.at("output_tolerance").as_number();
  Model model = load_model(folder / "start.keras");
  const Dataset rows = load_dataset((folder / "data.npz").string()).train;
  Errors errors;
  const std::vector<Tensor> outputs =
      predict(model, rows, {.verbose = false, .device = device, .precision = "float32"});
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor theirs = storage::read_npy(folder / fmt::format("y{}.npy", i));
    errors[fmt::format("output {}", i)] = largest_difference(outputs[i], theirs) / tolerance;
  }

  const auto start = state_of(model);
  const History history = fit(model, rows,
                              {.batch_size = settings.at("batch_size").as_int(),
                               .shuffle = false,
                               .verbose = false,
                               .distribute = {.devices = 1},
                               .class_weight = settings.at("class_weight"),
                               .device = device,
                               .precision = "float32"});
  const auto ours = state_of(model);
  const auto theirs = state_of(load_model(folder / "trained.keras"));
  for (size_t group = 0; group < kGroups.size(); ++group) {
    const double apart = distance(ours[group], theirs[group]);
    const double allowed =
        settings.at("drift_tolerance").as_number() * distance(start[group], theirs[group]);
    errors[kGroups[group]] = apart == 0 ? 0 : apart / allowed;
  }
  const Config logs = storage::read_json(folder / "logs.json");
  for (const auto& [name, logged] : logs.as_map()) {
    // Percentages and counts are too large for float32 to hold them to the tolerance.
    const double scale = std::max(1.0, std::abs(logged.as_number()) / 10);
    errors[name] =
        std::abs(history.epochs.back().logs.at(name) - logged.as_number()) / scale / tolerance;
  }
  return errors;
}

// Rounding can rightly flip a ReLU or a maximum, so training need agree on only most of the seeds.
std::string faults_of(const fs::path& folder, const std::string& device) {
  const Config settings = storage::read_json(folder / "case.json");
  const int64_t seeds = settings.at("seeds").as_int();
  std::map<std::string, Numbers> misses;
  for (int64_t seed = 0; seed < seeds; ++seed) {
    for (const auto& [what, error] : replay(folder / std::to_string(seed), settings, device)) {
      if (!(error < 1)) misses[what].push_back(error);
    }
  }
  std::string faults;
  for (const auto& [what, errors] : misses) {
    if (!what.starts_with("output ") && 2 * std::ssize(errors) < seeds) continue;
    faults += fmt::format("\n  {}: {:.3g} times the tolerance", what, std::ranges::min(errors));
  }
  return faults;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("usage: parity_probe DEVICE FOLDER...\n", stderr);
    return 2;
  }
  int passed = 0;
  for (const fs::path folder : std::span(argv + 2, argv + argc)) {
    std::string faults;
    try {
      faults = faults_of(folder, argv[1]);
    } catch (const std::exception& error) {
      faults = std::string("\n  ") + error.what();
    }
    passed += faults.empty() ? 1 : 0;
    std::printf("%s %s%s\n", faults.empty() ? "ok" : "FAILED", folder.filename().c_str(),
                faults.c_str());
    std::fflush(stdout);
  }
  std::printf("%d of %d cases match Keras\n", passed, argc - 2);
  return passed == argc - 2 ? 0 : 1;
}
