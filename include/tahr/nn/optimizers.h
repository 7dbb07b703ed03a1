#pragma once

#include <tahr/core/config.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// Keras 3's optimizers, for CompileOptions::optimizer. Each function returns what a recipe would
// hold, such as {Adam: {learning_rate: 0.001}}. At most one kind of clipping may be set.
// A `schedule` takes the place of `learning_rate`. It is one of Keras's, by name and options:
// with_options("CosineDecay", {{"initial_learning_rate", 0.1}, {"decay_steps", 1000}}).
// `exclude_from_weight_decay` has regular expressions to look for in weights' paths, such as
// "bias".

namespace tahr {

/// Keras's `use_ema`, `ema_momentum` and `ema_overwrite_frequency`: fit() keeps a moving average of
/// the weights, and ends by replacing them with it.
struct EmaOptions {
  double momentum = 0.99;
  std::optional<int64_t> overwrite_frequency;
};

struct SGDOptions {
  double learning_rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config SGD(const SGDOptions& options = {});

struct RMSpropOptions {
  double learning_rate = 0.001;
  double rho = 0.9;
  double momentum = 0;
  std::optional<double> epsilon;  ///< By default 1e-7, or 1e-10 for "tf1".
  bool centered = false;
  /// "tf1" is tf.train.RMSPropOptimizer: the mean square starts at 1, and the Embedding rows that
  /// a batch does not use are left alone. "keras2" adds epsilon to the root, not under it.
  std::string variant = "keras";
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config RMSprop(const RMSpropOptions& options = {});

struct AdamOptions {
  double learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  bool amsgrad = false;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Adam(const AdamOptions& options = {});
Config AdamW(const AdamOptions& options = {});  ///< `weight_decay` is 0.004 by default.

struct MomentOptions {
  double learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Adamax(const MomentOptions& options = {});
Config Nadam(const MomentOptions& options = {});
Config Lamb(const MomentOptions& options = {});

struct LionOptions {
  double learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.99;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Lion(const LionOptions& options = {});

struct AdagradOptions {
  double learning_rate = 0.001;
  double initial_accumulator_value = 0.1;
  double epsilon = 1e-7;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Adagrad(const AdagradOptions& options = {});

struct AdadeltaOptions {
  double learning_rate = 0.001;
  double rho = 0.95;
  double epsilon = 1e-7;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Adadelta(const AdadeltaOptions& options = {});

struct AdafactorOptions {
  double learning_rate = 0.001;
  double beta_2_decay = -0.8;
  double epsilon_1 = 1e-30;
  double epsilon_2 = 1e-3;
  double clip_threshold = 1;
  std::optional<double> weight_decay, clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Adafactor(const AdafactorOptions& options = {});

struct MuonOptions {
  double learning_rate = 0.001;
  double momentum = 0.95;
  bool nesterov = true;
  int64_t ns_steps = 5;
  double muon_a = 3.4445;
  double muon_b = -4.775;
  double muon_c = 2.0315;
  std::optional<double> rms_rate = 0.2;

  /// AdamW updates the weights that are not matrices, and those whose paths the two `exclude_`
  /// options match.
  bool exclude_embeddings = true;
  std::vector<std::string> exclude_layers;
  double adam_beta_1 = 0.9;
  double adam_beta_2 = 0.999;
  double epsilon = 1e-7;
  double adam_lr_ratio = 1;
  std::optional<double> adam_weight_decay = 0.004;

  std::optional<double> weight_decay = 0.004;
  std::optional<double> clipnorm, clipvalue, global_clipnorm;
  Config schedule;
  std::vector<std::string> exclude_from_weight_decay;
  std::optional<EmaOptions> ema;
  std::optional<int64_t> gradient_accumulation_steps;
};
Config Muon(const MuonOptions& options = {});

}  // namespace tahr
