#include <gmock/gmock.h>
#include <tahr/core/tensor.h>

#include <limits>

#include "core/memory.h"
#include "support/errors.h"

namespace tahr {
namespace {

using testing::ElementsAre;

template <typename T>
std::vector<T> elements(const Tensor& tensor) {
  return {tensor.values<T>().begin(), tensor.values<T>().end()};
}

TEST(Shape, IsPrintedAsKerasDoes) {
  EXPECT_EQ(to_string(Shape{kUnknown, 28, 28}), "(None, 28, 28)");
  EXPECT_EQ(to_string(Shape{3}), "(3,)");
  EXPECT_EQ(to_string(Shape{}), "()");
}

TEST(Shape, IsCountedSafely) {
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  EXPECT_REJECTED(element_count({kUnknown, 3}), "(None, 3)");
  EXPECT_REJECTED(element_count({1LL << 32, 1LL << 32}), "too many");
}

TEST(Tensor, StartsAsZerosOnACacheLine) {
  for (const int64_t size : {0, 3, 1 << 20}) {
    const Tensor tensor(DType::Float32, {size});
    ASSERT_TRUE(tensor);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0);
    EXPECT_EQ(elements<float>(tensor), std::vector<float>(size));
  }
  EXPECT_FALSE(Tensor());
  EXPECT_FALSE(Tensor().clone());
}

TEST(Tensor, RefusesWhatCannotFitInMemory) {
  EXPECT_REJECTED(Tensor(DType::Float64, {1LL << 25, 1LL << 25}), "9.0 PB");
}

TEST(Tensor, ChecksItsTypeAndSize) {
  EXPECT_REJECTED(Tensor::scalar(1).values<int32_t>(), "int32");
  EXPECT_REJECTED(Tensor::of<float>({2, 2}, {1, 2, 3}), "3 values");
  EXPECT_REJECTED(Tensor(DType::UInt8, {2, 3}).reshape({4}), "(2, 3) to (4,)");
}

TEST(Tensor, SharesWithViewsButNotWithClones) {
  Tensor whole = Tensor::of<int32_t>({3, 2}, {0, 1, 2, 3, 4, 5});
  const Tensor clone = whole.clone();
  const Tensor view = whole.rows(1, 3).reshape({4});
  whole.values<int32_t>()[2] = 9;
  whole = {};
  EXPECT_THAT(elements<int32_t>(view), ElementsAre(9, 3, 4, 5));
  EXPECT_THAT(elements<int32_t>(clone), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Tensor, ChecksTheRowsAskedFor) {
  const Tensor tensor(DType::Float32, {3, 2});
  EXPECT_EQ(tensor.rows(3, 3).shape(), (Shape{0, 2}));
  EXPECT_REJECTED(tensor.rows(2, 4), "rows 2 to 4");
  EXPECT_REJECTED(tensor.rows(2, 1), "rows 2 to 1");
  EXPECT_REJECTED(tensor.rows(-1, 1), "rows -1 to 1");
  EXPECT_REJECTED(Tensor::scalar(1).rows(0, 1), "()");
}

TEST(Tensor, SaturatesWhenCast) {
  using Limits = std::numeric_limits<double>;
  const Tensor odd =
      Tensor::of<double>({5}, {-1.9, 300, 1e19, -Limits::infinity(), Limits::quiet_NaN()});
  EXPECT_THAT(elements<uint8_t>(odd.cast(DType::UInt8)), ElementsAre(0, 255, 255, 0, 0));
  EXPECT_THAT(elements<int32_t>(odd.cast(DType::Int32)),
              ElementsAre(-1, 300, INT32_MAX, INT32_MIN, 0));
  EXPECT_THAT(elements<int64_t>(odd.cast(DType::Int64)),
              ElementsAre(-1, 300, INT64_MAX, INT64_MIN, 0));
  const Tensor wide = Tensor::of<int64_t>({2}, {1LL << 40, -7});
  EXPECT_THAT(elements<int32_t>(wide.cast(DType::Int32)), ElementsAre(INT32_MAX, -7));
  EXPECT_EQ(wide.cast(DType::Int64).data(), wide.data());
}

TEST(Memory, IsPrintedInFittingUnits) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(1.5e9), "1.5 GB");
}

}  // namespace
}  // namespace tahr
