#include "data/preprocessing/preprocessing.h"

#include <algorithm>
#include <cmath>

#include "core/config_check.h"
#include "data/augment/standardize.h"
#include "data/preprocessing/normalize.h"
#include "data/sources/sources.h"

namespace tahr {
namespace {

template <typename T>
Config as_config(const T& value) {
  return value;
}

template <typename T>
Config as_config(const std::vector<T>& values) {
  return Config::List(values.begin(), values.end());
}

class InputAsTarget final : public data::Transform {
 public:
  InputAsTarget(data::Schema schema, std::shared_ptr<const Source> inner)
      : Transform(std::move(schema), std::move(inner)) {}

  void gather(size_t field, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    inner().gather(inner_field(field), rows, keys, out);
  }

  std::string place(size_t field, int64_t row, int64_t element) const override {
    return inner().place(inner_field(field), row, element);
  }

 private:
  size_t inner_field(size_t field) const {
    return field < schema().weight_field() ? field % schema().input_count
                                           : inner().schema().weight_field();
  }
};

}  // namespace

Config DatasetParts::preprocessing() const {
  const DataOptions usual;
  Config saved;
  const auto add = [&](std::string_view key, const auto& value, const auto& unless) {
    if (value != unless) saved[key] = as_config(value);
  };
  add("scale", options.scale, usual.scale);
  add("offset", options.offset, usual.offset);
  add("resize", options.images.resize, usual.images.resize);
  add("num_words", options.num_words, usual.num_words);
  add("maxlen", options.maxlen, usual.maxlen);
  add("padding", options.padding, usual.padding);
  add("truncating", options.truncating, usual.truncating);
  add("reverse", options.reverse, usual.reverse);
  add("label", options.table.label, usual.table.label);
  if (options.table.label.size() == 1) saved["label"] = options.table.label[0];
  add("text", options.table.text, usual.table.text);
  add("features", options.table.features, usual.table.features);
  add("categorical", options.table.categorical, usual.table.categorical);
  add("ignore", options.table.ignore, usual.table.ignore);
  add("columns", options.table.columns, usual.table.columns);
  if (options.table.header) saved["header"] = *options.table.header;
  add("column_count", options.table.column_count, usual.table.column_count);
  add("window", options.table.window, usual.table.window);
  add("horizon", options.table.horizon, usual.table.horizon);
  add("decimal", options.table.usual.decimal, usual.table.usual.decimal);
  add("separator", options.table.usual.separator, usual.table.usual.separator);
  add("normalize", options.normalize, usual.normalize);
  add("mean", options.mean, usual.mean);
  add("stddev", options.stddev, usual.stddev);
  if (const Dataset& rows = train ? train : for_evaluation()) {
    add("class_names", rows.class_names(), usual.class_names);
  }
  add("vocabulary", options.vocabulary, usual.vocabulary);
  return saved;
}

std::vector<double> data::numbers_in(const Config& settings, std::string_view key) {
  std::vector<double> numbers;
  const Config* list = settings.find(key);
  if (list == nullptr || list->is_null()) return numbers;
  for (const Config& item : list->as_list()) {
    if (!std::isfinite(item.as_number())) reject_at(item, "expected a finite number");
    numbers.push_back(item.as_number());
  }
  return numbers;
}

Dataset data::with_arithmetic(Dataset rows, const Config& preprocessing) {
  const auto setting = [&](std::string_view key, const Config& otherwise) {
    const Config* value = preprocessing.find(key);
    return value != nullptr && !value->is_null() ? *value : otherwise;
  };
  if (setting("normalize", false) == true) {
    rows = normalized(rows, {.mean = numbers_in(preprocessing, "mean"),
                             .stddev = numbers_in(preprocessing, "stddev")});
  }
  rows = rows.scaled(setting("scale", 1).as_number(), setting("offset", 0).as_number());
  const Config steps = setting("standardize", {});
  return steps.is_null() ? rows : standardized(rows, standardization_in(steps));
}

Dataset data::with_input_as_target(const Dataset& rows) {
  const Schema& own = rows.source().schema();
  Schema schema = own;
  schema.fields.resize(own.input_count);
  std::ranges::copy(own.inputs(), std::back_inserter(schema.fields));
  if (own.weighted) schema.fields.push_back(own.fields.back());
  schema.class_names.clear();
  schema.target_is_input = true;
  return rows.stratified(false).with_source(
      std::make_shared<InputAsTarget>(std::move(schema), rows.shared_source()));
}

void data::record_preprocessing(DatasetParts& parts) {
  const auto used = std::make_shared<const Config>(parts.preprocessing());
  for (Dataset* rows : {&parts.train, &parts.val, &parts.test}) {
    if (!*rows || used->is_null()) continue;
    Schema schema = rows->source().schema();
    schema.preprocessing = used;
    *rows = with_schema(*rows, std::move(schema));
  }
}

}  // namespace tahr
