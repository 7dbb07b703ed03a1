#pragma once

#include <tahr/data/dataset.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

// Sources and transforms of your own. Their functions are called from several threads at once, in
// any order and more than once for a row, so the result must depend on the arguments alone.

namespace tahr {

/// Makes the rows of one input or target when they are needed.
struct RowMaker {
  Shape shape;  ///< The shape of one row.
  std::function<void(int64_t row, std::span<float> out)> make;
};

Dataset generate_rows(int64_t rows, std::vector<RowMaker> x, std::vector<RowMaker> y = {},
                      std::string name = "the data");

/// In training, `seed` is new for each row and epoch, and follows from the run's. Otherwise there
/// is none, and a random transform should do nothing.
using RowFunction = std::function<void(std::span<const float> in, std::span<float> out,
                                       std::optional<uint64_t> seed)>;

struct MapOptions {
  std::optional<Shape> shape;  ///< The shape of a result row. By default the input's.
  size_t input = 0;
};

/// The same rows, with `function` applied to one input.
Dataset map_rows(const Dataset& data, RowFunction function, const MapOptions& options = {});

}  // namespace tahr
