#include "core/system/numa.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "core/cores.h"

namespace tahr {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<int> numbers_of(const std::vector<NumaNode>& nodes, int threads) {
  std::vector<int> numbers;
  for (const NumaNode& node : place_team(nodes, threads)) numbers.push_back(node.number);
  return numbers;
}

TEST(Numa, KeepsNeighbouringThreadsOnOneNode) {
  const std::vector<NumaNode> nodes = {{0, {0, 2, 4, 6}}, {3, {1, 3}}};
  EXPECT_THAT(numbers_of(nodes, 6), ElementsAre(0, 0, 0, 0, 3, 3));
  EXPECT_THAT(numbers_of(nodes, 5), ElementsAre(0, 0, 0, 0, 3));
  EXPECT_THAT(numbers_of(nodes, 9), ElementsAre(0, 0, 0, 0, 0, 0, 3, 3, 3));
}

TEST(Numa, LeavesATeamThatFitsInOneNodeToTheKernel) {
  EXPECT_THAT(numbers_of({{0, {0, 1}}, {1, {2, 3, 4}}}, 3), IsEmpty());
  EXPECT_THAT(numbers_of({{0, {0, 1}}}, 8), IsEmpty());
}

TEST(Numa, FindsOnlyTheProcessorsThatAThreadIsPinnedTo) {
  const std::vector<int> before = allowed_processors();
  std::thread([&] {
    pin_thread({&before.back(), 1});
    const std::vector<NumaNode> nodes = allowed_nodes();
    ASSERT_EQ(nodes.size(), 1);
    EXPECT_THAT(nodes[0].processors, ElementsAre(before.back()));
  }).join();
  EXPECT_EQ(allowed_processors(), before);
}

TEST(Numa, SpreadsAnArrayWithoutChangingIt) {
  const std::vector<NumaNode> team = {allowed_nodes().front(), allowed_nodes().back()};
  const std::vector<char> array(4 << 20, 7);
  EXPECT_EQ(spread_pages(array.data(), array.size(), {}), 0);
  const size_t placed = spread_pages(array.data(), array.size(), team);
  EXPECT_EQ(std::ranges::count(array, 7), std::ssize(array));
  if (placed == 0) GTEST_SKIP() << "this process may not move its pages";
  EXPECT_GE(placed, array.size() / (64 << 10) - 1);
}

}  // namespace
}  // namespace tahr
