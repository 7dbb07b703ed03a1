#include <gmock/gmock.h>
#include <tahr/data/compose.h>
#include <tahr/recipe/data.h>

#include <filesystem>

#include "storage/environment.h"
#include "storage/files/file.h"
#include "support/errors.h"
#include "train/fixtures.h"

namespace tahr::test {
namespace {

double loss_on(const Model& model, const Dataset& rows) {
  return evaluate(model, rows, {.verbose = false}).at("loss");
}

Dataset table(const std::string& text, const DataOptions& options) {
  const auto path = std::filesystem::temp_directory_path() / (storage::unique_token() + ".csv");
  storage::write_file(path, text);
  Dataset rows = load_dataset(path.string(), options).train;
  std::filesystem::remove(path);
  return rows;
}

TEST(Preprocessing, AreScaledOnce) {
  Model model = classifier();
  const Dataset raw = labelled_rows(20);
  const Dataset scaled = raw.scaled(3, 1);
  const double expected = loss_on(model, scaled);
  model.set_preprocessing(Config::Map{{"scale", 3}, {"offset", 1}});
  const Dataset copied =
      map_rows(scaled, [](auto in, auto out, auto) { std::ranges::copy(in, out.begin()); });
  for (const Dataset& rows : {raw, scaled, copied}) EXPECT_EQ(loss_on(model, rows), expected);

  Model outer = sequential(Input({4}), model.as_layer());
  outer.compile({.loss = "sparse_categorical_crossentropy"});
  EXPECT_EQ(loss_on(outer, raw), expected);
}

TEST(Preprocessing, FitGivesTheModelWhatWasDoneToItsRows) {
  Model model = classifier();
  const Dataset rows =
      table("a,b,c,d,y\n1,20,3,4,x\n5,60,7,9,y\n2,10,0,1,z\n", {.normalize = true});
  quiet_fit(model, rows, {});
  const std::string turned = "d,c,b,a,y\n9,7,60,5,y\n";
  EXPECT_EQ(loss_on(model, table(turned, data_options(model))), loss_on(model, rows.slice(1, 2)));
  EXPECT_REJECTED(loss_on(model, table(turned, {})), "data_options()");
}

}  // namespace
}  // namespace tahr::test
