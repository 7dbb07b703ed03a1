#include <gmock/gmock.h>
#include <tahr/formats/keras.h>
#include <tahr/nn/layers.h>
#include <tahr/nn/losses.h>
#include <tahr/nn/optimizers.h>

#include <algorithm>

#include "nn/model/compile.h"
#include "nn/model/model_impl.h"
#include "storage/files/file.h"
#include "storage/helpers.h"
#include "storage/text/json.h"
#include "storage/zip/zip.h"
#include "support/cases.h"
#include "support/errors.h"
#include "support/tensors.h"

namespace tahr {
namespace {

using ::testing::StartsWith;

Model branching_model() {
  const Symbol tokens = Input({kUnknown}, DType::Int32, "tokens");
  const Symbol image = Input({5, 5, 1});
  const Layer shared = Dense({.units = 4, .kernel_constraint = MaxNorm()});
  const Model tower = sequential(Input({5, 5, 1}), Conv2D({.filters = 1, .kernel_size = 4}),
                                 BatchNormalization(), Flatten(), shared);
  const Symbol read = Bidirectional({.layer = LSTM({.units = 2})})(
      Embedding({.input_dim = 7, .output_dim = 3, .trainable = false})(tokens));
  const Symbol sum = Add()({shared(read), tower.as_layer()(image)});
  Model model = functional({tokens, image}, {sum, read});
  model.compile({.optimizer = RMSprop({.momentum = 0.5, .variant = "tf1"}),
                 .loss = Config::List{CategoricalCrossentropy({.from_logits = true}), "mse"},
                 .metrics = {"accuracy", "mae"}});
  return model;
}

Model perceptron(const Config& optimizer, int64_t units = 2) {
  Model model = sequential(Input({3}), Dense({.units = 5}), Dense({.units = units}));
  model.compile({.optimizer = optimizer, .loss = "mse"});
  return model;
}

std::vector<graph::VariablePtr> slots_of(const Model& model) {
  return model.impl().optimizer->slots(model.impl().network->trainable_weights());
}

/// As if it had been trained.
Model stirred(Model model) {
  model.initialize(5);
  RandomStream random(1);
  for (const auto& slot : slots_of(model)) slot->assign(test::random_tensor(random, slot->shape()));
  model.impl().optimizer->set_iterations(5'000'000'000);
  model.set_scalar("learning_rate", 0.0123);
  return model;
}

bool same_weights(const Model& a, const Model& b) {
  return std::ranges::equal(a.get_weights(), b.get_weights(), test::same_bits);
}

bool same_optimizer_state(const Model& a, const Model& b) {
  const auto value = [](const graph::VariablePtr& slot) { return slot->value(); };
  return nn::iterations(a) == nn::iterations(b) &&
         std::ranges::equal(slots_of(a), slots_of(b), test::same_bits, value, value);
}

class KerasFile : public storage::FolderTest {
 protected:
  std::string path(const char* name = "model") const { return folder_ / name; }

  std::string member(const char* name, const char* file = "model") const {
    return storage::ZipReader(path(file)).read(name, 1 << 20);
  }

  /// Reading a damaged file may succeed, or throw InputError naming it, and nothing else.
  void expect_read_or_refused(const std::function<void()>& read, uint64_t seed) const {
    try {
      read();
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), StartsWith(path("damaged"))) << "seed " << seed;
    }
  }
};

TEST_F(KerasFile, HoldsTheWholeModel) {
  Model model = stirred(branching_model());
  model.set_scalar("momentum", 0.25);
  model.set_preprocessing(Config::Map{{"classes", Config::List{"cat", "café"}}, {"scale", 0.5}});
  save(model, path());
  const Model loaded = load_model(path());

  EXPECT_TRUE(same_weights(loaded, model));
  EXPECT_TRUE(same_optimizer_state(loaded, model));
  EXPECT_EQ(loaded.summary(), model.summary());
  EXPECT_EQ(loaded.preprocessing(), model.preprocessing());
  EXPECT_EQ(nn::compile_options(loaded).optimizer, nn::compile_options(model).optimizer);

  save(loaded, path("again"));
  for (const char* name : {"config.json", "model.weights.h5", "tahr.json"}) {
    EXPECT_TRUE(member(name) == member(name, "again")) << name;
  }
}

TEST_F(KerasFile, AModelNeedNotBeCompiled) {
  const Model model = sequential(Input({3}), Dropout({.rate = 0.5}));
  save(model, path());
  EXPECT_TRUE(nn::compile_options(load_model(path())).optimizer.is_null());
  save_weights(model, path());
  Model other = perceptron("sgd");
  EXPECT_REJECTED(load_weights(other, path()), path());
}

TEST_F(KerasFile, WeightsBringOnlyTheirOwnOptimizersState) {
  const Model model = stirred(perceptron("adam"));
  for (const auto write : {save_weights, save}) {
    write(model, path());
    Model same = perceptron("adam");
    load_weights(same, path());
    EXPECT_TRUE(same_weights(same, model));
    EXPECT_TRUE(same_optimizer_state(same, model));

    Model other = perceptron("adadelta");
    load_weights(other, path());
    EXPECT_TRUE(same_weights(other, model));
    EXPECT_TRUE(same_optimizer_state(other, perceptron("adadelta")));
  }
}

TEST_F(KerasFile, WeightsThatDoNotFitChangeNothing) {
  save_weights(stirred(perceptron("adam", 4)), path());
  Model model = perceptron("adam");
  EXPECT_REJECTED(load_weights(model, path()),
                  "layer 'dense_1' (Dense) needs a kernel of shape (5, 2), but "
                  "'layers/dense_1/vars/0' has shape (5, 4)");
  EXPECT_TRUE(same_weights(model, perceptron("adam")));
  EXPECT_EQ(nn::iterations(model), 0);
}

TEST_F(KerasFile, SurvivesDamagedWeights) {
  Model model = perceptron("adam");
  save_weights(model, path());
  const std::string sound = storage::read_file(path());
  testing::internal::CaptureStderr();
  for (const uint64_t seed : test::seeds(0, 300)) {
    RandomStream random(seed);
    std::string bytes = sound;
    for (int i = 0; i < 8; ++i)
      bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.bits());
    if (seed % 10 == 0) bytes.resize(random.below(std::ssize(bytes)));
    storage::write_file(path("damaged"), bytes);
    expect_read_or_refused([&] { load_weights(model, path("damaged")); }, seed);
  }
  // HDF5 prints nothing, but ASan reports each impossible size that HDF5 asks it for.
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex("(==[0-9]+==WARNING: [A-Za-z]+ failed to allocate [^\n]*\n)*"));
}

