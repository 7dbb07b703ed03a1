#pragma once

#include <tahr/data/dataset.h>
#include <tahr/strategy/distribute.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "data/loading/loader.h"
#include "nn/tape/tape.h"
#include "strategy/strategy.h"
#include "train/engine/model_state.h"

namespace tahr::train {

struct StepperOptions {
  DistributeOptions distribute;
  std::string device = "cpu";  ///< These two are as in FitOptions.
  std::string precision;
  int threads = 0;
  uint64_t seed = 0;
};

/// Takes the steps of a loop that runs elsewhere: Keras's, whose callbacks and streams of batches
/// decide when an epoch ends. Every process must make the same calls.
class Stepper {
 public:
  /// A tape, compiled for batches of up to so many rows. It must not outlive its stepper.
  /// Through its base, the binding passes it without a reference to its Python object, which keeps
  /// the stepper alive: `last_` would close a cycle that no collector can see.
  struct Program : std::enable_shared_from_this<Program> {
    Program(std::shared_ptr<const nn::Tape> played, nn::StepGraph step)
        : tape(std::move(played)), evaluation(std::move(step)) {}

    std::shared_ptr<const nn::Tape> tape;
    nn::StepGraph evaluation;  // It also reads the tally of training.
    std::unique_ptr<strategy::Strategy> trainer;
    std::unique_ptr<backend::Program> scorer;
  };

  /// One reading of a data set, whose fields are a tape's inputs.
  struct Sweep {
    Dataset dataset;
    int64_t rows = 0;
    int64_t batch_size = 0;
    int64_t origin = 0;  // Its order and draws follow from this count of steps, or of sweeps.
    int64_t requested = 0;
    int64_t taken = 0;
    std::unique_ptr<data::Loader> loader;

    int64_t batches() const { return (rows + batch_size - 1) / batch_size; }
  };

  /// If `holder` has no optimizer, the stepper only evaluates and predicts, and takes no notice of
  /// other processes. Throws InputError for bad options.
  Stepper(Model holder, StepperOptions options);

  std::shared_ptr<Program> compile(std::shared_ptr<const nn::Tape> tape, nn::Mode mode,
                                   int64_t batch_size);

  /// Throws InputError, naming the row, for a value that is not finite, or is no label or token.
  static void check(const Program& program, const Dataset& rows);

  std::shared_ptr<Sweep> sweep(const Program& program, const Dataset& rows, int64_t batch_size,
                               bool shuffle);

  /// Gives every process the first one's weights and optimizer state.
  void broadcast();

  /// A pass is an epoch of training, an evaluation or a prediction. Its logs are over all that it
  /// has run. A prediction that is NaN throws Error.
  void begin_pass();
  void run(const std::shared_ptr<Program>& program, Sweep& sweep, int64_t batches);
  void end_pass();

  /// The loss, then what the tape logs.
  std::vector<double> logs() const;
  int64_t rows_seen() const { return tally_.rows; }

  /// Of the last batch. The first rows of each are the batch's.
  const std::vector<Tensor>& exposed() const { return exposed_; }

  /// Returns the greatest of each vote. What one process has changed in the model since the last
  /// step, all then have. While processes step apart, it does nothing.
  std::vector<int64_t> agree(std::vector<int64_t> votes);

 private:
  void learn(Program& program, Sweep& sweep);
  void score(Program& program, Sweep& sweep);
  void request(Sweep& sweep, bool training, bool shares_out) const;
  collective::IndexRange own_rows(int64_t rows) const;
  void take(std::vector<Tensor> outputs, int64_t rows);
  void take_all_but(size_t batches);

  Model model_;
  StepperOptions options_;
  collective::Group alone_;
  collective::Group& group_;
  int threads_;
  std::unique_ptr<backend::Backend> backend_;
  collective::IndexRange own_replicas_;
  std::optional<ModelState> state_;
  bool has_trainer_ = false;
  int64_t steps_ = 0;
  int64_t sweeps_ = 0;

  std::shared_ptr<Program> last_;                             // Of this pass.
  std::deque<std::pair<backend::Pending, int64_t>> running_;  // With their rows.
  nn::Tally tally_;
  bool tally_is_own_ = false;
  bool is_apart_ = false;
  std::vector<Tensor> exposed_;
};

}  // namespace tahr::train
