#pragma once

#include <tahr/core/tensor.h>

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// HDF5 files in memory, as trees of named arrays. Paths are like "layers/dense/vars/0".

namespace tahr::formats {

/// Whether a file that starts with these bytes (eight are enough) is HDF5.
bool is_hdf5(std::string_view head);

/// Follows no link to another place or file. Every fault is an InputError that starts with `name`.
class Hdf5Reader {
 public:
  /// `image` must outlive the reader.
  Hdf5Reader(std::string_view image, std::string name);
  ~Hdf5Reader();

  const std::string& name() const;
  const std::set<std::string>& arrays() const;
  const std::set<std::string>& groups() const;
  bool has_group(const std::string& path) const;

  /// An array's shape. Also checks that the file really holds that many numbers.
  Shape shape(const std::string& path) const;
  Tensor read(const std::string& path, DType dtype) const;

  /// The strings of a group's attribute; none if there is no such attribute. The root is "".
  std::vector<std::string> texts(const std::string& group, const std::string& attribute) const;

  /// The first of texts(), or "".
  std::string text(const std::string& group, const std::string& attribute) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Makes missing groups as it goes. The same calls always give the same bytes.
class Hdf5Writer {
 public:
  Hdf5Writer();
  ~Hdf5Writer();

  void write(const std::string& path, const Tensor& array);
  void write_text(const std::string& group, const char* attribute, const std::string& text);

  /// Writes strings of one fixed length. They must fit in 64 kB.
  void write_texts(const std::string& group, const char* attribute,
                   const std::vector<std::string>& texts);

  /// Closes the file. The bytes live as long as the writer.
  std::string_view finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tahr::formats
