#pragma once

#include <tahr/recipe/recipe.h>

#include <string>

namespace tahr::recipe {

/// Whether a command's SOURCE, which is no Keras file, is a table and not a recipe.
bool is_table_source(const std::string& path);

/// A recipe that has a table for its data and no model gets one that suits the label, with a loss,
/// held-out rows and a rule to stop. The keys that the recipe sets are kept. Any other recipe is
/// returned as it is.
Recipe with_chosen_model(const Recipe& recipe);

}  // namespace tahr::recipe
