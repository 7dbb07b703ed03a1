#pragma once

#include <tahr/nn/model.h>

#include <string>
#include <vector>

// The formats that model servers load. Both functions throw InputError, listing every reason, for
// a model that cannot be exported.
namespace tahr::formats {

// In a list of exported files, the file whose presence marks the export as whole comes last.
struct ExportedFile {
  std::string name;  // A relative path.
  std::string bytes;
};

// Where a SavedModel has its weights: in "variables/...", or in "saved_model.pb" if they fit.
enum class WeightsPlace { Variables, Graph };

// Any "variables/...", "assets.extra/...", and last "saved_model.pb".
std::vector<ExportedFile> saved_model_files(const Model& model,
                                            WeightsPlace place = WeightsPlace::Variables);

// Side files named after the stem of `file_name`, and last the model under `file_name`.
std::vector<ExportedFile> onnx_files(const Model& model, const std::string& file_name);

}  // namespace tahr::formats
