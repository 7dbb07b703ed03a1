#pragma once

#include <tahr/data/dataset.h>
#include <tahr/nn/model.h>

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// `outputs` is what predict() returned for `model` and `rows`, which are only needed for their
// names.

namespace tahr {

/// Each row's class: its name if the model was saved with names, else its number.
/// Empty unless the model's one output chooses among classes.
std::vector<std::string> predicted_classes(const Model& model, const std::vector<Tensor>& outputs);

/// The names and cells of the columns that identify a table's row. No name is one that a prediction
/// has for a field of its own.
std::vector<std::pair<std::string, std::string>> identifiers_of(const Dataset& rows, int64_t row);

/// Passes `write` a CSV table, piece by piece: the row or file, its identifiers and class if any,
/// and the outputs.
void write_predictions(const Model& model, const std::vector<Tensor>& outputs,
                       const std::function<void(std::string_view)>& write,
                       const Dataset& rows = {});

/// Writes a .npy, .npz (y0, y1, ...) or .csv file.
void save_predictions(const Model& model, const std::vector<Tensor>& outputs,
                      const std::string& path, const Dataset& rows = {});

}  // namespace tahr
