#pragma once

#include <tahr/nn/model.h>

#include <string>
#include <vector>

// The parts of Model::compile one by one, so that a flag or a recipe can replace some of what a
// file holds. Each Config is as a recipe writes it: "adam", or {Adam: {learning_rate: 0.01}}.

namespace tahr::nn {

/// Drops the old optimizer's state.
void set_optimizer(Model& model, const Config& optimizer);
void set_loss(Model& model, const Config& loss);
void set_loss_weights(Model& model, const Config& loss_weights);

/// One metric, a list, or a map by output name. Replaces a file's weighted metrics too.
void set_metrics(Model& model, const Config& metrics);
void set_weighted_metrics(Model& model, const Config& metrics);

/// Replaces the rate or its schedule with a number or a schedule. Keeps the optimizer's state.
void set_learning_rate(Model& model, const Config& rate);

/// The model's settings as a recipe would write them; the optimizer's are complete, with the
/// present learning rate. The optimizer and the loss are null if there is none.
CompileOptions compile_options(const Model& model);

/// One line for each optimizer, loss, metric or option of theirs that a file brought and that is
/// not supported. A StepGraph that needs one of them throws.
std::vector<std::string> compile_problems(const Model& model);

/// A float32 rate as it was typed: 0.001, and not 0.0010000000474974513. Other numbers are left
/// alone.
double shortest_form(double rate);

/// The steps that the optimizer has taken; 0 if there is none.
int64_t iterations(const Model& model);

}  // namespace tahr::nn
