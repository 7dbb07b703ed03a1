#pragma once

#include <tahr/core/config.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "formats/hdf5/hdf5_file.h"
#include "formats/keras/keras_version.h"
#include "storage/files/file.h"

namespace tahr::formats {

/// The members of a .keras file.
inline constexpr const char* kMetadata = "metadata.json";
inline constexpr const char* kConfig = "config.json";
inline constexpr const char* kWeights = "model.weights.h5";
inline constexpr const char* kExtras = "tahr.json";  ///< In HDF5, an attribute.

/// What a file says of a model, as its Keras wrote it. A part that it lacks is null.
struct ModelTexts {
  KerasVersion version;
  Config model;
  Config compiled;
  Config extras;
};

/// Whether this is a Keras file of any kind, or a folder, as opposed to a recipe.
bool is_model_file(const std::string& path);

/// Any of Keras's files, told by its content: a zip archive, the same unpacked, HDF5 or JSON.
/// Every fault is an InputError that starts with the path.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  const ModelTexts& texts() const { return texts_; }

  /// The file's weights. Null for an architecture.
  const Hdf5Reader* weights();

 private:
  /// The text of a member of a .keras file, if it has one of that name.
  using Members = std::function<std::optional<std::string>(const std::string& name, size_t limit)>;

  void open_archive(Members members);
  void open_hdf5();
  void open_json();
  Config parse(const std::string& text, const char* name) const;
  KerasVersion version_of(const Config& text) const;

  std::string path_;
  ModelTexts texts_;
  Members members_;
  std::string unpacked_;
  storage::MappedFile mapped_;
  std::unique_ptr<Hdf5Reader> weights_;
};

/// Runs `read`, and puts the file's name before any error.
void in_file(const std::string& path, const std::function<void()>& read);

}  // namespace tahr::formats
