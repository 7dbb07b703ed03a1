#include <algorithm>
#include <cmath>

#include "data/preprocessing/normalize.h"
#include "data/tables/load_table.h"
#include "data/tables/table_files.h"
#include "fuzz.h"

namespace tahr::fuzz {
namespace {

// The bits of `choice` pick the options and the model.
void load(const std::string& text, uint8_t choice) {
  const auto has = [&](int bit) { return (choice >> bit & 1) != 0; };
  DataOptions options{.maxlen = 8, .on_warning = [](std::string_view) {}, .normalize = has(0)};
  data::Purpose purpose{.use = static_cast<data::Use>(choice >> 6)};
  if (has(1)) options.validation_split = 0.3;
  if (has(2)) options.table = {.window = 2, .horizon = 2};
  if (has(3)) options.table.label = {"a", "b"};
  if (has(4)) purpose.model = {.input = {kUnknown}, .outputs = {{3}}, .classes = 3, .tokens = 9};
  if (has(5)) options.class_names = {"cat", "dog"};
  const Dataset rows = data::load_table(text, "table", purpose, options);
  require(rows.size() > 0, "a table has rows");
  const Tensor x = rows.x().cast(DType::Float32);
  require(std::ranges::all_of(x.values<float>(), [](float value) { return std::isfinite(value); }),
          "every input is finite");
  if (!rows.target_shapes().empty()) rows.y();
  if (options.normalize) data::normalized(rows, options).x();
  // A later table is read by the columns that were learned.
  purpose.use = data::Use::Predict;
  data::load_table(text.substr(0, text.size() * 3 / 4), "later table", purpose, options).x();
}

}  // namespace

void check(std::string_view bytes) {
  if (bytes.empty()) return;
  unless_refused([&] {
    load(data::read_table_file(as_file(bytes.substr(1)), {.on_warning = [](std::string_view) {}}),
         bytes[0]);
    return true;
  });
}

}  // namespace tahr::fuzz
