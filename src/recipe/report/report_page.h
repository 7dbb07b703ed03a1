#pragma once

#include <tahr/core/config.h>
#include <tahr/train/class_report.h>

#include <optional>
#include <string>

namespace tahr::recipe {

struct ReportContent {
  std::string name;
  std::string outcome;   ///< Such as "Finished".
  Config history;        ///< As in history.json.
  Config model;          ///< From nn::summary_data().
  std::string settings;  ///< The resolved recipe.
  int64_t replicas = 1;
  int processes = 1;
  std::string accelerator;  ///< Empty on the CPU back end.
  std::optional<ClassReport> classes;
  std::string scored_rows;  ///< The rows that `classes` scores: "test" or "validation".
};

/// One page, which loads nothing and runs no script.
std::string report_page(const ReportContent& content);

}  // namespace tahr::recipe
