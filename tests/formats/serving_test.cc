#include "formats/serving.h"

#include <gmock/gmock.h>
#include <tahr/nn/layers.h>

#include "formats/serving/listing.h"
#include "formats/serving/onnx/onnx_file.h"
#include "storage/checksums/crc32c.h"
#include "support/errors.h"

namespace tahr::formats {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<std::string> names_of(const std::vector<ExportedFile>& files) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const ExportedFile& file : files) names.push_back(file.name);
  return names;
}

Model classifier() {
  Model model = sequential(Input({40}), Dense({.units = 30}));
  model.set_preprocessing(Config::Map{{"class_names", Config::List{"a", "b"}}});
  return model;
}

TEST(Serving, ListsLastTheFileThatMarksAnExportAsWhole) {
  EXPECT_THAT(
      names_of(saved_model_files(classifier())),
      ElementsAre("variables/variables.data-00000-of-00001", "variables/variables.index",
                  "assets.extra/tahr.json", "assets.extra/class_names.txt", "saved_model.pb"));
  EXPECT_THAT(names_of(onnx_files(classifier(), "v1.2.onnx")),
              ElementsAre("v1.2.tahr.json", "v1.2.class_names.txt", "v1.2.onnx"));
}

TEST(Serving, CanPutASavedModelsWeightsInItsGraph) {
  const Model model = classifier();
  const std::vector<ExportedFile> files = saved_model_files(model, WeightsPlace::Graph);
  EXPECT_THAT(names_of(files), ElementsAre("assets.extra/tahr.json", "assets.extra/class_names.txt",
                                           "saved_model.pb"));
  EXPECT_THAT(files.back().bytes, HasSubstr(serving::bytes_of(model.get_weights()[0])));
}

TEST(Serving, PutsLargeOnnxWeightsInAFileOfTheirOwn) {
  const Model model = classifier();
  const std::string kernel(serving::bytes_of(model.get_weights()[0]));
  EXPECT_THAT(onnx_files(model, "m.onnx").back().bytes, HasSubstr(kernel));
  const std::vector<ExportedFile> files = serving::onnx_files(model, "m.onnx", kernel.size());
  ASSERT_EQ(files.size(), 4);
  EXPECT_EQ(files[2].name, "m.weights.bin");
  EXPECT_EQ(files[2].bytes, kernel);
  EXPECT_THAT(files[3].bytes, HasSubstr("m.weights.bin"));
  EXPECT_THAT(files[3].bytes, Not(HasSubstr(kernel)));
}

TEST(Serving, RefusesPreprocessingThatDoesNotFit) {
  Model model = classifier();
  const Config three = Config::List{1, 2, 3};
  model.set_preprocessing(Config::Map{{"normalize", true}, {"mean", three}, {"stddev", three}});
  EXPECT_REJECTED(saved_model_files(model), "3 features");
  Model of_tokens = sequential(Input({4}, DType::Int32), Dense({.units = 1}));
  of_tokens.set_preprocessing(Config::Map{{"scale", 2}});
  EXPECT_REJECTED(onnx_files(of_tokens, "m.onnx"), "integers");
}

TEST(Crc32c, GivesItsCheckValue) {
  EXPECT_EQ(storage::crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(storage::crc32c(std::string(32, '\xff')), 0x62a8ab43);
}

}  // namespace
}  // namespace tahr::formats
