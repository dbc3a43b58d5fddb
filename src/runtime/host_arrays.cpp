#include "runtime/host_arrays.h"

#include <algorithm>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/pool.h"

namespace camshaft::core {

void densify_on_threads(void* target, const TensorView& source) {
  constexpr int64_t kElementsPerTask = 1 << 15;
  static const int threads = usable_threads();
  const auto width = static_cast<int64_t>(size_of(source.dtype));
  const Ints dense = dense_strides(source.shape);
  // Tasks share out the outermost axis that is long enough, or else the longest.
  const auto parts = [&](int64_t size) { return std::min<int64_t>(size, threads); };
  const auto axis = std::ranges::max_element(source.shape, {}, parts) - source.shape.begin();
  const int64_t size = source.shape[axis];
  const int64_t tasks = std::clamp<int64_t>(product(source.shape) / kElementsPerTask, 1, size);
  std::vector<Ints> shapes(tasks, source.shape);
  for (int64_t task = 0; task < tasks; ++task) shapes[task][axis] = size * (task + 1) / tasks - size * task / tasks;
  parallel_for(threads, tasks, [&](int64_t task, int /*slot*/) {
    const int64_t first = size * task / tasks;
    copy_strided(shapes[task], width, static_cast<const char*>(source.data) + first * source.strides[axis] * width,
                 source.strides, static_cast<char*>(target) + first * dense[axis] * width, dense);
  });
}

ResultRecycler::Block ResultRecycler::take(size_t bytes) {
  const std::lock_guard lock(idle_->mutex);
  const auto fits = [&](const Block& block) { return block.bytes >= bytes && block.bytes <= 2 * bytes; };
  const auto found = std::ranges::find_if(idle_->blocks, fits);
  if (found == idle_->blocks.end()) return {allocate_host(bytes), bytes};
  Block block = std::move(*found);
  idle_->blocks.erase(found);
  return block;
}

Tensor ResultRecycler::allocate(DType dtype, Ints shape) {
  constexpr size_t kFewestBytes = 32 << 10;
  const size_t bytes = static_cast<size_t>(product(shape)) * size_of(dtype);
  if (bytes < kFewestBytes) return {dtype, std::move(shape)};
  const Block block = take(bytes);
  const auto give_back = [block, weak = std::weak_ptr(idle_)](void* /*data*/) {
    const std::shared_ptr<Idle> idle = weak.lock();
    if (!idle) return;
    const std::lock_guard lock(idle->mutex);
    idle->blocks.push_back(block);
    if (idle->blocks.size() > idle->most) idle->blocks.erase(idle->blocks.begin());
  };
  return {dtype, std::move(shape), std::shared_ptr<void>(block.memory.get(), give_back), Memory::host};
}

}  // namespace camshaft::core
