#include <tahr/data/augment.h>
#include <tahr/data/compose.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "core/random.h"
#include "data/augment/augmenter.h"
#include "data/layout.h"
#include "data/loading/class_labels.h"
#include "data/sources/sources.h"
#include "storage/arrays/npy.h"
#include "storage/arrays/npy_header.h"
#include "storage/files/file.h"
#include "storage/helpers.h"
#include "support/errors.h"

namespace tahr::data {
namespace {

using ::testing::ElementsAre;

std::vector<float> floats(const Tensor& tensor) {
  const Tensor cast = tensor.cast(DType::Float32);
  return {cast.values<float>().begin(), cast.values<float>().end()};
}

// The input is the row's number.
Dataset labelled(const std::vector<float>& labels) {
  std::vector<float> rows(labels.size());
  std::iota(rows.begin(), rows.end(), 0);
  return {Tensor::of({std::ssize(rows)}, rows), Tensor::of({std::ssize(rows)}, labels)};
}

std::vector<float> in_training(const Dataset& data, std::vector<int64_t> rows,
                               const std::vector<uint64_t>& keys) {
  Tensor out(DType::Float32, {std::ssize(rows), element_count(data.input_shapes()[0])});
  for (int64_t& row : rows) row = data.source_row(row);
  data.source().gather(0, rows, keys, out);
  return floats(out);
}

Dataset noise(int64_t rows, const Shape& shape) {
  return generate_rows(rows, {{shape, [](int64_t row, std::span<float> out) {
                                 RandomStream random(row);
                                 for (float& value : out)
                                   value = static_cast<float>(random.below(256));
                               }}});
}

TEST(Select, ComposesWithSlicesAndWeights) {
  const Dataset picked = labelled({5, 6, 7, 8, 9}).slice(1, 5).select({3, 0, 0, 2}).slice(1, 4);
  EXPECT_THAT(floats(picked.y()), ElementsAre(6, 6, 8));
  const Dataset weighted = picked.weighted(Tensor::of<float>({3}, {1, 2, 3})).select({2, 1});
  EXPECT_THAT(floats(weighted.y()), ElementsAre(8, 6));
  EXPECT_THAT(floats(weighted.scaled(2).sample_weight()), ElementsAre(3, 2));
  EXPECT_EQ(weighted.target_shapes().size(), 1);
  EXPECT_REJECTED(picked.select({3}), "row 3 is not among its 3 rows");
}

TEST(StratifiedSplit, HoldsOutTheLastOfEachClass) {
  const Dataset sorted = labelled({0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2});
  EXPECT_TRUE(is_sorted_by_class(sorted));
  EXPECT_FALSE(is_sorted_by_class(sorted.stratified()));
  const auto [kept, held] = sorted.stratified().scaled(2).split(0.45);
  EXPECT_THAT(floats(kept.x()), ElementsAre(0, 2, 4, 12, 14, 20));
  EXPECT_THAT(floats(held.x()), ElementsAre(6, 8, 10, 16, 18));
  EXPECT_REJECTED(labelled({0, 0.5, 1}).stratified().split(0.5), "row 1 of 'y'");
  EXPECT_REJECTED(labelled({0, 1, 2}).stratified().split(0.5), "no class has a second row");
}

TEST(StratifiedSplit, GivesEachClassItsShareAndEachRowOneSide) {
  RandomStream random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<float> labels(30 + random.below(100));
    for (float& label : labels) label = static_cast<float>(random.below(1 + random.below(6)));
    const double share = 0.1 + 0.6 * random.uniform();
    const auto [kept, held] = labelled(labels).stratified().split(share);
    std::set<float> rows;
    for (const Dataset& side : {kept, held}) {
      for (const float row : floats(side.x())) EXPECT_TRUE(rows.insert(row).second);
    }
    EXPECT_EQ(rows.size(), labels.size());
    for (const float label : std::set(labels.begin(), labels.end())) {
      EXPECT_GT(std::ranges::count(floats(kept.y()), label), 0);
      EXPECT_NEAR(std::ranges::count(floats(held.y()), label),
                  share * std::ranges::count(labels, label), 2);
    }
  }
}

TEST(OwnTransforms, ComposeAndDrawApart) {
  const Dataset made =
      generate_rows(4, {{{1}, [](int64_t row, std::span<float> out) { out[0] = 10.0F * row; }}});
  const auto append_draw = [](std::span<const float> in, std::span<float> out,
                              std::optional<uint64_t> seed) {
    std::ranges::copy(in, out.begin());
    if (seed) out.back() = static_cast<float>(1 + *seed % 1'000'000);
  };
  const Dataset data =
      map_rows(map_rows(made.slice(1, 4), append_draw, {Shape{2}}), append_draw, {Shape{3}})
          .select({2, 0});
  EXPECT_THAT(floats(data.x()), ElementsAre(30, 0, 0, 10, 0, 0));
  const std::vector<float> drawn = in_training(data, {1}, {7});
  EXPECT_EQ(drawn[0], 10);
  EXPECT_EQ(std::set({0.0F, drawn[1], drawn[2]}).size(), 3);
  EXPECT_REJECTED(map_rows(made, append_draw, {.input = 1}), "no input 1");
  EXPECT_REJECTED(map_rows(made, append_draw, {Shape{kUnknown}}), "every axis");
  EXPECT_REJECTED(generate_rows(2, {{{1}, nullptr}}), "'x' has no function");
}

TEST(Augment, DependsOnlyOnTheRowAndItsKey) {
  const Dataset plain = noise(3, {6, 7, 3});
  const Dataset data = augment(plain, {.rotation_range = 30, .channel_shift_range = 9});
  EXPECT_EQ(floats(data.x()), floats(plain.x()));
  std::vector<float> apart = in_training(data, {2}, {11});
  EXPECT_NE(apart, in_training(plain, {2}, {11}));
  EXPECT_NE(apart, in_training(data, {2}, {12}));
  std::ranges::copy(in_training(data, {0}, {5}), std::back_inserter(apart));
  EXPECT_EQ(in_training(data, {2, 0}, {11, 5}), apart);
  EXPECT_EQ(in_training(augment(plain, {}), {1}, {3}), in_training(plain, {1}, {3}));
  EXPECT_REJECTED(augment(noise(2, {6}), {}), "expected images");
  EXPECT_REJECTED(augment(plain, {.zoom_range = 1.5}), "zoom_range");
}

TEST(Augment, DrawsFillTheirRanges) {
  const Augmenter augmenter({.rotation_range = 8,
                             .width_shift_range = 0.1,
                             .height_shift_range = ShiftRange::one_of({2, 3}),
                             .brightness_range = {{0.5, 2}},
                             .shear_range = 5,
                             .zoom_range = {0.7, 1.1},
                             .channel_shift_range = 20,
                             .horizontal_flip = true},
                            {{10, 40}}, true);
  const std::vector<std::pair<double, double>> ranges = {{-8, 8},    {-4, 4},    {-3, 3}, {-5, 5},
                                                         {0.7, 1.1}, {0.7, 1.1}, {0, 1},  {0, 0},
                                                         {-20, 20},  {0.5, 2}};
  std::vector<std::vector<double>> drawn(ranges.size());
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    const ImageChange c = augmenter.draw(seed);
    EXPECT_NE(c.zoom_x, c.zoom_y);
    size_t i = 0;
    for (const double value :
         {c.rotation, c.shift_x, c.shift_y, c.shear, c.zoom_x, c.zoom_y, c.flip_x ? 1.0 : 0.0,
          c.flip_y ? 1.0 : 0.0, *c.channel_shift, *c.brightness}) {
      drawn[i++].push_back(value);
    }
  }
  for (size_t i = 0; i < ranges.size(); ++i) {
    const auto [low, high] = ranges[i];
    EXPECT_NEAR(std::ranges::min(drawn[i]), low, (high - low) * 0.01) << i;
    EXPECT_NEAR(std::ranges::max(drawn[i]), high, (high - low) * 0.01) << i;
    EXPECT_NEAR(std::reduce(drawn[i].begin(), drawn[i].end()) / 4000, (low + high) / 2,
                (high - low) * 0.03)
        << i;
  }
  EXPECT_THAT(std::set(drawn[2].begin(), drawn[2].end()), ElementsAre(-3, -2, 2, 3));
}

