#include "data/loading/loader.h"

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>

#include "core/fail.h"
#include "data/sources/source.h"
#include "support/errors.h"

namespace tahr::data {
namespace {

// Slow enough to be read in the background. A row's value is its number plus a draw from its key.
class SlowRows : public Source {
 public:
  explicit SlowRows(int64_t broken = -1)
      : Source(
            {.name = "slow", .rows = 90, .fields = {{"x", {1}, DType::Float32}}, .input_count = 1}),
        broken_(broken) {}

  void gather(size_t /*field*/, std::span<const int64_t> rows, std::span<const uint64_t> keys,
              Tensor& out) const override {
    std::this_thread::sleep_for(std::chrono::microseconds(400));
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] == broken_) reject("row {} is broken", rows[i]);
      out.values<float>()[i] =
          static_cast<float>(rows[i] + (keys.empty() ? 0 : keys[i] % 100 * 100));
    }
    rows_read += std::ssize(rows);
  }

  mutable std::atomic<int64_t> rows_read = 0;

 private:
  int64_t broken_;
};

const Layout kLayout = {.inputs = {{.shape = {1}}}};

std::vector<float> read_all(Loader& loader) {
  std::vector<float> values;
  while (const Batch* batch = loader.next()) {
    std::ranges::copy(batch->inputs[0].values<float>(), std::back_inserter(values));
  }
  return values;
}

TEST(Prefetch, ChangesNoValue) {
  const auto run = [](int64_t prefetch, int threads) {
    Loader loader(Dataset(std::make_shared<SlowRows>()), kLayout,
                  {.batch_size = 7,
                   .shuffle = true,
                   .training = true,
                   .prefetch = prefetch,
                   .threads = threads});
    loader.start(0);
    loader.request(5, 3, 3);
    loader.start(1, 4);
    return read_all(loader);
  };
  EXPECT_EQ(run(0, 1).size(), 90 + 62);
  EXPECT_EQ(run(1, 1), run(0, 1));
  EXPECT_EQ(run(6, 4), run(0, 1));
}

TEST(Prefetch, ReadsOnlyWhatIsAskedForAndNoFurtherAheadThanItMay) {
  const auto source = std::make_shared<SlowRows>();
  Loader loader(Dataset(source), kLayout, {.batch_size = 5, .prefetch = 2, .threads = 3});
  for (int64_t place = 0; place < 90; place += 10) loader.request(0, place, place + 5);
  loader.next();
  while (source->rows_read < 15) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(source->rows_read, 15);
  read_all(loader);
  EXPECT_EQ(source->rows_read, 45);
}

TEST(Prefetch, AFaultComesWithItsOwnBatch) {
  Loader loader(Dataset(std::make_shared<SlowRows>(25)), kLayout,
                {.batch_size = 10, .prefetch = 4, .threads = 2});
  loader.start(0);
  EXPECT_EQ(loader.next()->first_place, 0);
  EXPECT_EQ(loader.next()->first_place, 10);
  EXPECT_REJECTED(loader.next(), "row 25 is broken");
}

}  // namespace
}  // namespace tahr::data
