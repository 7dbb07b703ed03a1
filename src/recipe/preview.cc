#include <tahr/collective/processes.h>
#include <tahr/recipe/preview.h>

#include "core/fail.h"
#include "data/augment/augmenter.h"
#include "data/images/png_file.h"
#include "data/images/sheet.h"
#include "data/loading/load.h"
#include "data/sources/file_names.h"
#include "recipe/events.h"
#include "recipe/input_files.h"
#include "recipe/load_data.h"
#include "recipe/settings/augment_settings.h"
#include "recipe/settings/settings.h"
#include "storage/files/file.h"
#include "train/engine/bound_dataset.h"
#include "train/reporting/progress.h"

namespace tahr {
namespace {

void check_output(const Recipe& recipe, const std::string& output) {
  if (data::suffix_of(output) != ".png") reject("{}: a preview's name must end in .png", output);
  recipe::InputFiles(recipe).check_not_replaced_by(output);
  storage::check_writable(output);
}

}  // namespace

void preview(const Recipe& recipe, const std::string& output, const RunOptions& options) {
  const Config& settings = recipe.settings();
  Model model = recipe::build_model(settings);
  check_output(recipe, output);
  const DatasetParts parts =
      recipe::load_data(settings, model, nn::Mode::Train, options.threads).parts;
  const Dataset rows = data::training_rows(parts.for_training(), parts.options);
  train::lay_out(model, nn::Mode::Predict, rows);

  const recipe::AugmentSettings augment = recipe::read_augment(settings);
  const data::Sheet sheet =
      data::draw_sheet(rows, data::image_layout(rows, augment.steps.channels_first),
                       augment.random.has_value(), recipe::fit_options(settings).seed);
  if (process_rank() == 0) storage::write_file(output, data::encode_png(sheet.image));

  Config::List shown;
  for (const int64_t row : sheet.rows) {
    const std::string name = rows.row_name(row);
    shown.push_back(name.empty() ? Config(rows.source_row(row)) : Config(name));
  }
  recipe::emit(options,
               Config::Map{{"event", "preview"}, {"output", output}, {"rows", std::move(shown)}});
  if (options.verbose) train::print_message("Saved " + output);
}

}  // namespace tahr
