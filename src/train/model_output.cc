#include "train/model_output.h"

#include <tahr/formats/keras.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/fail.h"
#include "storage/files/file.h"

namespace tahr::train {

bool is_legacy_name(const std::string& path) {
  return (path.ends_with(".h5") && !path.ends_with(kWeightsSuffix)) || path.ends_with(".hdf5");
}

void check_output(const std::string& path) {
  if (path.find("://") != std::string::npos) {
    reject("{}: this cannot be written to a URL; give a local path", path);
  }
  storage::check_writable(path);
}

void check_model_output(const std::string& path) {
  check_output(path);
  std::error_code ignored;
  if (path.ends_with(".keras") || path.ends_with(kWeightsSuffix) || is_legacy_name(path) ||
      std::filesystem::is_character_file(path, ignored)) {
    return;
  }
  reject("{}: the name must end in .keras or .h5, or in {} for the weights alone", path,
         kWeightsSuffix);
}

void check_predictions_output(const Model& model, const std::string& path) {
  if (!path.ends_with(".npy") && !path.ends_with(".npz") && !path.ends_with(".csv")) {
    reject("{}: the name must end in .npy, .npz or .csv", path);
  }
  if (path.ends_with(".npy") && model.output_shapes().size() != 1) {
    reject("{}: a .npy file holds one array, but the model has {} outputs; use .npz", path,
           model.output_shapes().size());
  }
  check_output(path);
}

void save_model_output(const Model& model, const std::string& path) {
  if (path.ends_with(kWeightsSuffix)) {
    save_weights(model, path);
  } else if (is_legacy_name(path)) {
    save_legacy(model, path);
  } else {
    save(model, path);
  }
}

void check_weights_finite(const Model& model) {
  for (const Tensor& weight : model.get_weights()) {
    if (!std::ranges::all_of(weight.values<float>(), [](float x) { return std::isfinite(x); })) {
      fail("the weights became NaN or infinite");
    }
  }
}

}  // namespace tahr::train
