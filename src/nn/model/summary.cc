#include "nn/model/summary.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/memory.h"
#include "nn/model/model_impl.h"

namespace tahr {
namespace nn {
namespace {

using Row = std::array<std::string, 4>;
constexpr size_t kParamsColumn = 2;

bool is_shown(const Network& network, const Network::Member& member) {
  return !network.wiring().sequential || !member.calls[0]->inputs.empty();
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3) digits.insert(place, ",");
  return digits;
}

void append(std::string& list, const std::string& item) {
  list += list.empty() ? item : ", " + item;
}

Row describe_member(const Network& network, const Network::Member& member) {
  Row row = {fmt::format("{} ({})", member.name, member.layer->class_name()), "",
             with_commas(count_params(member.layer->weights())), ""};
  for (const graph::Type& output : member.calls[0]->outputs) {
    append(row[1], to_string(public_shape(output.shape)));
  }
  for (const Call* call : member.calls) {
    for (const Symbol& input : call->inputs) append(row[3], network.member(input).name);
  }
  return row;
}

/// The first row is the heading.
std::string draw_table(const std::vector<Row>& rows, size_t columns) {
  std::array<size_t, 4> widths = {};
  for (const Row& row : rows) {
    for (size_t i = 0; i < columns; ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  constexpr std::string_view kGap = "   ";
  std::string rule;
  for (size_t i = 0; i < columns; ++i) rule.append(widths[i] + (i > 0 ? kGap.size() : 0), '-');
  rule += '\n';
  std::string table = rule;
  for (const Row& row : rows) {
    for (size_t i = 0; i < columns; ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      table.append(i > 0 ? kGap : "")
          .append(i == kParamsColumn ? padding + row[i] : row[i] + padding);
    }
    table.erase(table.find_last_not_of(' ') + 1) += '\n';
    if (&row == &rows.front() || &row == &rows.back()) table += rule;
  }
  return table;
}

bool contains_class(const LayerImpl& layer, std::string_view class_name) {
  return layer.class_name() == class_name ||
         std::ranges::any_of(layer.parts(), [&](const LayerImpl::Part& part) {
           return contains_class(*part.layer, class_name);
         });
}

}  // namespace

Config summary_data(const Model& model) {
  Network& network = *model.impl().network;
  Config::List layers;
  for (const Network::Member& member : network.members()) {
    if (!is_shown(network, member)) continue;
    Config::List shapes;
    Config::List inputs;
    for (const graph::Type& output : member.calls[0]->outputs) {
      shapes.push_back(shape_config(output.shape));
    }
    for (const Call* call : member.calls) {
      for (const Symbol& input : call->inputs) inputs.emplace_back(network.member(input).name);
    }
    layers.emplace_back(Config::Map{{"name", member.name},
                                    {"class_name", member.layer->class_name()},
                                    {"output_shapes", shapes},
                                    {"params", count_params(member.layer->weights())},
                                    {"inputs", inputs}});
  }
  const int64_t trainable = count_params(network.trainable_weights());
  return Config::Map{{"name", model.name()},
                     {"layers", layers},
                     {"total_params", model.count_params()},
                     {"trainable_params", trainable},
                     {"non_trainable_params", model.count_params() - trainable}};
}

bool has_layer(const Model& model, std::string_view class_name) {
  return contains_class(*model.impl().network, class_name);
}

}  // namespace nn

std::string Model::summary() const {
  nn::Network& network = *impl_->network;
  std::vector<nn::Row> rows = {{"Layer (type)", "Output Shape", "Param #", "Connected to"}};
  for (const nn::Network::Member& member : network.members()) {
    if (nn::is_shown(network, member)) rows.push_back(nn::describe_member(network, member));
  }
  const auto line = [](std::string_view label, int64_t count) {
    return fmt::format("{} params: {} ({})\n", label, nn::with_commas(count),
                       format_bytes(4.0 * count));
  };
  const int64_t trainable = nn::count_params(network.trainable_weights());
  return fmt::format("Model: \"{}\"\n", name()) +
         nn::draw_table(rows, network.wiring().sequential ? 3 : 4) + line("Total", count_params()) +
         line("Trainable", trainable) + line("Non-trainable", count_params() - trainable);
}

}  // namespace tahr
