// Plans and contexts through the public API, on the default device.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <new>
#include <random>
#include <utility>

#include "base/hash.h"
#include "camshaft/camshaft.h"
#include "support/errors.h"
#include "support/harness.h"

namespace {

std::atomic<size_t> allocations = 0;

}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size) {
  if (void* block = operator new(size, std::nothrow)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }

namespace camshaft {
namespace {

using core::Ints;
using core::test::expect_error;
using core::test::random_tensor;
using core::test::relative_error;

Graph network() {
  Graph graph;
  const Value x = graph.input("x", DType::f32, {"batch", 3, 8, 8});
  const auto weights = [&](const Ints& shape) {
    return graph.constant(random_tensor(DType::f32, shape, shape[0]).view());
  };
  Value y = graph.op("Conv", {x, weights({16, 3, 3, 3}), weights({16})}, {{"pads", Ints{1, 1, 1, 1}}})[0];
  y = graph.op("Flatten", {graph.op("Relu", {y})[0]})[0];
  graph.output("y", graph.op("Softmax", {graph.op("MatMul", {y, weights({1024, 5})})[0]})[0]);
  return graph;
}

const Engine& engine() {
  static const Engine built = build(network());
  return built;
}

Tensor images(int64_t batch) { return random_tensor(DType::f32, {batch, 3, 8, 8}, batch, -0.1, 0.1); }
Tensor run(const Engine& on, const Tensor& x) { return on.run({{"x", x.view()}})[0].second; }
Engine load_bytes(const std::string& plan, const LoadOptions& options = {}) {
  return load(std::as_bytes(std::span(plan)), options);
}

class Folder {
 public:
  Folder() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  ~Folder() { std::filesystem::remove_all(path); }
  std::string path = testing::TempDir() + "camshaft é XXXXXX";
};

TEST(Plan, LoadsToTheSameAnswersAndTheSameBytes) {
  const Folder folder;
  const std::string path = folder.path + "/model.plan";
  engine().save(path);
  const Engine loaded = load(path, {.cache_dir = ""});
  EXPECT_TRUE(loaded.notes().empty());
  EXPECT_EQ(relative_error(run(loaded, images(3)), run(engine(), images(3))), 0);
  loaded.save(path);
  EXPECT_EQ(loaded.serialize(), engine().serialize());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 1);
}

TEST(Plan, OutlivesItsFileBeingOverwritten) {
  const Folder folder;
  const std::string path = folder.path + "/model.plan";
  engine().save(path);
  const Engine loaded = load(path);
  std::ofstream(path) << "gone";
  EXPECT_EQ(relative_error(run(loaded, images(2)), run(engine(), images(2))), 0);
  expect_error([&] { loaded.serialize(); }, {"overwritten"});
}

TEST(Plan, IsTunedAgainOnAnotherDevice) {
  const Engine moved =
      load_bytes(engine().serialize(), {.device = "reference", .log = [](Severity, std::string_view) {}});
  ASSERT_EQ(moved.notes().size(), 1U);
  EXPECT_NE(moved.notes()[0].find("re-tuned"), std::string::npos);
  EXPECT_LT(relative_error(run(engine(), images(2)), run(moved, images(2))), 1e-5);
}

TEST(Plan, EveryByteIsVerified) {
  const std::string plan = build(network(), {{.device = "reference"}}).serialize();
  for (size_t i = 0; i < plan.size(); i += i < 64 || i + 64 > plan.size() ? 1 : 37) {
    std::string damaged = plan;
    damaged[i] ^= 0x10;
    expect_error([&] { load_bytes(damaged, {.device = "reference"}); }, {"damaged"});
    expect_error([&] { load_bytes(plan.substr(0, i), {.device = "reference"}); }, {"the plan"});
  }
}

TEST(Plan, DamageUnderAGoodChecksumIsRefusedOrHarmless) {
  const std::string plan = build(network(), {{.device = "reference"}}).serialize();
  uint64_t manifest_bytes = 0;
  std::memcpy(&manifest_bytes, &plan[24], sizeof manifest_bytes);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string damaged = plan;
    damaged[32 + random() % manifest_bytes] = static_cast<char>(random() % 2 == 0 ? random() : random() % 8);
    const core::Digest digest = core::digest_of(std::string_view(damaged).substr(0, plan.size() - sizeof digest));
    std::memcpy(&damaged[plan.size() - sizeof digest], &digest, sizeof digest);
    try {
      run(load_bytes(damaged, {.device = "reference", .log = [](Severity, std::string_view) {}}), images(1));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 500);
}

TEST(Plan, TheSameCacheGivesTheSameBytesAndADamagedOneIsPassedOver) {
  const Folder cache;
  size_t timed = 0;
  BuildOptions options{{.cache_dir = cache.path, .progress = [&](const Progress& progress) {
                          timed += progress.phase == "tune" ? 1 : 0;
                          return true;
                        }}};
  const std::string first = build(network(), options).serialize();
  const size_t cold = std::exchange(timed, 0);
  EXPECT_GT(cold, 0U);
  EXPECT_EQ(build(network(), options).serialize(), first);
  EXPECT_EQ(timed, 0U);
  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache.path)) {
    if (entry.is_regular_file()) std::filesystem::resize_file(entry, entry.file_size() - 1);
  }
  build(network(), options);
  EXPECT_EQ(timed, cold);
}

