#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tahr {

/// Named numbers, such as "loss" and "val_accuracy", in the order that they were added.
class Logs {
 public:
  using Entry = std::pair<std::string, double>;

  /// Null if the name is missing.
  const double* find(std::string_view name) const;

  /// Throws InputError, listing the names, if `name` is missing.
  double at(std::string_view name) const;

  /// Adds the entry, as 0, if it is missing.
  double& operator[](std::string_view name);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

/// "loss: 0.2601 - accuracy: 0.9210"
std::string to_string(const Logs& logs);

struct Epoch {
  int64_t index = 0;         ///< From 0, as in Keras.
  int64_t samples = 0;       ///< The rows trained on.
  double seconds = 0;        ///< Wall time with the input pipeline, without validation and saving.
  double learning_rate = 0;  ///< The rate of the epoch's last step.
  Logs logs;
};

struct History {
  std::vector<Epoch> epochs;
  int64_t steps = 0;         ///< The whole run's steps, including those before a resume.
  bool interrupted = false;  ///< By its time limit or request_stop(), with steps left to take.

  /// One value for each epoch, like Keras's `history.history[name]`.
  std::vector<double> operator[](std::string_view name) const;
};

}  // namespace tahr
