// Uses the library as a program under mpirun would. Each process writes what it saw to RANK.json.

#include <tahr/collective/processes.h>
#include <tahr/train/callbacks.h>

#include <cstdio>
#include <map>
#include <thread>

#include "collective/world.h"
#include "core/cores.h"
#include "core/fail.h"
#include "storage/files/file.h"
#include "storage/text/json.h"
#include "train/fixtures.h"

namespace tahr::test {
namespace {

Config describe(const Model& model, const History& history) {
  const std::vector<float> weights = weights_of(model);
  Config::List epochs;
  for (const Epoch& epoch : history.epochs)
    epochs.emplace_back(Config::Map(epoch.logs.begin(), epoch.logs.end()));
  return Config::Map{{"weights", Config::List(weights.begin(), weights.end())},
                     {"epochs", epochs},
                     {"steps", history.steps},
                     {"rate", model.scalar("learning_rate")}};
}

// Logs a value, changes the rate and stops, all on the last process only.
class Lonely : public Callback {
 public:
  std::vector<std::string> added_logs() const override { return {"own_loss"}; }

  void on_train_batch_end(Training& training, const Logs& /*logs*/) override {
    if (is_last_ && training.steps() == 3) training.model().set_scalar("learning_rate", 0.0625);
    if (is_last_ && training.steps() == 10) training.stop();
  }

  void on_epoch_end(Training& /*training*/, Epoch& epoch) override {
    if (is_last_) epoch.logs["own_loss"] = 7;
  }

 private:
  bool is_last_ = process_rank() == process_count() - 1;
};

Config callbacks(bool reversed) {
  Model model = classifier();
  model.initialize(process_rank());  // The first process's weights count.
  FitOptions options{
      .epochs = 9,
      .batch_size = 12,
      .validation_data = labelled_rows(23, 5),
      .callbacks = {EarlyStopping({.patience = 9}), std::make_shared<Lonely>(),
                    ReduceLROnPlateau({.monitor = "own_loss", .factor = 0.5, .patience = 1})},
      .distribute = {.replicas = 3}};
  if (reversed)
    std::rotate(options.callbacks.begin(), options.callbacks.begin() + 1, options.callbacks.end());
  return describe(model, quiet_fit(model, labelled_rows(31), options));
}

Config misbehave(const std::function<void()>& fault) {
  auto hooks = std::make_shared<Hooks>();
  hooks->batch_end = [&](Training& training) {
    if (process_rank() == 1 && training.steps() == 2) fault();
  };
  Model model = classifier();
  return describe(model,
                  quiet_fit(model, labelled_rows(200), {.callbacks = {hooks}, .timeout = 1}));
}

// Rows of 40 tokens, of which the last `words` are not padding.
int64_t bytes_for_a_step(int64_t vocabulary, int64_t words) {
  constexpr int64_t kRows = 64;
  RandomStream random(1);
  Tensor x(DType::Int32, {kRows, 40});
  for (int64_t i = 0; i < x.size(); ++i) {
    x.values<int32_t>()[i] =
        i % 40 < 40 - words ? 0 : static_cast<int32_t>(random.below(vocabulary));
  }
  Model model = sequential(
      Input({40}),
      Embedding({.input_dim = vocabulary, .output_dim = 64, .embeddings_initializer = "zeros"}),
      Flatten(), Dense({.units = 1}));
  model.compile({.optimizer = SGD(), .loss = "mse"});
  int64_t bytes = 0;
  auto hooks = std::make_shared<Hooks>();
  hooks->epoch_begin = [&](Training&) { bytes = -collective::world().bytes_sent(); };
  hooks->batch_end = [&](Training&) { bytes += collective::world().bytes_sent(); };
  quiet_fit(model, {x, Tensor::of({kRows, 1}, std::vector<float>(kRows, 1))},
            {.batch_size = kRows, .callbacks = {hooks}});
  return bytes;
}

// The bytes and messages that a step sends, with 1, 2 and 4 processes on each host.
Config count_messages() {
  collective::Group& world = collective::world();
  Config::List counts;
  for (const int on_host : {1, 2, 4}) {
    std::vector<collective::IndexRange> hosts;
    for (int rank = 0; rank < world.size(); rank += on_host)
      hosts.push_back({rank, rank + on_host});
    world.set_hosts(hosts);
    Model model = sequential(Input({260}), Dense({.units = 256, .use_bias = false}));
    model.compile({.optimizer = SGD(), .loss = "mse"});
    std::vector<std::pair<int64_t, int64_t>> sent;
    auto hooks = std::make_shared<Hooks>();
    hooks->batch_end = [&](Training&) {
      sent.emplace_back(world.bytes_sent(), world.messages_sent());
    };
    quiet_fit(model, {Tensor(DType::Float32, {32, 260}), Tensor(DType::Float32, {32, 256})},
              {.batch_size = 16, .callbacks = {hooks}});
    counts.emplace_back(
        Config::List{sent[1].first - sent[0].first, sent[1].second - sent[0].second});
  }
  return counts;
}

Config cores() { return Config::List{int64_t{process_count()}, std::ssize(allowed_processors())}; }

const std::map<std::string, std::function<Config()>> kProbes = {
    {"callbacks", [] { return Config::List{callbacks(false), callbacks(true)}; }},
    {"throw", [] { return misbehave([] { throw std::logic_error("a callback's own fault"); }); }},
    {"hang", [] { return misbehave([] { std::this_thread::sleep_for(std::chrono::hours(1)); }); }},
    {"messages", count_messages},
    {"cores", cores},
    {"traffic",
     [] { return Config::List{bytes_for_a_step(1'000'000, 4), bytes_for_a_step(400, 40)}; }},
};

}  // namespace
}  // namespace tahr::test

int main(int /*argc*/, char** argv) {
  try {
    const tahr::Config seen = tahr::test::kProbes.at(argv[1])();
    tahr::storage::write_file(fmt::format("{}.json", tahr::process_rank()),
                              tahr::storage::to_json(seen));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    // Open MPI 5 kills the other processes as soon as one has failed, before they can say why.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    return 1;
  }
}
