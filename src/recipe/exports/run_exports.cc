#include "recipe/exports/run_exports.h"

#include <algorithm>

#include "core/config_check.h"
#include "core/fail.h"
#include "core/trace.h"
#include "recipe/settings/settings.h"
#include "recipe/shell_word.h"
#include "storage/files/file.h"
#include "storage/s3/url.h"

namespace tahr::recipe {
namespace {

namespace fs = std::filesystem;

ExportTarget read_target(const Config& entry, const fs::path& folder) {
  if (!entry.is_string() && !entry.is_map()) {
    reject_at(entry, fmt::format("expected an export, such as {{format: saved-model, to: PATH}}, "
                                 "got {}",
                                 to_string(entry)));
  }
  if (entry.is_map()) check_keys(entry, {"format", "to"});
  const Config* to = entry.is_map() ? given(entry, "to") : &entry;
  const Config* format = entry.is_map() ? given(entry, "format") : nullptr;
  if (to == nullptr || to->as_string().empty()) {
    reject_at(entry, "an export needs 'to', a path or an s3:// URL, and it is missing or empty");
  }
  const std::string name = format != nullptr ? format->as_string() : "";
  return reported_at(
      entry, [&] { return ExportTarget::named(name, path_under(to->as_string(), folder)); });
}

std::string anchored(const std::string& path) {
  return storage::s3::is_url(path) ? path : fs::absolute(path).string();
}

}  // namespace

std::vector<ExportTarget> export_targets(const Config& settings, const fs::path& folder) {
  std::vector<ExportTarget> targets;
  Checks checks;
  if (const Config* output = given(settings, "output");
      output != nullptr && storage::s3::is_url(output->as_string())) {
    checks.run([&] { targets.push_back(read_target(*output, folder)); });
  }
  if (const Config* entries = given(settings, "export")) {
    for (const Config& entry :
         entries->is_list() ? entries->as_list() : Config::List(1, *entries)) {
      checks.run([&] { targets.push_back(read_target(entry, folder)); });
    }
  }
  checks.throw_if_failed();
  return targets;
}

RunExports::RunExports(const std::vector<ExportTarget>& targets, std::vector<fs::path> reserved,
                       const InputFiles& inputs) {
  for (const ExportTarget& target : targets) {
    const bool is_as_saved = target.format == "keras" && target.to.ends_with(".keras");
    const auto is_target = [&](const fs::path& path) {
      return storage::is_same_file(path, target.to);
    };
    if (!is_as_saved && std::ranges::any_of(reserved, is_target)) {
      reject("{}: the run writes this already; export to another name", target.to);
    }
    reserved.emplace_back(target.to);
    exporters_.emplace_back(target);
    inputs.check_not_replaced_by(target.to);
  }
}

void RunExports::check(const Model& model) const {
  Checks checks;
  for (const Exporter& exporter : exporters_) {
    checks.run([&] { check_exportable(model, exporter.target()); });
  }
  checks.throw_if_failed();
}

void RunExports::write(const Model& model, Recorder& recorder,
                       const std::function<std::string()>& keep) {
  std::string faults;
  std::vector<ExportTarget> failed;
  for (Exporter& exporter : exporters_) {
    const ExportTarget& target = exporter.target();
    if (recorder.has_exported(target.format, target.to)) continue;
    const trace::LongSpan span("export");
    std::string place;
    try {
      // A run may have been killed before it recorded an export, or exported by hand since.
      place = exporter.write(model, /*may_be_there=*/recorder.was_finished_before());
    } catch (const std::exception& error) {
      faults += fmt::format("cannot export: {}\n", error.what());
      failed.push_back(target);
      continue;
    }
    recorder.record_export(target.format, target.to, place);
  }
  if (failed.empty()) return;

  const std::string kept = anchored(keep());
  faults += fmt::format("The trained model is kept in {}. To try again, run:", kept);
  for (const auto& [format, to] : failed) {
    faults += fmt::format("\n  tahr export {} --format {} --to {}", shell_word(kept), format,
                          shell_word(anchored(to)));
  }
  throw Error(faults);
}

}  // namespace tahr::recipe
