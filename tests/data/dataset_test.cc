#include <tahr/data/load.h>

#include <cmath>
#include <numeric>
#include <set>

#include "core/random.h"
#include "data/loading/class_labels.h"
#include "data/loading/loader.h"
#include "storage/helpers.h"

namespace tahr::data {
namespace {

using storage::refusal;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename T>
std::vector<T> list(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

Tensor column(const std::vector<double>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

// Row i has the input (2i, 2i + 1) and the target i.
Dataset counting(int64_t rows) {
  Tensor x(DType::Int64, {rows, 2});
  Tensor y(DType::Int32, {rows});
  std::iota(x.values<int64_t>().begin(), x.values<int64_t>().end(), 0);
  std::iota(y.values<int32_t>().begin(), y.values<int32_t>().end(), 0);
  return {x, y};
}

TEST(Dataset, SlicesShareTheTensors) {
  Tensor x = column({0, 1, 2, 3, 4});
  const Dataset middle = Dataset(x).slice(1, 5).slice(1, 3);
  x.values<double>()[2] = 9;
  EXPECT_THAT(list<double>(middle.x()), ElementsAre(9, 3));
  EXPECT_THAT(refusal([&] { middle.slice(1, 3); }), HasSubstr("not among its 2 rows"));
  EXPECT_THAT(refusal([&] { middle.y(); }), HasSubstr("no target 0"));
  EXPECT_THAT(refusal([&] { Dataset(x, column({1})); }), HasSubstr("5 rows, but 'y' has 1"));
  EXPECT_THAT(refusal([] { Dataset().name(); }), HasSubstr("holds nothing"));
}

TEST(Dataset, SplitsAsKerasDoes) {
  const auto [train, val] = counting(7).split(0.2);
  EXPECT_THAT(list<int32_t>(train.y()), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(list<int32_t>(val.y()), ElementsAre(5, 6));
  EXPECT_EQ(counting(10).split(0.8).first.size(), 1);  // 10 * (1 - 0.8) is just under 2.
  EXPECT_THAT(refusal([] { counting(2).split(0.6); }),
              HasSubstr("none of its 2 rows for training"));
  EXPECT_THAT(refusal([] { counting(2).split(NAN); }), HasSubstr("between 0 and 1"));
}

TEST(Dataset, ScalesOnlyInputs) {
  const Dataset scaled = counting(3).slice(1, 3).scaled(0.5, -1);
  EXPECT_THAT(list<float>(scaled.x()), ElementsAre(0, 0.5, 1, 1.5));
  EXPECT_THAT(list<int32_t>(scaled.y()), ElementsAre(1, 2));
  EXPECT_THAT(refusal([&] { conform(scaled, {{{.shape = {2}, .dtype = DType::Int32}}}); }),
              HasSubstr("scale and offset cannot apply to 'x'"));
}

TEST(Dataset, PartsArePicked) {
  const DatasetParts all = {counting(1), counting(2), counting(3)};
  EXPECT_EQ(all.for_training().size(), 1);
  EXPECT_EQ(all.for_validation().size(), 2);
  EXPECT_EQ(all.for_evaluation().size(), 3);
  EXPECT_EQ((DatasetParts{.train = all.train, .test = all.test}).for_validation().size(), 3);
  EXPECT_EQ((DatasetParts{.train = all.train, .val = all.val}).for_evaluation().size(), 2);
  EXPECT_EQ(DatasetParts{.train = all.train}.for_validation().size(), 1);
  EXPECT_THAT(refusal([&] { DatasetParts{.test = all.test}.for_training(); }),
              HasSubstr("has no train part"));
}

Shape fitted(Shape stored, const Shape& wanted) {
  stored.insert(stored.begin(), 9);
  const Dataset dataset({Tensor(DType::UInt8, stored)}, {}, "d.npz");
  return conform(dataset, {{{.name = "image", .shape = wanted}}}).inputs[0].shape;
}

TEST(Conform, SuppliesAndMovesAnAxisOfSizeOne) {
  for (const Shape& stored : {Shape{3, 4}, Shape{3, 4, 1}, Shape{1, 3, 4}}) {
    for (const Shape& wanted : {Shape{3, 4}, Shape{3, 4, 1}, Shape{1, 3, 4}}) {
      EXPECT_EQ(fitted(stored, wanted), wanted);
    }
    EXPECT_EQ(fitted(stored, {kUnknown, kUnknown, 1}), (Shape{3, 4, 1}));
    EXPECT_EQ(fitted(stored, {1, kUnknown, kUnknown}), (Shape{1, 3, 4}));
  }
  EXPECT_EQ(fitted({}, {1}), Shape{1});
  EXPECT_EQ(fitted({1}, {}), Shape{});
}

TEST(Conform, RefusesAnyOtherDifference) {
  EXPECT_EQ(
      refusal([] { fitted({3, 4}, {4, 3, 1}); }),
      "d.npz: 'x' has the shape (9, 3, 4), but the model's input 'image' takes (None, 4, 3, 1)");
  EXPECT_THROW(fitted({3, 4}, {12}), InputError);
  EXPECT_THROW(fitted({2, 3, 4}, {3, 4, 2}), InputError);
  EXPECT_THROW(fitted({5, 3}, {kUnknown, kUnknown, 3}), InputError);
  const Slot pair = {.shape = {2}};
  EXPECT_THAT(refusal([&] { conform(counting(1), {{pair, pair}}); }),
              HasSubstr("has 1 input, but the model takes 2"));
  EXPECT_THAT(refusal([&] { conform(Dataset(counting(1).x()), {{pair}, {Slot()}}); }),
              HasSubstr("has no labels"));
  EXPECT_THAT(refusal([&] { conform(counting(0), {{pair}}); }), HasSubstr("has no rows"));
}

TEST(CheckRows, NamesTheCause) {
  const auto cause = [](double value, const Slot& slot) {
    return refusal([&] { check_rows(Dataset(column({0, 1, value})), {{slot}}); });
  };
  const Slot label = {.range = ValueRange{"label", 0, 9}};
  const Slot chance = {.range = ValueRange{"label", 0, 1, false}};
  EXPECT_EQ(cause(10, label),
            "the data: row 2 of 'x' holds the label 10, but the model takes 0 to 9");
  EXPECT_THAT(cause(-1, label), HasSubstr("the label -1"));
  EXPECT_THAT(cause(1.5, label), HasSubstr("1.5, but the model takes whole numbers"));
  EXPECT_THAT(cause(NAN, {}), HasSubstr("holds NaN"));
  EXPECT_THAT(cause(-INFINITY, {}), HasSubstr("holds an infinite value"));
  EXPECT_THAT(cause(1e300, {}), HasSubstr("the value 1e+300"));
  EXPECT_THAT(cause(3e9, {.dtype = DType::Int32}), HasSubstr("the value 3000000000"));
  EXPECT_EQ(cause(9, label), refusal([] {}));
  EXPECT_EQ(cause(0.5, chance), refusal([] {}));
}

TEST(CheckRows, NamesTheFirstBadRowAsTheFileCountsIt) {
  const Dataset dataset = counting(10'000).slice(100, 10'000);
  Layout layout = {{{.shape = {2}, .range = ValueRange{"token", 0, 18'000}}},
                   {{.range = ValueRange{"label", 0, 9500}}}};
  EXPECT_THAT(refusal([&] { check_rows(dataset, layout); }),
              HasSubstr("row 9000 of 'x' (element 1) holds the token 18001"));
  layout.targets[0].range->highest = 4999;
  EXPECT_THAT(refusal([&] { check_rows(dataset, layout); }), HasSubstr("row 5000 of 'y' holds"));
}

TEST(Warnings, SortedClassesAndRawPixels) {
  const auto sorted = [](const Tensor& y) { return is_sorted_by_class({y, y}); };
  EXPECT_TRUE(sorted(column({1, 1, 0, 0})));
  EXPECT_TRUE(sorted(Tensor::of<float>({4, 2}, {1, 0, 1, 0, 0, 1, 0, 1})));
  EXPECT_FALSE(sorted(column({0, 1, 1, 0})));
  EXPECT_FALSE(sorted(column({1, 1, 1, 1})));
  EXPECT_FALSE(sorted(column({1, 2, 3, 4})));
  EXPECT_FALSE(sorted(column({0.5, 0.5, 1.5, 1.5})));
  const Dataset images(Tensor(DType::UInt8, {1, 2, 2}));
  EXPECT_TRUE(has_raw_pixels(images));
  EXPECT_FALSE(has_raw_pixels(images.scaled(0.1)));
  EXPECT_FALSE(has_raw_pixels(counting(1)));
}

struct Epoch {
  std::vector<int32_t> rows;
  std::vector<std::pair<int32_t, int32_t>> keys;
  std::set<const void*> buffers;
  int64_t steps = 0;
};

// Also checks that each row's input came with its target.
Epoch run_epoch(const Dataset& dataset, LoaderOptions options, int64_t number, int64_t step = 0) {
  Loader loader(dataset, {{{.shape = {2, 1}}}, {{.dtype = DType::Int32}}}, options);
  loader.start(number, step);
  Epoch epoch;
  while (const Batch* batch = loader.next()) {
    EXPECT_EQ(batch->inputs[0].shape(), (Shape{batch->rows, 2, 1}));
    EXPECT_EQ(batch->keys.shape(), (Shape{batch->rows, 2}));
    EXPECT_EQ(batch->first_place, (step + epoch.steps++) * options.batch_size);
    const std::span keys = batch->keys.values<int32_t>();
    for (int64_t i = 0; i < batch->rows; ++i) {
      epoch.rows.push_back(batch->targets[0].values<int32_t>()[i]);
      epoch.keys.emplace_back(keys[2 * i], keys[2 * i + 1]);
      EXPECT_EQ(batch->inputs[0].values<float>()[2 * i + 1], 2 * epoch.rows.back() + 1);
    }
    epoch.buffers.insert(batch->inputs[0].data());
  }
  EXPECT_EQ(step + epoch.steps, loader.steps());
  return epoch;
}

TEST(Loader, UsesEachRowOnceWhateverTheBatchAndTheFirstStep) {
  RandomStream random(3);
  for (int trial = 0; trial < 100; ++trial) {
    const int64_t rows = 1 + random.below(40);
    const Dataset dataset = counting(rows + 5).slice(3, rows + 3);
    const LoaderOptions options = {1 + random.below(45), trial % 2 == 0, random.bits()};
    const Epoch whole = run_epoch(dataset, options, trial);
    const std::vector<int32_t> stored = list<int32_t>(dataset.y());
    EXPECT_TRUE(options.shuffle ? std::ranges::is_permutation(whole.rows, stored)
                                : whole.rows == stored);
    EXPECT_EQ(whole.buffers.size(), 1);

    const Epoch one_by_one = run_epoch(dataset, {1, options.shuffle, options.seed}, trial);
    EXPECT_EQ(one_by_one.rows, whole.rows);
    EXPECT_EQ(one_by_one.keys, whole.keys);

    const int64_t step = random.below(whole.steps + 1);
    const Epoch rest = run_epoch(dataset, options, trial, step);
    const int64_t skipped = std::min(rows, step * options.batch_size);
    EXPECT_EQ(rest.rows, std::vector(whole.rows.begin() + skipped, whole.rows.end()));
    EXPECT_EQ(rest.keys, std::vector(whole.keys.begin() + skipped, whole.keys.end()));
  }
}

TEST(Loader, EachSeedAndEpochHasItsOwnOrderAndKeys) {
  std::set<std::vector<int32_t>> orders;
  std::set<std::pair<int32_t, int32_t>> keys;
  for (uint64_t i = 0; i < 9; ++i) {
    const Epoch epoch = run_epoch(counting(50), {8, true, i / 3}, static_cast<int64_t>(i % 3));
    orders.insert(epoch.rows);
    keys.insert(epoch.keys.begin(), epoch.keys.end());
  }
  EXPECT_EQ(orders.size(), 9);
  EXPECT_EQ(keys.size(), 9 * 50);
  EXPECT_THAT(refusal([] { run_epoch(counting(1), {0}, 0); }), HasSubstr("batch_size"));
}

TEST(Text, PadSequences) {
  const std::vector<std::vector<int32_t>> rows = {{1, 2, 3}, {}, {4}};
  EXPECT_THAT(list<int32_t>(pad_sequences(rows)), ElementsAre(1, 2, 3, 0, 0, 0, 0, 0, 4));
  EXPECT_THAT(list<int32_t>(pad_sequences(rows, {.maxlen = 2})), ElementsAre(2, 3, 0, 0, 0, 4));
  EXPECT_THAT(list<int32_t>(pad_sequences(rows, {2, "post", "post", -1})),
              ElementsAre(1, 2, -1, -1, 4, -1));
  EXPECT_EQ(pad_sequences({}).shape(), (Shape{0, 0}));
}

TEST(Text, WordIndexMindsTheOffset) {
  const WordIndex index(WordIndex::Ranks{{"the", 1}, {"film", 2}});
  EXPECT_EQ(index.token("film"), 5);
  EXPECT_EQ(index.token("movie"), WordIndex::kUnknownWord);
  EXPECT_EQ(index.decode(std::vector{0, 0, 1, 4, 2, 5, 99}), "[START] the [OOV] film [OOV]");
}

}  // namespace
}  // namespace tahr::data
