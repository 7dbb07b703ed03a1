#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/fail.h"
#include "nn/activations.h"
#include "nn/ops/op_layer.h"
#include "nn/optimizers/optimizer.h"
#include "nn/options/names.h"
#include "nn/options/registry.h"
#include "storage/files/file.h"

// Makes docs/supported.md from the tables that implement what it lists.

namespace tahr::nn {
namespace {

constexpr std::string_view kIntroduction = R"(# What is supported

Names, options and defaults are Keras 3's; [Layers](layers.md) has the differences. In a file or a recipe, anything else is refused by name.
This page is made from the code, by `TAHR_WRITE_DOCS=1 build/release/bin/nn_tests --gtest_filter='SupportedPage.*'`.

## From Python

`tahr.fit` [traces](custom-code.md) more than a file can hold. Of Keras 3.16, it trains 307 of the 323 functions of `keras.ops` that take real
numbers and give a real, whole or boolean tensor, and 130 of the 131 classes of `keras.layers` that compute such tensors. `tests/python/survey.py` compares
each with Keras. These are left out:

`AugMix`, `ctc_decode`, `eig`, `eigh`, `gammainc`, `i0`, `lstsq`, `lu_factor`, `matrix_rank`, `nextafter`, `nonzero`, `pinv`, `qr`,
`scale_and_translate`, `svd`, `unique`, `vectorize`

The rest of this page is what a file or a recipe may hold.

## Layers

Every layer has `name` and `trainable`, and each weight has its initializer, regularizer and constraint.

)";

template <typename Names>
std::string listed(const Names& names) {
  std::string text;
  for (const auto& name : names) text += fmt::format("{}`{}`", text.empty() ? "" : ", ", name);
  return text;
}

template <typename Names>
std::string section(std::string_view title, Names names) {
  constexpr size_t kWidth = 120;
  std::ranges::sort(names);
  std::string text = listed(names);
  for (size_t start = 0; text.size() - start > kWidth; ++start) {
    start = text.rfind(' ', start + kWidth);
    text[start] = '\n';
  }
  return fmt::format("\n## {}\n\n{}\n", title, text);
}

std::string row(std::string_view name, const Config& options) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : options.as_map()) {
    const bool is_common = key == "name" || key == "trainable" || key == "dtype" ||
                           key.ends_with("_initializer") || key.ends_with("_regularizer") ||
                           key.ends_with("_constraint");
    if (!is_common) keys.push_back(key);
  }
  return fmt::format("| `{}` | {} |\n", name, listed(keys));
}

/// A layer records the options that it implements, once it is given those that it requires.
Config options_of(std::string_view layer) {
  const Config lstm = Config::Map{{"LSTM", Config::Map{{"units", 1}}}};
  const Config::List candidates = {1, 0.5, Config::List(1, 1), lstm, "relu", "ab,bc->ac"};
  Config given = Config::Map();
  std::map<std::string, size_t> tried;
  while (true) {
    Problems problems;
    const LayerPtr read = read_layer(Config::Map{{std::string(layer), given}}, problems);
    if (problems.empty()) return read->options();
    const std::string& line = problems.lines()[0];  // "LAYER: OPTION: WHY"
    const size_t start = line.find(": ") + 2;
    const std::string key = line.substr(start, line.find(':', start) - start);
    if (tried[key] == candidates.size()) fail("cannot make a {}: {}", layer, line);
    given[key] = candidates[tried[key]++];
  }
}

/// Those that a layer records only when they are set.
std::vector<const char*> rare_options(std::string_view layer) {
  if (layer.ends_with("Transpose")) return {"output_padding"};
  if (layer == "Dense" || layer == "EinsumDense" || layer == "Embedding")
    return {"lora_rank", "lora_alpha"};
  if (layer == "MultiHeadAttention" || layer == "GroupedQueryAttention")
    return {"use_gate", "sliding_window"};
  if (layer == "RandomZoom") return {"width_factor"};
  if (layer == "Resizing") return {"antialias"};
  return {};
}

std::string optimizer_section() {
  std::map<std::string_view, Config> options;
  for (const std::string_view name : optimizer_names()) {
    options[name] = read_optimizer(std::string(name))->options();
  }
  std::vector<std::string> common;
  for (const auto& entry : options.at("SGD").as_map()) {
    const auto has_it = [&](const auto& other) {
      return other.second.find(entry.first) != nullptr;
    };
    if (entry.first != "name" && std::ranges::all_of(options, has_it))
      common.push_back(entry.first);
  }
  std::string text = fmt::format(
      "\n## Optimizers\n\n| Optimizer | Options |\n|---|---|\n| All | {} |\n", listed(common));
  for (auto& [name, own] : options) {
    for (const std::string& key : common) own.erase(key);
    text += row(name, own);
  }
  return text;
}

std::string page() {
  std::string text = std::string(kIntroduction) + "| Layer | Other options |\n|---|---|\n";
  for (const std::string_view layer : layer_classes()) {
    Config options = options_of(layer);
    for (const char* key : rare_options(layer)) options[key] = true;
    text += row(layer, options);
  }
  text +=
      section("Functions of `keras.ops`", op_names()) + section("Activations", activation_names());
  text += optimizer_section();
  return text + section("Schedules", schedule_names()) + section("Losses", loss_names()) +
         section("Metrics, besides the losses and `accuracy`", metric_names()) +
         section("Initializers", initializer_names()) +
         section("Regularizers", regularizer_names()) + section("Constraints", constraint_names());
}

TEST(SupportedPage, IsCurrent) {
  if (std::getenv("TAHR_WRITE_DOCS") != nullptr) storage::write_file(TAHR_SUPPORTED_PAGE, page());
  EXPECT_EQ(storage::read_file(TAHR_SUPPORTED_PAGE), page())
      << "run this test with TAHR_WRITE_DOCS=1 to make the page again";
}

}  // namespace
}  // namespace tahr::nn
