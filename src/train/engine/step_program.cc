#include "train/engine/step_program.h"

#include "core/fail.h"
#include "nn/step/replication.h"
#include "nn/tape/tape.h"
#include "storage/checksums/checksum.h"

namespace tahr::train {
namespace {

// Notes whether a step asks about its batch as a whole.
struct BatchWatcher final : nn::Replication {
  graph::Value batch_mean(graph::Value mean) const override {
    was_asked = true;
    return mean;
  }

  graph::Value batch_rows(graph::Graph& graph) const override {
    return batch_mean(graph.row_count());
  }

  mutable bool was_asked = false;
};

}  // namespace

StepProgram::StepProgram(Model model, nn::Mode mode, nn::BatchLayout layout)
    : model_(std::move(model)),
      mode_(mode),
      layout_(std::move(layout)),
      step_(model_, mode, layout_) {}

StepProgram::StepProgram(std::shared_ptr<const nn::Tape> tape, nn::Mode mode, int64_t batch_size)
    : model_(tape->holder()),
      mode_(mode),
      tape_(std::move(tape)),
      layout_{.rows = batch_size, .tape = tape_.get()},
      step_(model_, nn::Mode::Evaluate, layout_) {}

size_t StepProgram::exposed_count() const {
  if (tape_) return tape_->exposed_count();
  return mode_ == nn::Mode::Predict ? step_.graph().outputs().size() : 0;
}

nn::Logs StepProgram::read_in_order(const nn::Tally& tally) const {
  nn::Logs logs = step_.logs(tally);
  for (auto& [name, value] : logs) value = static_cast<float>(value);
  return logs;
}

Logs StepProgram::read(const nn::Tally& tally) const {
  Logs logs;
  for (const auto& [name, value] : read_in_order(tally)) logs[name] = value;
  return logs;
}

std::vector<std::string> StepProgram::log_names() const {
  size_t sums = 0;
  for (const graph::Value& output : step_.graph().outputs()) sums += output.type().size();
  std::vector<std::string> names;
  for (const auto& [name, value] : step_.logs({.rows = 1, .sums = std::vector<double>(sums)})) {
    names.push_back(name);
  }
  return names;
}

bool StepProgram::depends_on_batch_size() const {
  const BatchWatcher watcher;
  const nn::StepGraph watched(model_, nn::Mode::Evaluate, layout_, &watcher);
  return watcher.was_asked;
}

uint32_t StepProgram::checksum() const {
  uint32_t sum = 0;
  for (const graph::Node& node : step_.graph().nodes()) {
    std::vector<int64_t> facts = {static_cast<int64_t>(node.op)};
    for (const graph::Value input : node.inputs) facts.push_back(input.node().id);
    for (const graph::Type& type : node.types) {
      facts.insert(facts.end(), type.shape.begin(), type.shape.end());
    }
    sum = storage::checksum(facts.data(), facts.size() * sizeof(int64_t), sum);
    if (const auto* constant = std::get_if<graph::ConstantData>(&node.attributes)) {
      sum = storage::checksum(constant->tensor.data(), constant->tensor.byte_size(), sum);
    }
  }
  return sum;
}

}  // namespace tahr::train
