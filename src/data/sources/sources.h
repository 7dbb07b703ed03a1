#pragma once

#include <tahr/data/dataset.h>

#include <memory>
#include <string>
#include <vector>

#include "data/preprocessing/padding.h"
#include "data/sources/row_store.h"
#include "data/sources/source.h"

namespace tahr::data {

/// The names of a source, its fields and its classes. The rest of its Schema follows from its
/// values.
struct SourceNames {
  std::string name;
  std::vector<std::string> field_names;  ///< The inputs', then the targets'.
  std::vector<std::string> class_names;
};

/// Names the fields x and y, or x0, x1, ... where there are several.
SourceNames default_names(std::string name, size_t inputs, size_t targets);

/// Throws Error unless the rows exist and fit in `out`.
void check_gather(const Schema& schema, size_t field, std::span<const int64_t> rows,
                  const Tensor& out);

/// Rejects whole arrays that are not the same number of rows, each holding something.
void check_array_shapes(const SourceNames& names, const std::vector<Shape>& shapes);

/// The first `input_count` of `stores` or `arrays` are inputs, the rest targets.
std::shared_ptr<const Source> store_source(SourceNames names, std::vector<RowStorePtr> stores,
                                           size_t input_count);
std::shared_ptr<const Source> array_source(SourceNames names, std::vector<Tensor> arrays,
                                           size_t input_count);

/// One input, and a target unless `labels` is empty. The rows stay ragged, and are padded as they
/// are gathered.
std::shared_ptr<const Source> sequence_source(SourceNames names, Sequences sequences,
                                              const Padding& padding, Tensor labels);

/// Inputs become value * scale + offset.
std::shared_ptr<const Source> scaled_source(std::shared_ptr<const Source> inner, double scale,
                                            double offset);

/// The rows of `dataset`, with a field of weights in place of any that they had.
std::shared_ptr<const Source> weighted_source(Dataset dataset, Tensor weights);

/// The same rows and fields, described by `schema`.
Dataset with_schema(const Dataset& rows, Schema schema);

}  // namespace tahr::data
