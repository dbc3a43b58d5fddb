// Engines that are built from ONNX bytes.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "camshaft/camshaft.h"
#include "support/errors.h"

namespace camshaft {
namespace {

namespace fs = std::filesystem;

// Protobuf, for field numbers under 16 and values and lengths under 128.
std::string number(int field, int value) { return {static_cast<char>(field << 3), static_cast<char>(value)}; }
std::string nested(int field, const std::string& bytes) {
  return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}
std::string entry(int field, const std::string& key, const std::string& value) {
  return nested(field, nested(1, key) + nested(2, value));
}

/// y = x + w, for two floats, with w in the file "w.data".
std::string model() {
  const std::string type = nested(2, nested(1, number(1, 1) + nested(2, nested(1, number(1, 2)))));
  const std::string node = nested(1, "x") + nested(1, "w") + nested(2, "y") + nested(4, "Add");
  const std::string w = number(1, 2) + number(2, 1) + nested(8, "w") + entry(13, "location", "w.data") + number(14, 1);
  const std::string graph =
      nested(1, node) + nested(5, w) + nested(11, nested(1, "x") + type) + nested(12, nested(1, "y") + type);
  return nested(7, graph) + nested(8, number(2, 21)) + entry(14, "author", "me");
}

class OnnxBytes : public testing::Test {
 protected:
  void SetUp() override {
    fs::create_directories(folder_);
    std::ofstream(folder_ / "w.data") << std::string(8, '\0');
  }
  void TearDown() override { fs::remove_all(folder_); }

  Engine built() const {
    const std::string bytes = model();
    return build(std::as_bytes(std::span(bytes)), {{.tune = false}}, folder_);
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / ("onnx_bytes_" + std::to_string(getpid()));
};

TEST_F(OnnxBytes, AreNotSavedOverTheirExternalWeights) {
  const Engine engine = built();
  fs::create_symlink("w.data", folder_ / "link");
  for (const char* name : {"w.data", "link"})
    core::test::expect_error([&] { engine.save(folder_ / name); }, {"would replace"});
  EXPECT_EQ(fs::file_size(folder_ / "w.data"), 8);
}

TEST_F(OnnxBytes, GiveTheirMetadataToThePlan) {
  built().save(folder_ / "m.plan");
  EXPECT_EQ(load(folder_ / "m.plan").metadata(), (Metadata{{"author", "me"}}));
}

}  // namespace
}  // namespace camshaft
