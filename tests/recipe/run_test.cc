#include <gmock/gmock.h>
#include <tahr/tahr.h>

#include "storage/arrays/npy.h"
#include "storage/files/file.h"
#include "storage/helpers.h"
#include "storage/text/json.h"
#include "train/fixtures.h"

// The command line's tests cover these functions further.

namespace tahr::test {
namespace {

class RecipeRun : public storage::FolderTest {
 protected:
  Recipe small_recipe() const {
    const Dataset train = labelled_rows(20);
    const Dataset held_out = labelled_rows(7, 2);
    storage::write_npz(folder_ / "d.npz", {{"x_train", train.x()},
                                           {"y_train", train.y()},
                                           {"x_test", held_out.x()},
                                           {"y_test", held_out.y()}});
    storage::write_file(folder_ / "r.yaml",
                        "model: {input: [4], layers: [Dense: {units: 3, activation: softmax}]}\n"
                        "data: d.npz\nloss: sparse_categorical_crossentropy\nepochs: 4\n"
                        "callbacks: [LearningRateScheduler: {schedule: {0: 0.5, 2: 0.25}}]\n");
    return Recipe::load(folder_ / "r.yaml");
  }
};

TEST_F(RecipeRun, ReturnsWhatItSavesAndReports) {
  std::vector<std::string> events;
  const RunResult result =
      run(small_recipe(),
          {.run_dir = folder_ / "run", .verbose = false, .on_event = [&](const Config& event) {
             events.push_back(event.at("event").as_string());
           }});
  EXPECT_THAT(events, testing::ElementsAre("epoch", "epoch", "epoch", "epoch", "evaluate"));
  EXPECT_THAT(result.history["learning_rate"], testing::ElementsAre(0.5, 0.5, 0.25, 0.25));
  EXPECT_EQ(weights_of(load_model(folder_ / "run/model.keras")), weights_of(result.model));
  EXPECT_EQ(result.test->at("loss"), evaluate(result.model, labelled_rows(7, 2)).at("loss"));
}

TEST_F(RecipeRun, KeepsTheHistoryWhenACallbackThrows) {
  const auto hooks = std::make_shared<Hooks>();
  hooks->epoch_begin = [](Training& training) {
    if (training.epoch() == 2) throw std::logic_error("mine");
  };
  const RunOptions options{.run_dir = folder_ / "run", .verbose = false, .callbacks = {hooks}};
  EXPECT_THROW(run(small_recipe(), options), std::logic_error);
  EXPECT_EQ(storage::read_json(folder_ / "run/history.json").at("epochs").as_list().size(), 2);
  EXPECT_FALSE(std::filesystem::exists(folder_ / "run/model.keras"));
}

}  // namespace
}  // namespace tahr::test
