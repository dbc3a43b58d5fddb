#include <thread>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/launch.h"
#include "gpu_test.h"

namespace camshaft::core::test {
namespace {

using cuda::driver;
using cuda::Handle;

constexpr int64_t kCount = 1 << 20;

/// A chain of layers that each add one, going to and fro between two buffers, so that any overlap shows.
class QueueTest : public GpuTest {
 protected:
  static constexpr size_t kLayers = 50;

  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    Expr expr;
    expr.finish(expr.apply(Opcode::add, expr.load(0, DType::i32), expr.integer(DType::i32, 1)));
    Problem problem = pointwise_problem({kCount}, expr, {DType::i32});
    // Reading backwards makes the first blocks of a layer depend on the last ones of the layer before.
    problem.inputs[0].strides = {-1};
    problem.inputs[0].offset = kCount - 1;
    increment = kernel(problem, backend->tactics(problem, {}).front());
    for (void*& buffer : buffers) buffer = upload(Tensor(DType::i32, {kCount}));
    for (size_t i = 0; i < kLayers; ++i) calls.push_back(call(i % 2, 1 - i % 2));
  }

  Call call(size_t from, size_t to) {
    return {increment.get(), {{&buffers[from], 1}, {&buffers[to], 1}, {}, nullptr, queue.get()}};
  }
  void launch_all() const {
    for (const Call& each : calls) each.kernel->launch(each.launch);
  }
  void expect_all(size_t buffer, int64_t value) {
    EXPECT_TRUE(download(buffers[buffer], DType::i32, kCount) == Ints(kCount, value));
  }

  static std::shared_ptr<void> make_stream() {
    const cuda::Device& device = cuda::Device::open(0);
    const cuda::Device::Scope scope(device);
    Handle stream = nullptr;
    EXPECT_EQ(driver().StreamCreate(&stream, 1), 0);
    return device.own(driver().StreamDestroy, stream);
  }

  std::unique_ptr<Kernel> increment;
  std::array<void*, 3> buffers = {};
  std::vector<Call> calls;
};

TEST_F(QueueTest, WorkStaysInOrderAcrossStreamsAndThreads) {
  const auto run_on_stream = [&](std::optional<void*> stream) {
    queue->begin(stream);
    launch_all();
    queue->end();
  };
  run_on_stream(make_stream().get());
  run_on_stream(make_stream().get());
  run_on_stream(std::nullopt);
  run_on_stream(nullptr);
  std::thread([&] { run_on_stream(make_stream().get()); }).join();
  expect_all(0, 5 * kLayers);
}

TEST_F(QueueTest, ARecordingRunsOnlyWhenReplayed) {
  const auto recording = queue->record(calls);
  expect_all(0, 0);
  for (int i = 0; i < 3; ++i) recording->replay();
  expect_all(0, 3 * kLayers);
}

TEST_F(QueueTest, AnUpdateLeavesReplaysInFlightAlone) {
  const auto recording = queue->record(calls);
  for (int i = 0; i < 4; ++i) recording->replay();
  recording->update(kLayers - 1, call(1, 2));
  recording->replay();
  expect_all(2, 5 * kLayers);
  expect_all(0, 5 * kLayers - 2);
}

TEST_F(QueueTest, TheCallerCanCaptureIt) {
  const auto stream = make_stream();
  const cuda::Device::Scope scope(cuda::Device::open(0));
  launch_all();
  Handle graph = nullptr, executable = nullptr;
  ASSERT_EQ(driver().StreamBeginCapture(stream.get(), 0), 0);
  queue->begin(stream.get());
  EXPECT_TRUE(queue->capturing());
  launch_all();
  queue->end();
  backend->allocate(1 << 24);  // As when a garbage collector frees another engine's memory.
  ASSERT_EQ(driver().StreamEndCapture(stream.get(), &graph), 0);
  ASSERT_EQ(driver().GraphInstantiateWithFlags(&executable, graph, 0), 0);
  for (int i = 0; i < 2; ++i) ASSERT_EQ(driver().GraphLaunch(executable, stream.get()), 0);
  ASSERT_EQ(driver().StreamSynchronize(stream.get()), 0);
  expect_all(0, 3 * kLayers);
  driver().GraphExecDestroy(executable);
  driver().GraphDestroy(graph);
}

TEST_F(QueueTest, ItLeavesNoContextOnTheThread) {
  launch_all();
  queue->synchronize();
  Handle context = nullptr;
  EXPECT_NE(driver().CtxPopCurrent(&context), 0);
}

TEST_F(QueueTest, APinnedSourceMayBeReusedAtOnce) {
  const cuda::Device& device = cuda::Device::open(0);
  const cuda::Device::Scope scope(device);
  void* pinned = nullptr;
  ASSERT_EQ(driver().MemHostAlloc(&pinned, sizeof(int32_t), 0), 0);
  const auto owner = device.own(driver().MemFreeHost, pinned);
  queue->record(std::vector<Call>(2000, calls[0]))->replay();
  *static_cast<int32_t*>(pinned) = 7;
  queue->copy(buffers[2], pinned, sizeof(int32_t), Queue::Direction::to_device);
  *static_cast<int32_t*>(pinned) = 8;
  EXPECT_EQ(download(buffers[2], DType::i32, 1), Ints{7});
}

TEST_F(QueueTest, MeasuringGivesATime) {
  EXPECT_GT(queue->measure(calls[0]), 0);
  queue->start_timer();
  launch_all();
  EXPECT_GT(queue->stop_timer(), 0);
}

TEST_F(GpuTest, DensifiesAnyStrides) {
  for (const DType dtype : {DType::u8, DType::i16, DType::i32, DType::i64}) {
    const Tensor host = random_tensor(dtype, {600}, 1, 0, 200);
    const auto view = [&](void* data) {
      return TensorView{
          dtype, {5, 1, 3, 20}, static_cast<char*>(data) + 4 * size_of(dtype), Memory::host, {-1, 9, 0, 30}};
    };
    void* dense = allocate(300 * size_of(dtype));
    queue->densify(dense, view(upload(host)));
    EXPECT_EQ(download(dense, dtype, 300), to_ints(Tensor::copy_of(view(host.data()))));
  }
}

TEST_F(GpuTest, AForkedChildIsToldToSpawn) {
  const auto allocate_in_child = [&] {
    try {
      backend->allocate(1);
    } catch (const Error& error) {
      std::cerr << error.what();
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(allocate_in_child(), testing::ExitedWithCode(0), "spawn the process");
}

TEST_F(GpuTest, RunningOutOfMemoryIsAnErrorAndDoesNoHarm) {
  EXPECT_THROW(backend->allocate(size_t{1} << 44), Error);
  EXPECT_EQ(download(upload(tensor_of_ints(DType::i32, {1}, Ints{3})), DType::i32, 1), Ints{3});
}

}  // namespace
}  // namespace camshaft::core::test
