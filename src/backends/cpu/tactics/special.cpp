// Small kernels for NonZero, BitCast, NonMaxSuppression and RandomSeed.
#include "ops/special.h"

#include <atomic>
#include <chrono>
#include <numeric>
#include <random>

#include "backends/cpu/parts/operands.h"
#include "base/pool.h"
#include "ops/dynamic.h"

namespace camshaft::core::cpu {
namespace {

/// An operand of up to three axes at one launch's sizes.
template <class T>
class Array {
 public:
  Array(void* base, const View& view, Symbols symbols) : data_(static_cast<T*>(base) + view.offset.eval(symbols)) {
    for (size_t axis = 0; axis < view.rank(); ++axis) strides_[axis] = view.strides[axis].eval(symbols);
  }
  T& operator()(int64_t i = 0, int64_t j = 0, int64_t k = 0) const {
    return data_[i * strides_[0] + j * strides_[1] + k * strides_[2]];
  }

 private:
  T* data_;
  std::array<int64_t, 3> strides_ = {};
};

/// A kernel that addresses its operands element by element.
class DirectKernel : public Kernel {
 public:
  DirectKernel(const Machine& machine, const KernelRequest& request)
      : threads_(machine.threads), inputs_(request.problem.inputs), outputs_(request.problem.outputs) {}

 protected:
  template <class T>
  Array<const T> input(const Launch& launch, size_t i) const {
    return {launch.inputs[i], inputs_[i], launch.symbols};
  }
  template <class T>
  Array<T> output(const Launch& launch, size_t i) const {
    return {launch.outputs[i], outputs_[i], launch.symbols};
  }

  int threads_;
  std::vector<Operand> inputs_, outputs_;
};

class NonZeroKernel : public DirectKernel {
 public:
  using DirectKernel::DirectKernel;

  void launch(const Launch& launch) const override {
    constexpr int64_t kLeastPart = 16384;
    const auto mask = input<uint8_t>(launch, 0);
    const auto positions = output<int64_t>(launch, 0);
    const int64_t length = inputs_[0].shape[0].eval(launch.symbols);
    const int64_t parts = std::min<int64_t>(threads_, ceil_div(length, kLeastPart));
    std::array<int64_t, kMaxThreads + 1> starts = {};
    parallel_for(threads_, parts, [&](int64_t part, int /*slot*/) {
      int64_t count = 0;
      for (int64_t i = length * part / parts, end = length * (part + 1) / parts; i < end; ++i) count += mask(i) != 0;
      starts[part + 1] = count;
    });
    std::partial_sum(starts.begin(), starts.begin() + parts + 1, starts.begin());
    const int64_t total = starts[parts];
    output<int64_t>(launch, 1)() = total;
    parallel_for(threads_, parts, [&](int64_t part, int /*slot*/) {
      const int64_t first = length * part / parts, end = length * (part + 1) / parts, last = starts[part + 1];
      for (int64_t i = first, next = starts[part]; next < last; next += mask(i++) != 0) positions(next) = i;
      for (int64_t i = std::max(first, total); i < end; ++i) positions(i) = 0;
    });
  }
};

class NonMaxSuppressionKernel : public DirectKernel {
 public:
  using DirectKernel::DirectKernel;

  size_t workspace_bytes(Symbols symbols) const override {
    return threads_ * inputs_[1].shape[1].eval(symbols) * sizeof(Box);
  }

  void launch(const Launch& launch) const override {
    const auto boxes = input<float>(launch, 0);
    const auto eligible = input<uint8_t>(launch, 1);
    const auto is_kept = output<bool>(launch, 0);
    const float threshold = input<float>(launch, 2)();
    const int64_t limit = input<int64_t>(launch, 3)(), length = inputs_[1].shape[1].eval(launch.symbols);
    parallel_for(threads_, inputs_[1].shape[0].eval(launch.symbols), [&](int64_t group, int slot) {
      Box* kept = static_cast<Box*>(launch.workspace) + slot * length;
      for (int64_t i = 0, count = 0; i < length; ++i) {
        is_kept(group, i) = false;
        if (count >= limit || eligible(group, i) == 0) continue;
        const Box box{boxes(group, i, 0), boxes(group, i, 1), boxes(group, i, 2), boxes(group, i, 3)};
        if (std::any_of(kept, kept + count, [&](const Box& other) { return box.overlaps(other, threshold); })) continue;
        is_kept(group, i) = true;
        kept[count++] = box;
      }
    });
  }

 private:
  struct Box {
    float top, left, bottom, right;

    float area() const { return (bottom - top) * (right - left); }
    bool overlaps(const Box& other, float threshold) const {
      const float shared = std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.0F) *
                           std::max(std::min(right, other.right) - std::max(left, other.left), 0.0F);
      return shared > 0 && shared / (area() + other.area() - shared) > threshold;
    }
  };
};

class RandomSeedKernel : public DirectKernel {
 public:
  using DirectKernel::DirectKernel;

  void launch(const Launch& launch) const override {
    // The clock tells apart processes that were forked with the same state.
    const auto now = static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
    const uint64_t state = state_.fetch_add(kOddStep) + kOddStep;
    output<uint64_t>(launch, 0)() = state + now * kOddStep;
  }

 private:
  static constexpr uint64_t kOddStep = 0x9e3779b97f4a7c15;
  mutable std::atomic<uint64_t> state_ = uint64_t{std::random_device{}()} << 32 | std::random_device{}();
};

std::unique_ptr<Kernel> make_bit_cast(const Machine& machine, const KernelRequest& request) {
  Problem copy{.inputs = request.problem.inputs, .outputs = request.problem.outputs};
  copy.inputs[0].dtype = copy.outputs[0].dtype;
  copy.epilogue = load_expr(0, copy.outputs[0].dtype);
  return pointwise_family.kernel(machine, {copy, request.tactic, request.constants, {}, request.symbols});
}

}  // namespace

const Family non_zero_family = {"non_zero", offer_for<ops::NonZero>, make_kernel<NonZeroKernel>};
const Family non_max_suppression_family = {"suppress", offer_for<ops::NonMaxSuppression>,
                                           make_kernel<NonMaxSuppressionKernel>};
const Family random_seed_family = {"entropy", offer_for<ops::RandomSeed>, make_kernel<RandomSeedKernel>};
const Family bit_cast_family = {"bit_cast", offer_for<ops::BitCast>, make_bit_cast};

}  // namespace camshaft::core::cpu
