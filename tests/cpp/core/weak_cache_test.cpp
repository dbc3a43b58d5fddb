#include "base/weak_cache.h"

#include <gtest/gtest.h>

namespace camshaft::core {
namespace {

TEST(WeakCache, SharesWhileHeldAndMakesAgainAfterwards) {
  WeakCache cache;
  int made = 0;
  const auto make = [&] { return std::make_shared<int>(++made); };
  auto first = cache.get("a", make);
  for (const char* other : {"b", "c", "d", "e"}) EXPECT_NE(cache.get(other, make), first);
  EXPECT_EQ(cache.get("a", make), first);
  EXPECT_EQ(made, 5);
  first.reset();
  EXPECT_EQ(*std::static_pointer_cast<int>(cache.get("a", make)), 6);
}

}  // namespace
}  // namespace camshaft::core
