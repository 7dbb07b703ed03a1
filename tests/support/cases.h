#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "support/builder.h"

// Each case is described once, and drives the tests of gradients, rewrites and back ends.

namespace tahr::test {

enum class Gradient {
  True,          ///< Finite differences agree with it.
  Conventional,  ///< Defined by a convention, at ties or through stop_gradient().
  None,          ///< Only the forward pass is meaningful.
};

struct Case {
  std::string name;
  std::function<Values(Builder&)> forward;  ///< Returns the results.
  Gradient gradient = Gradient::True;
};

inline void PrintTo(const Case& test_case, std::ostream* out) { *out << test_case.name; }

std::vector<Case> op_cases();             ///< Every op alone, on all kinds of operands.
std::vector<Case> spatial_cases();        ///< More of those, for images and sequences.
std::vector<Case> sequence_cases();       ///< Recurrent cells and attention.
std::vector<Case> transformer_cases();    ///< The fused ops, and models that have them.
std::vector<Case> model_cases();          ///< The structures that layers and optimizers make.
std::vector<Case> training_step_cases();  ///< Loops, and gradients of gradients.
std::vector<Case> all_cases();            ///< All of these.

/// Ops composed at random, with shared and unused values, and updates of state.
Case random_case();

/// The seeds that a test tries: `count` from `first` on. For a longer search, the environment
/// variable TAHR_TEST_EFFORT multiplies the count; TAHR_TEST_SEED names the only one to try.
std::vector<uint64_t> seeds(uint64_t first, uint64_t count);

/// What is built around a case. The loss is the results' squared distance from random targets.
enum class Use {
  Forward,    ///< Outputs the results.
  Gradients,  ///< Outputs the results, then the gradient of each source that has one.
  Sgd,        ///< Outputs the loss, and moves the variables down their gradients.
  Momentum,   ///< The same through a slot for each variable, and outputs the results too.
};

std::string_view to_string(Use use);

struct Built {
  Values results;
  graph::Value loss;  ///< Empty for Use::Forward, and if no result is a float.
  Values gradients;   ///< For Use::Gradients, one for each of Builder::sources(); may be empty.
};

/// Completes the builder's graph. Unless `rewrite_rows` is 0, rewrites it for that batch size.
Built build(Builder& builder, const Case& test_case, Use use, int64_t rewrite_rows = 0);

}  // namespace tahr::test