using LargeNpy = storage::FolderTest;

TEST_F(LargeNpy, ReadByRowEqualsReadWhole) {
  const Tensor values = noise(50, {30, 20}).x();
  const std::string path = folder_ / "x.npy";
  std::vector<int64_t> rows = RandomStream(0).permutation(50);
  rows.insert(rows.end(), {3, 4, 5, 5, 49, 0});
  // The same bytes under types that need no conversion, another byte order, and widening.
  for (const char* type : {"<f4", ">i4", "<u4"}) {
    std::string header = storage::npy_header_for(values);
    header.replace(header.find("<f4"), 3, type);
    storage::write_file(path,
                        header.append(static_cast<const char*>(values.data()), values.byte_size()));
    const Dataset by_row(store_source({"d", {"x"}}, {npy_store(path, 0)}, 1));
    const Tensor whole = Dataset(storage::read_npy(path)).select(rows).x();
    EXPECT_EQ(by_row.select(rows).x().dtype(), whole.dtype());
    EXPECT_EQ(floats(by_row.select(rows).x()), floats(whole)) << type;
    std::filesystem::last_write_time(path, {});  // As if saved anew, with the same size.
    EXPECT_THROW(by_row.x(), Error);
    std::filesystem::resize_file(path, 1000);
    EXPECT_THROW(by_row.x(), Error);
  }
}

}  // namespace
}  // namespace tahr::data
