#include "recipe/report/report_page.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "recipe/profile/profile_data.h"
#include "recipe/report/chart.h"
#include "recipe/report/class_cards.h"
#include "recipe/report/html.h"
#include "recipe/settings/settings.h"
#include "train/reporting/progress.h"

namespace tahr::recipe {
namespace {

using Epochs = Config::List;

constexpr size_t kMostScoreFigures = 3;
constexpr size_t kMostEpochRows = 200;

double number_in(const Config& map, std::string_view key) {
  const Config* value = map.find(key);
  return value != nullptr && value->is_number() ? value->as_number() : NAN;
}

bool is_metric(const std::string& name) {
  return name != "epoch" && name != "samples" && name != "seconds" && name != "learning_rate";
}

// Every name that any epoch logs, in their order.
std::vector<std::string> logged_names(const Epochs& epochs) {
  std::vector<std::string> names;
  for (const Config& epoch : epochs) {
    for (const auto& [name, value] : epoch.as_map()) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return names;
}

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return with_commas(static_cast<double>(count)) + " " + std::string(count == 1 ? one : many);
}

std::string row_of(const char* style, const std::string& cards) {
  return cards.empty() ? cards : fmt::format("<div class=\"row {}\">\n{}</div>\n", style, cards);
}

std::string header(const ReportContent& content) {
  std::string facts = escape(content.outcome);
  const auto add = [&](const std::string& fact) { facts += " &middot; " + escape(fact); };
  add(counted(std::ssize(content.history.at("epochs").as_list()), "epoch", "epochs"));
  if (const Config* steps = given(content.history, "steps")) {
    add(counted(steps->as_int(), "step", "steps"));
  }
  add(counted(content.replicas, "replica", "replicas") + " on " +
      counted(content.processes, "process", "processes"));
  if (!content.accelerator.empty()) add(content.accelerator + " through PJRT");
  add(describe_machine().at("cpu").as_string());
  std::string html = fmt::format("<h1>{}</h1>\n<p>{}</p>\n", escape(content.name), facts);
  if (const Config* exports = given(content.history, "exports")) {
    for (const Config& done : exports->as_list()) {
      html += fmt::format("<p>Exported as {} to {}</p>\n", escape(done.at("format").as_string()),
                          escape(done.at("output").as_string()));
    }
  }
  return html;
}

// The test's scores, or else the last validation's, or else the last epoch's.
Config::Map headline_scores(const Config& history) {
  Config::Map scores;
  const auto take = [&](const Config& logs, std::string_view prefix, const std::string& title) {
    if (!scores.empty() || !logs.is_map()) return;
    for (const auto& [name, value] : logs.as_map()) {
      if (is_metric(name) && name.starts_with(prefix) && scores.size() < kMostScoreFigures) {
        scores.emplace_back(title + name.substr(prefix.size()), number_in(logs, name));
      }
    }
  };
  take(section(history, "test"), "", "Test ");
  if (const Epochs& epochs = history.at("epochs").as_list(); !epochs.empty()) {
    take(epochs.back(), "val_", "Last validation ");
    take(epochs.back(), "", "Last training ");
  }
  return scores;
}

std::string figures(const ReportContent& content) {
  std::string html;
  const auto add = [&](const std::string& title, const std::string& value) {
    html += card(title, "<b>" + value + "</b>", "figure");
  };
  for (const auto& [title, value] : headline_scores(content.history)) {
    add(title, brief_number(value.as_number()));
  }
  double samples = 0;
  double seconds = 0;
  for (const Config& epoch : content.history.at("epochs").as_list()) {
    samples += number_in(epoch, "samples");
    seconds += number_in(epoch, "seconds");
  }
  if (seconds > 0) {
    add("Samples per second", with_commas(samples / seconds));
    add("Training time", train::format_duration(seconds));
  }
  add("Parameters", with_commas(number_in(content.model, "total_params")));
  return html;
}

std::string curves(const Epochs& epochs) {
  if (epochs.empty()) return {};
  const auto curve = [&](const std::string& title, const std::string& key) {
    Curve made{title};
    for (const Config& epoch : epochs) {
      made.points.push_back({number_in(epoch, "epoch"), number_in(epoch, key)});
    }
    return made;
  };
  std::string html;
  const std::vector<std::string> names = logged_names(epochs);
  for (const std::string& name : names) {
    if (!is_metric(name)) continue;
    if (name.starts_with("val_") && std::ranges::count(names, name.substr(4)) > 0) continue;
    html += card(name, draw_chart({curve("training", name), curve("validation", "val_" + name)}));
  }
  html += card("learning rate", draw_chart({curve("last", "learning_rate")}, true));
  Curve rate = curve("samples per second", "samples");
  for (size_t i = 0; i < epochs.size(); ++i)
    rate.points[i].value /= number_in(epochs[i], "seconds");
  return html + card("throughput", draw_chart({rate}, true));
}

std::string describe_shapes(const Config& shapes) {
  std::string text;
  for (const Config& shape : shapes.as_list()) {
    std::string axes;
    for (const Config& axis : shape.as_list()) {
      axes += (axes.empty() ? "" : ", ") + (axis.is_null() ? "None" : to_string(axis));
    }
    text += (text.empty() ? "(" : ", (") + axes + ")";
  }
  return text;
}

std::string layer_table(const Config& model) {
  std::string html =
      "<div class=\"scroll\"><table><tr><th>Layer</th><th>Type</th><th>Output shape</th>"
      "<th class=\"number\">Parameters</th></tr>\n";
  for (const Config& layer : model.at("layers").as_list()) {
    html += fmt::format(
        "<tr><td>{}</td><td>{}</td><td>{}</td><td class=\"number\">{}</td></tr>\n",
        escape(layer.at("name").as_string()), escape(layer.at("class_name").as_string()),
        describe_shapes(layer.at("output_shapes")), with_commas(number_in(layer, "params")));
  }
  return html + fmt::format("</table></div><p>{} trainable parameters, and {} others.</p>\n",
                            with_commas(number_in(model, "trainable_params")),
                            with_commas(number_in(model, "non_trainable_params")));
}

std::string epoch_table(const Epochs& epochs) {
  if (epochs.empty()) return {};
  const std::vector<std::string> names = logged_names(epochs);
  std::string html = "<div class=\"scroll\"><table><tr>";
  for (const std::string& name : names) html += "<th class=\"number\">" + escape(name) + "</th>";
  const size_t first = epochs.size() - std::min(epochs.size(), kMostEpochRows);
  for (size_t i = first; i < epochs.size(); ++i) {
    html += "</tr>\n<tr>";
    for (const std::string& name : names) {
      const double value = number_in(epochs[i], name);
      const bool is_count = name == "epoch" || name == "samples";
      html += "<td class=\"number\">" + (is_count ? with_commas(value) : brief_number(value));
      html += "</td>";
    }
  }
  return card(first > 0 ? fmt::format("The last {} epochs", kMostEpochRows) : "Epochs",
              html + "</tr></table></div>\n");
}

}  // namespace

std::string report_page(const ReportContent& content) {
  const Epochs& epochs = content.history.at("epochs").as_list();
  std::string html = fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} &middot; Tahr</title>
<style>{}</style></head><body>
)",
                                 escape(content.name), kReportStyle);
  html += header(content) + row_of("figures", figures(content)) + row_of("curves", curves(epochs));
  if (content.classes) html += row_of("halves", class_cards(*content.classes, content.scored_rows));
  html += row_of("halves", card("Model", layer_table(content.model)) +
                               card("Settings", "<pre class=\"scroll\">" +
                                                    escape(content.settings) + "</pre>"));
  return html + row_of("halves", epoch_table(epochs)) + "</body></html>\n";
}

}  // namespace tahr::recipe
