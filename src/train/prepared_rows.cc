#include "train/prepared_rows.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "data/preprocessing/preprocessing.h"
#include "data/purpose.h"
#include "data/sources/source.h"
#include "data/tables/features/column.h"
#include "data/tables/header.h"
#include "formats/config_edits.h"
#include "nn/model/model_impl.h"
#include "nn/preprocessing.h"

namespace tahr::train {
namespace {

using formats::entry;

bool is_scaled(const Dataset& rows) {
  return std::ranges::any_of(rows.source().schema().inputs(), &data::Field::scaled);
}

// Columns are named in any letter case, and plain numbers are read alike whatever their medians.
Config comparable(const Config& settings, std::string_view key) {
  const Config& value = entry(settings, key);
  if (key == "columns" && data::are_plain(data::columns_in(value))) return {};
  if (key != "features") return value;
  return formats::change_items(
      value, [](const Config& name) { return Config(data::column_key(name.as_string())); });
}

void check_read_alike(const Model& model, const Dataset& rows,
                      std::initializer_list<std::string_view> keys) {
  const std::shared_ptr<const Config>& used = rows.source().schema().preprocessing;
  if (!used) return;
  for (const std::string_view key : keys) {
    const Config own = comparable(*used, key);
    const Config saved = comparable(model.preprocessing(), key);
    if (own.is_null() || saved.is_null() || own == saved) continue;
    reject(
        "{}: was read with another '{}' than the model was trained with; give load_dataset() the "
        "model's data_options()",
        rows.name(), key);
  }
}

bool has_step_of(float value, const Dataset& rows, size_t input) {
  const Shape shape = rows.input_shapes()[input];
  const int64_t width = shape.empty() ? 1 : shape.back();
  for (int64_t row = 0; row < rows.size(); ++row) {
    const Tensor x = rows.slice(row, row + 1).x(input).cast(DType::Float32);
    for (auto rest = x.values<float>(); !rest.empty(); rest = rest.subspan(width)) {
      if (std::ranges::count(rest.first(width), value) == width) return true;
    }
  }
  return false;
}

Dataset scaled_for(const Model& model, const Dataset& rows) {
  if (!is_scaled(rows))
    return data::with_arithmetic(rows, nn::arithmetic_of(model.preprocessing()));
  if (nn::has_arithmetic_layers(*model.impl().network)) {
    reject(
        "{}: would be scaled twice, as a trained model inside this one scales its own input; leave "
        "out scale, offset and normalize",
        rows.name());
  }
  return rows;
}

}  // namespace

Dataset prepared_for(const Model& model, const Dataset& rows) {
  if (!rows) return rows;
  check_read_alike(model, rows, {"vocabulary", "features", "columns", "mean", "class_names"});
  const data::Schema& schema = rows.source().schema();
  const bool is_self =
      schema.target_is_input ||
      (schema.targets().empty() && entry(model.preprocessing(), "label") == data::kSelf);
  return is_self ? data::with_input_as_target(scaled_for(model, rows)) : scaled_for(model, rows);
}

void learn_preprocessing(Model& model, const Dataset& rows) {
  if (!rows || !rows.source().schema().preprocessing) return;
  check_read_alike(model, rows, {"vocabulary", "features", "columns", "mean"});
  const Config& used = *rows.source().schema().preprocessing;
  Config learned = model.preprocessing();
  if (!nn::arithmetic_of(used).is_null()) learned = nn::without_arithmetic(learned);
  for (const auto& [key, value] : used.as_map()) learned[key] = value;
  model.set_preprocessing(std::move(learned));
}

void check_padding_is_kept(const Model& model, const Dataset& prepared) {
  const Config arithmetic = nn::arithmetic_of(model.preprocessing());
  if (arithmetic.is_null()) return;
  const auto number = [&](std::string_view key, double otherwise) {
    return entry(arithmetic, key).is_number() ? arithmetic.at(key).as_number() : otherwise;
  };
  const bool is_linear =
      entry(arithmetic, "normalize") != true && entry(arithmetic, "standardize").is_null();
  const nn::Network& network = *model.impl().network;
  const std::vector<Symbol>& inputs = network.wiring().inputs;
  for (const nn::Network::Member& member : network.members()) {
    if (member.layer->class_name() != "Masking") continue;
    const double mark = member.layer->options().at("mask_value").as_number();
    const bool stays = is_linear && mark * number("scale", 1) + number("offset", 0) == mark;
    if (stays || std::isnan(mark)) continue;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_masked = std::ranges::any_of(member.calls, [&](const nn::Call* call) {
        return call->inputs[0].call() == inputs[i].call();
      });
      if (!is_masked || has_step_of(static_cast<float>(mark), prepared, i)) continue;
      reject(
          "{}: after normalize, scale or offset no step has the mask_value {} of the layer '{}', "
          "so padding would count as data; scale inside the model, after that layer",
          prepared.name(), mark, member.name);
    }
  }
}

}  // namespace tahr::train
