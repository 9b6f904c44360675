#include "jit_pass/carve/partition.h"

#include <gmock/gmock.h>

#include <random>
#include <set>

namespace tsfuser {
namespace {

using Clusters = std::vector<std::vector<int>>;

Unit unit(bool fusible, std::vector<int> dependencies, int device = -1) {
  Unit result;
  result.dependencies = std::move(dependencies);
  result.fusible = fusible;
  result.works = true;
  result.device = device;
  return result;
}

std::vector<Unit> randomUnits(std::mt19937& random, int count) {
  std::vector<Unit> units;
  for (int u = 0; u < count; ++u) {
    Unit& added = units.emplace_back(unit(random() % 4 != 0, {}, random() % 8 == 0 ? random() % 2 : -1));
    for (unsigned k = u == 0 ? 0 : random() % 4; k > 0; --k) {
      const int reach = random() % 8 == 0 ? u : std::min(u, 5);
      added.dependencies.push_back(u - 1 - static_cast<int>(random() % reach));
    }
    added.works = random() % 4 != 0;
    added.only_views = added.fusible && !added.works && random() % 2 == 0;
    added.reads_metadata = !added.works && !added.only_views && added.device < 0;
  }
  return units;
}

void expectValid(const std::vector<Unit>& units, const Clusters& clusters) {
  std::vector<bool> has_run(units.size(), false);
  for (const std::vector<int>& cluster : clusters) {
    std::set<int> devices{-1};
    for (const int u : cluster) {
      ASSERT_TRUE(units[u].fusible || cluster.size() == 1);
      ASSERT_FALSE(has_run[u]);
      for (const int dependency : units[u].dependencies) {
        ASSERT_TRUE(has_run[dependency]);
      }
      has_run[u] = true;
      devices.insert(units[u].device);
    }
    ASSERT_LE(devices.size(), 2U);
  }
  EXPECT_THAT(has_run, testing::Each(true));
}

TEST(Partition, RandomGraphsRunEachUnitOnceAfterItsDependencies) {
  std::mt19937 random(0);
  for (int round = 0; round < 1000; ++round) {
    const std::vector<Unit> units = randomUnits(random, 1 + round % 80);
    expectValid(units, partitionUnits(units, /*horizontal=*/round % 2 == 0));
  }
}

// A method that is quadratic would not finish.
TEST(Partition, TakesAHundredThousandUnits) {
  std::mt19937 random(1);
  const std::vector<Unit> units = randomUnits(random, 100'000);
  expectValid(units, partitionUnits(units, /*horizontal=*/true));
}

TEST(Partition, DoesNotJoinAroundAnUnfusibleUnit) {
  const std::vector<Unit> units{unit(true, {}), unit(true, {0}), unit(false, {1}), unit(true, {0, 2}), unit(true, {3})};
  EXPECT_EQ(partitionUnits(units, true), (Clusters{{0, 1}, {2}, {3, 4}}));
}

TEST(Partition, JoinsSiblingsOnlyOnOneDevice) {
  const auto siblings = [](int device) {
    return std::vector{unit(false, {}), unit(true, {0}, 0), unit(true, {0}, device)};
  };
  EXPECT_EQ(partitionUnits(siblings(0), true), (Clusters{{0}, {1, 2}}));
  EXPECT_EQ(partitionUnits(siblings(0), false), (Clusters{{0}, {1}, {2}}));
  EXPECT_EQ(partitionUnits(siblings(1), true), (Clusters{{0}, {1}, {2}}));
}

}  // namespace
}  // namespace tsfuser
