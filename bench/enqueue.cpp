// The host's microseconds for one warm enqueue of a GPU plan, with the same addresses and with new ones each time.
//
//   c++ -std=c++20 -O2 -Iinclude bench/enqueue.cpp -Lbuild/src -lcamshaft -o build/enqueue
//   LD_LIBRARY_PATH=build/src build/enqueue model.plan
#include <camshaft/engine.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

using camshaft::Memory;

/// Device memory for a plan's inputs and outputs. Their contents do not matter to the host's time.
struct Buffers {
  std::vector<camshaft::Tensor> inputs, outputs;

  explicit Buffers(const camshaft::Engine& engine) {
    for (const camshaft::TensorInfo& input : engine.inputs())
      inputs.push_back(engine.allocate(input.dtype, input.shape));
    for (const camshaft::TensorInfo& out : engine.outputs()) outputs.push_back(engine.allocate(out.dtype, out.shape));
  }
};

double median_microseconds(const camshaft::Engine& engine, const std::vector<Buffers>& sets) {
  constexpr size_t kRuns = 2000, kInFlight = 20;
  camshaft::Context context = engine.context();
  std::vector<double> times;
  for (size_t run = 0; run < kRuns; ++run) {
    const Buffers& set = sets[run % sets.size()];
    const auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < set.inputs.size(); ++i) context.set_input(engine.inputs()[i].name, set.inputs[i].view());
    for (size_t i = 0; i < set.outputs.size(); ++i)
      context.set_output(engine.outputs()[i].name, set.outputs[i].data(), set.outputs[i].bytes(), Memory::device);
    context.enqueue(nullptr);
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
    if (run % kInFlight == kInFlight - 1) context.check();  // A full queue would make the host wait.
  }
  std::sort(times.begin(), times.end());
  return times[kRuns / 2];
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: enqueue PLAN, for a plan with static shapes and image inputs");
  const camshaft::Engine engine = camshaft::load(arguments[1]);
  const Buffers first(engine), second(engine);
  std::printf("%s, %zu layers: %.1f us with the same addresses, %.1f us with new ones\n", engine.device().name.c_str(),
              engine.layers().size(), median_microseconds(engine, {first}),
              median_microseconds(engine, {first, second}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
