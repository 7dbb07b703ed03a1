#include <fmt/format.h>
#include <tahr/train/predictions.h>

#include <algorithm>
#include <optional>

#include "core/fail.h"
#include "data/sources/source.h"
#include "storage/arrays/npy.h"
#include "storage/files/file.h"
#include "train/model_kind.h"
#include "train/model_output.h"
#include "train/reporting/csv.h"

namespace tahr {
namespace {

int64_t row_size(const Tensor& output) { return output.size() / output.shape()[0]; }

std::string csv_header(const std::vector<Tensor>& outputs, const Dataset& rows, bool has_files,
                       bool has_classes) {
  std::string header = has_files ? "file" : "row";
  for (const auto& [name, cell] : identifiers_of(rows, 0)) header += "," + train::csv_text(name);
  if (has_classes) header += ",class";
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = outputs.size() == 1 ? "y" : fmt::format("y{}", i);
    for (int64_t j = 0; j < row_size(outputs[i]); ++j) header += fmt::format(",{}_{}", name, j);
  }
  return header + "\n";
}

}  // namespace

std::vector<std::string> predicted_classes(const Model& model, const std::vector<Tensor>& outputs) {
  const std::optional<train::Classifier> classifier = train::as_classifier(model);
  if (!classifier) return {};
  const std::vector<std::string> names = train::class_names_of(model, classifier->classes());
  const int64_t scores = classifier->scores;
  const std::span<const float> values = outputs.at(0).values<float>();
  std::vector<std::string> classes;
  for (int64_t first = 0; first + scores <= std::ssize(values); first += scores) {
    classes.push_back(names[classifier->label(values.subspan(first, scores))]);
  }
  return classes;
}

std::vector<std::pair<std::string, std::string>> identifiers_of(const Dataset& rows, int64_t row) {
  std::vector<std::pair<std::string, std::string>> found;
  if (row >= rows.size() || !rows.source().schema().identifiers) return found;
  for (const data::Identifier& column : *rows.source().schema().identifiers) {
    const std::string& name = column.name;
    const bool is_taken =
        name == "row" || name == "class" || name == "event" || name == "file" ||
        (name.starts_with('y') && name.find_first_not_of("0123456789_", 1) == std::string::npos);
    found.emplace_back(is_taken ? "table_" + name : name, column.cells[rows.source_row(row)]);
  }
  return found;
}

void write_predictions(const Model& model, const std::vector<Tensor>& outputs,
                       const std::function<void(std::string_view)>& write, const Dataset& rows) {
  constexpr size_t kPieceBytes = size_t{1} << 16;
  const std::vector<std::string> classes = predicted_classes(model, outputs);
  const bool has_files = rows.size() > 0 && !rows.row_name(0).empty();
  std::string text = csv_header(outputs, rows, has_files, !classes.empty());
  for (int64_t row = 0; row < outputs.at(0).shape()[0]; ++row) {
    text += has_files ? train::csv_text(rows.row_name(row))
                      : std::to_string(rows ? rows.row_number(row) : row);
    for (const auto& [name, cell] : identifiers_of(rows, row)) text += "," + train::csv_text(cell);
    if (!classes.empty()) text += "," + train::csv_text(classes[row]);
    for (const Tensor& output : outputs) {
      const int64_t size = row_size(output);
      for (const float value : output.values<float>().subspan(row * size, size)) {
        fmt::format_to(std::back_inserter(text), ",{}", value);
      }
    }
    text += '\n';
    if (text.size() < kPieceBytes) continue;
    write(text);
    text.clear();
  }
  write(text);
}

void save_predictions(const Model& model, const std::vector<Tensor>& outputs,
                      const std::string& path, const Dataset& rows) {
  train::check_predictions_output(model, path);
  if (path.ends_with(".npy")) {
    storage::write_npy(path, outputs.at(0));
  } else if (path.ends_with(".npz")) {
    storage::NamedTensors arrays;
    for (const Tensor& output : outputs)
      arrays.emplace_back(fmt::format("y{}", arrays.size()), output);
    storage::write_npz(path, arrays);
  } else {
    storage::AtomicFile file(path);
    write_predictions(model, outputs, [&](std::string_view text) { file.write(text); }, rows);
    file.commit();
  }
}

}  // namespace tahr