void collect_values(Config& config, std::vector<Config*>& values) {
  values.push_back(&config);
  if (config.is_list()) {
    for (const Config& item : config.as_list()) collect_values(const_cast<Config&>(item), values);
  } else if (config.is_map()) {
    for (const auto& entry : config.as_map()) collect_values(config[entry.first], values);
  }
}

TEST_F(KerasFile, SurvivesAnyValueInItsConfig) {
  save(branching_model(), path());
  const Config sound = storage::parse_json(member("config.json"), "");
  const std::string metadata = member("metadata.json");
  const std::string weights = member("model.weights.h5");
  const Config::List odd = {Config(),     -1,    0,     1,    2'000'000'000,
                            INT64_MIN,    1e300, "add", true, Config::List(),
                            Config::Map()};
  for (const uint64_t seed : test::seeds(0, 300)) {
    RandomStream random(seed);
    Config config = sound;
    std::vector<Config*> values;
    collect_values(config, values);
    const Config replacement = seed % 4 == 0 ? *values[random.below(std::ssize(values))]
                                             : odd[random.below(std::ssize(odd))];
    *values[random.below(std::ssize(values))] = replacement;
    storage::write_zip(path("damaged"), {{"metadata.json", metadata},
                                         {"config.json", storage::to_json(config)},
                                         {"model.weights.h5", weights}});
    expect_read_or_refused([&] { nn::compile_problems(load_model(path("damaged"))); }, seed);
  }
}

}  // namespace
}  // namespace tahr