TEST(Build, StopsWhenAsked) {
  EXPECT_THROW(build(network(), {{.progress = [](const Progress& progress) { return progress.phase != "optimise"; }}}),
               Cancelled);
}

TEST(Build, ProfilesAreChosenByShapeAndBoundIt) {
  const auto batches = [](int64_t min, int64_t max) {
    return Profile{{"x", {{min, 3, 8, 8}, {max, 3, 8, 8}, {max, 3, 8, 8}}}};
  };
  Context context = build(network(), {.profiles = {batches(1, 2), batches(4, 9)}}).context();
  for (const auto& [batch, profile] : {std::pair(2, 0U), std::pair(5, 1U)}) {
    const Tensor x = images(batch);
    EXPECT_LT(relative_error(context.run({{"x", x.view()}})[0].second, run(engine(), x)), 1e-5);
    EXPECT_EQ(context.profile(), profile);
  }
  expect_error([&] { context.run({{"x", images(3).view()}}); }, {"\"x\"", "size 3 on axis 0", "[1, 2]", "[4, 9]"});
}

TEST(Context, AllocatesNothingOnceWarmThoughAddressesAndShapesChange) {
  Context context = engine().context();
  const std::vector<Tensor> inputs = {images(4), images(2), Tensor::copy_of(images(4).view())};
  std::vector<TensorView> views;
  std::vector<Tensor> outputs;
  for (const Tensor& input : inputs) {
    views.push_back(input.view());
    outputs.emplace_back(DType::f32, Ints{input.shape()[0], 5});
  }
  const auto run_all = [&](size_t count) {
    for (size_t i = 0; i < count; ++i) {
      context.set_input("x", views[i]);
      context.set_output("y", outputs[i].data(), outputs[i].bytes(), Memory::host);
      context.run();
    }
  };
  run_all(2);
  const size_t before = allocations;
  run_all(3);
  EXPECT_EQ(allocations, before);
  for (size_t i = 0; i < inputs.size(); ++i) EXPECT_EQ(relative_error(outputs[i], run(engine(), inputs[i])), 0);
}

TEST(State, AStepAllocatesNothingThoughItsCacheGrows) {
  Graph graph;
  const Value past = graph.input("past", DType::f32, {"before"});
  const Value present = graph.op("Concat", {past, graph.input("x", DType::f32, {1})}, {{"axis", int64_t{0}}})[0];
  graph.output("present", present);
  graph.output("y", graph.op("ReduceSum", {present})[0]);
  BuildOptions options;
  options.find_state = true;
  const Engine summing = build(graph, options);
  const State state = summing.state();
  Context context = summing.context();
  float x = 2;
  float y = 0;
  context.set_state(state);
  context.set_input("x", {DType::f32, {1}, &x});
  context.set_output("y", &y, sizeof y, Memory::host);
  context.run();
  context.run();
  const size_t before = allocations;
  for (int step = 0; step < 98; ++step) context.run();
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(y, 200);
  EXPECT_EQ(state.length(), 100);
}

TEST(State, MayLieInTheCallersMemory) {
  Graph graph;
  const Value slot = graph.input("slot", DType::i64, {1});
  const Value count = graph.input("count", DType::f32, {1});
  graph.output("written", graph.op("ScatterElements", {graph.input("cache", DType::f32, {3}), slot, count})[0]);
  graph.output("next", graph.op("Add", {count, count})[0]);
  BuildOptions options;
  options.state = {{"cache", "written"}, {"count", "next"}};
  Context context = build(graph, options).context();
  std::vector<float> cache = {7, 7, 7};
  float value = 1;
  int64_t position = 0;
  context.set_input("slot", {DType::i64, {1}, &position});
  context.set_input("cache", {DType::f32, {3}, cache.data()});
  context.set_input("count", {DType::f32, {1}, &value});
  for (; position < 2; ++position) context.run();
  EXPECT_EQ(cache, (std::vector<float>{1, 2, 7}));
  EXPECT_EQ(value, 4);
}

TEST(Context, ABufferMayBeBothInputAndOutput) {
  Graph graph;
  graph.output("y", graph.op("Transpose", {graph.input("x", DType::f32, {2, 2})})[0]);
  Context context = build(graph).context();
  std::vector<float> data = {1, 2, 3, 4};
  context.set_input("x", {DType::f32, {2, 2}, data.data()});
  context.set_output("y", data.data(), sizeof(float) * 4, Memory::host);
  context.run();
  EXPECT_EQ(data, (std::vector<float>{1, 3, 2, 4}));

  context.set_output("y", data.data(), 8, Memory::host);
  expect_error([&] { context.run(); }, {"\"y\"", "16 bytes", "has 8"});

  context.set_output("y", nullptr, 0, Memory::host);
  context.run();
  context.set_input("x", context.output("y"));
  context.run();
  EXPECT_EQ(core::to_doubles(context.copy_output("y", Memory::host)), (std::vector<double>{1, 3, 2, 4}));
}

}  // namespace
}  // namespace camshaft
