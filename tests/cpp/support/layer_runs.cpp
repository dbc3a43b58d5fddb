#include "support/layer_runs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "backends/reference/reference.h"
#include "base/bytes.h"
#include "base/error.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/layer_benchmark.h"

namespace camshaft::core::test {
namespace {

constexpr size_t kGuardBytes = 1024;
constexpr uint8_t kPoison = 0xFF;  // NaN in every floating-point type.

/// Device memory between guard bytes.
class Guarded {
 public:
  Guarded(const Backend& backend, Queue& queue, const Tensor& contents)
      : queue_(queue), image_(poison(contents.bytes() + 2 * kGuardBytes)), memory_(backend.allocate(image_.bytes())) {
    std::memcpy(static_cast<char*>(image_.data()) + kGuardBytes, contents.data(), contents.bytes());
    queue.copy(memory_.get(), image_.data(), image_.bytes(), Queue::Direction::to_device);
  }

  void* address() const { return static_cast<char*>(memory_.get()) + kGuardBytes; }

  Tensor fetch() const {
    queue_.copy(image_.data(), memory_.get(), image_.bytes(), Queue::Direction::to_host);
    queue_.synchronize();
    const std::span<uint8_t> bytes = image_.as<uint8_t>();
    for (const std::span<uint8_t> guard : {bytes.first(kGuardBytes), bytes.last(kGuardBytes)}) {
      EXPECT_EQ(std::count(guard.begin(), guard.end(), kPoison), std::ssize(guard)) << "it wrote outside a buffer";
    }
    return Tensor::copy_of({DType::u8, {static_cast<int64_t>(bytes.size() - 2 * kGuardBytes)}, &bytes[kGuardBytes]});
  }

 private:
  Queue& queue_;
  Tensor image_;
  std::shared_ptr<void> memory_;
};

Digest digest_of_run(const Layer& layer, const Memories& memories, Symbols symbols) {
  Hasher hasher;
  hasher.add(layer.problem.digest().hex() + to_string(symbols));
  for (const auto* ids : {&layer.inputs, &layer.outputs}) {
    for (const size_t id : *ids) {
      hasher.add(std::to_string(id));
      hasher.add({static_cast<const char*>(memories.at(id).data()), memories.at(id).bytes()});
    }
  }
  return hasher.digest();
}

}  // namespace

Tensor poison(size_t bytes) {
  Tensor tensor(DType::u8, {static_cast<int64_t>(bytes)});
  std::memset(tensor.data(), kPoison, bytes);
  return tensor;
}

Memories run_layer(const Backend& backend, const Kernel& kernel, const Layer& layer, const Memories& before,
                   Symbols symbols) {
  const std::unique_ptr<Queue> queue = backend.queue();
  const QueueScope scope(*queue);
  std::map<size_t, Guarded> buffers;
  const auto address = [&](size_t id) {
    return buffers.try_emplace(id, backend, *queue, before.at(id)).first->second.address();
  };
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  for (const size_t id : layer.inputs) inputs.push_back(kernel.packs(inputs.size()) ? nullptr : address(id));
  for (const size_t id : layer.outputs) outputs.push_back(address(id));
  if (!layer.is_empty(symbols)) {
    const Guarded workspace(backend, *queue, poison(kernel.workspace_bytes(symbols)));
    kernel.launch({inputs, outputs, symbols, workspace.address(), queue.get(), queue->fault(), 1});
    workspace.fetch();
    EXPECT_EQ(queue->fault()->layer, 0) << "it reported a bad index";
  }
  Memories after;
  for (const size_t id : layer.outputs) after[id] = buffers.at(id).fetch();
  return after;
}

Memories Oracle::after(const Program& program, const Layer& layer, Memories memories, Symbols symbols) {
  const Digest key = digest_of_run(layer, memories, symbols);
  std::unique_lock lock(mutex_);
  if (!known_.contains(key)) {
    lock.unlock();
    const std::shared_ptr<Backend> backend = reference::make_backend();
    const Tactic tactic = backend->tactics(layer.problem, symbols)[0];
    const std::unique_ptr<Kernel> kernel = KernelMaker(*backend, "").make(layer, tactic, program, symbols);
    Memories outputs = run_layer(*backend, *kernel, layer, memories, symbols);
    lock.lock();
    known_.emplace(key, std::move(outputs));
  }
  for (const auto& [id, contents] : known_.at(key)) memories[id] = contents;
  return memories;
}

}  // namespace camshaft::core::test
