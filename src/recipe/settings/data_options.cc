#include "recipe/settings/data_options.h"

#include <fmt/core.h>

#include "core/config_check.h"
#include "data/text/corpus.h"
#include "nn/model/model_impl.h"
#include "nn/model/summary.h"
#include "recipe/settings/settings.h"
#include "train/model_kind.h"

namespace tahr::recipe {
namespace {

std::string as_either(const Config& value, const char* one, const char* other) {
  if (value != one && value != other) {
    reject_at(value, fmt::format("expected '{}' or '{}', got {}", one, other, to_string(value)));
  }
  return value.as_string();
}

std::string as_column(const Config& value) {
  if (value.is_int()) return std::to_string(value.as_int());
  if (value.as_string().empty()) reject_at(value, "expected a column's name, got ''");
  return value.as_string();
}

// One value serves as a list of one.
template <typename Read>
auto as_vector(const Config& value, const Read& read) {
  std::vector<decltype(read(value))> items;
  if (!value.is_list()) return decltype(items){read(value)};
  if (value.as_list().empty()) reject_at(value, "expected a list that is not empty");
  for (const Config& item : value.as_list()) items.push_back(read(item));
  return items;
}

std::string as_text(const Config& value) { return value.as_string(); }

TableOptions read_table_options(const Config& settings) {
  TableOptions table;
  if (const Config* value = given(settings, "label")) table.label = as_vector(*value, as_column);
  if (const Config* value = given(settings, "text")) table.text = as_column(*value);
  if (const Config* value = given(settings, "features")) {
    table.features = as_vector(*value, as_column);
  }
  if (const Config* value = given(settings, "window")) table.window = as_count(*value, 1);
  if (const Config* value = given(settings, "horizon")) table.horizon = as_count(*value, 0);
  if (const Config* value = given(settings, "decimal")) {
    table.decimal = as_either(*value, "point", "comma");
  }
  for (auto [key, list] :
       {std::pair("categorical", &table.categorical), std::pair("ignore", &table.ignore)}) {
    const Config* value = given(settings, key);
    if (value != nullptr && *value != Config::List()) *list = as_vector(*value, as_column);
  }
  if (const Config* value = given(settings, "header")) table.header = value->as_bool();
  if (const Config* value = given(settings, "column_count"))
    table.column_count = as_count(*value, 1);
  table.columns = section(settings, "columns");
  return table;
}

}  // namespace

Config merged_preprocessing(const Config& data, Config saved, bool trains) {
  const auto changes = [&](const char* key) {
    return trains && data.find(key) != nullptr && section(data, key) != section(saved, key);
  };
  const bool regroups =
      given(saved, "columns") != nullptr && (changes("categorical") || changes("ignore"));
  const bool has_other_features =
      regroups || (changes("features") && given(saved, "features") != nullptr);
  const Config* normalize = data.find("normalize");
  if (has_other_features || (normalize != nullptr && *normalize != true)) {
    saved.erase("mean");
    saved.erase("stddev");
  }
  if (has_other_features) {
    saved.erase("features");
    saved.erase("columns");
  }
  if (trains && section(data, "vocabulary") == "new") saved.erase("vocabulary");
  if (given(data, "text") != nullptr) saved.erase("features");
  if (given(data, "features") != nullptr) saved.erase("text");
  for (const char* key :
       {"scale", "offset", "num_words", "maxlen", "padding", "truncating", "reverse", "label",
        "text", "features", "window", "horizon", "normalize", "header", "categorical", "ignore"}) {
    const Config* value = data.find(key);
    if (value == nullptr) continue;
    if (value->is_null()) {
      saved.erase(key);
    } else {
      saved[key] = *value;
    }
  }
  return saved;
}

DataOptions read_data_options(const Config& settings) {
  DataOptions options{.table = read_table_options(settings)};
  const auto read = [&](std::string_view key, auto& option, const auto& convert) {
    if (const Config* value = given(settings, key)) option = convert(*value);
  };
  const auto as_length = [](const Config& value) { return as_count(value, 1); };
  const auto as_flag = [](const Config& value) { return value.as_bool(); };
  const auto as_end = [](const Config& value) { return as_either(value, "pre", "post"); };
  const auto as_numbers = [](const Config& value) { return as_vector(value, as_finite); };
  const auto as_texts = [](const Config& value) { return as_vector(value, as_text); };
  read("scale", options.scale, as_finite);
  read("offset", options.offset, as_finite);
  read("num_words", options.num_words, as_length);
  read("maxlen", options.maxlen, as_length);
  read("reverse", options.reverse, as_flag);
  read("padding", options.padding, as_end);
  read("truncating", options.truncating, as_end);
  read("normalize", options.normalize, as_flag);
  read("stratify", options.stratify, as_flag);
  read("validation_split", options.validation_split, as_finite);
  read("mean", options.mean, as_numbers);
  read("stddev", options.stddev, as_numbers);
  read("class_names", options.class_names, as_texts);
  read("vocabulary", options.vocabulary, as_texts);
  return options;
}

DataOptions saved_data_options(Config preprocessing) {
  // A saved decimal mark is only a hint, unlike one that the user gives.
  Notation usual;
  if (const Config* decimal = given(preprocessing, "decimal")) {
    usual = {decimal->as_string(), preprocessing.at("separator").as_string()};
    preprocessing.erase("decimal");
  }
  DataOptions options = read_data_options(preprocessing);
  options.table.usual = std::move(usual);
  if (const Config* resize = given(preprocessing, "resize")) {
    options.images.resize = resize->as_string();
  }
  return options;
}

data::ModelFacts facts_of(const Model& model) {
  const auto row_of = [](const Shape& shape) { return Shape(shape.begin() + 1, shape.end()); };
  data::ModelFacts facts;
  if (const std::vector<Shape> inputs = model.input_shapes(); inputs.size() == 1) {
    facts.input = row_of(inputs[0]);
    const Symbol& input = model.impl().network->wiring().inputs[0];
    facts.takes_integers = input.call()->outputs[0].dtype == DType::Int32;
  }
  for (const Shape& output : model.output_shapes()) facts.outputs.push_back(row_of(output));
  if (const auto classifier = train::as_classifier(model)) facts.classes = classifier->classes();
  if (nn::has_layer(model, "Embedding")) {
    facts.tokens = train::token_count(model).value_or(data::kLargestVocabulary);
  }
  return facts;
}

Config abridged(Config preprocessing) {
  constexpr size_t kLongestList = 30;
  if (!preprocessing.is_map()) return preprocessing;
  for (const auto& [key, value] : preprocessing.as_map()) {
    if (value.is_list() &&
        (key == "vocabulary" || key == "columns" || value.as_list().size() > kLongestList)) {
      preprocessing[key] = fmt::format("({} entries)", value.as_list().size());
    }
  }
  return preprocessing;
}

}  // namespace tahr::recipe
