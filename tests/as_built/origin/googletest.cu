// Every kind of test in one process. Those with `Races` in their names do. None waits for its launch.
#include <gtest/gtest.h>

#include <thread>

#include "kernels.h"

TEST(Plain, IsClean) { rotate_by(0); }
TEST(Plain, Races) { rotate_by(1); }  // at: test
TEST(Plain, IsCleanAfterARace) { rotate_by(0); }
TEST(Plain, RacesOnAThread) { std::thread(rotate_by, 1).join(); }

struct Under_Scored : testing::Test {
  void SetUp() override { rotate_by(1); }
};
TEST_F(Under_Scored, RacesInSetUp) {}

struct Distances : testing::TestWithParam<int> {};
TEST_P(Distances, RacesIfOdd) { rotate_by(GetParam() % 2); }
INSTANTIATE_TEST_SUITE_P(Few, Distances, testing::Values(0, 1, 2));

template <class T>
struct Typed : testing::Test {};
using Types = testing::Types<char, int>;
TYPED_TEST_SUITE(Typed, Types);
TYPED_TEST(Typed, RacesIfWide) { rotate_by(sizeof(TypeParam) > 1); }
