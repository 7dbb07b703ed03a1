#include <tahr/recipe/export.h>

#include "collective/world.h"
#include "recipe/events.h"
#include "recipe/exports/exporter.h"
#include "recipe/input_files.h"
#include "recipe/load_data.h"
#include "train/reporting/progress.h"

namespace tahr {

std::string export_model(const Model& model, const std::string& to, const std::string& format) {
  const recipe::ExportTarget target = recipe::ExportTarget::named(format, to);
  if (!collective::world().leads()) return {};
  const collective::Group::BusyScope exporting(collective::world());
  return recipe::Exporter(target).write(model);
}

void export_model(const Recipe& recipe, const std::string& to, const std::string& format,
                  const RunOptions& options) {
  const recipe::ExportTarget target = recipe::ExportTarget::named(format, to);
  if (!collective::world().leads()) return;
  const collective::Group::BusyScope exporting(collective::world());
  recipe::InputFiles(recipe).check_not_replaced_by(target.to);
  recipe::Exporter exporter(target);
  const std::string place = exporter.write(recipe::model_to_export(recipe.settings()));
  if (options.verbose) train::print_message("Saved " + place);
  recipe::emit(options, recipe::export_event(target.format, place));
}

}  // namespace tahr
