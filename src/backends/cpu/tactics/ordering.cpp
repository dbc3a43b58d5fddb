// ArgReduce, TopK and Cumulative: ops that depend on the order along one axis.
#include <bit>
#include <cmath>

#include "backends/cpu/parts/lines.h"
#include "ops/reduce.h"

namespace camshaft::core::cpu {
namespace {

/// An integer that sorts as `x` does. NaN is above everything, and the zeros are equal.
template <class T>
int64_t sort_key(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(static_cast<double>(x)));
    return std::isnan(x) ? INT64_MAX : x < 0 ? -magnitude : magnitude;
  } else {
    return std::is_unsigned_v<T> ? static_cast<int64_t>(x) ^ INT64_MIN : static_cast<int64_t>(x);
  }
}

struct Ranked {
  int64_t key, position;
  bool operator<(const Ranked& other) const { return key != other.key ? key < other.key : position < other.position; }
};

template <class T>
int64_t extreme_position(const ops::ArgReduce& op, const T* x, int64_t length) {
  const int64_t step = op.last ? -1 : 1;
  int64_t best = op.last ? length - 1 : 0;
  for (int64_t n = 0, i = best; n < length; ++n, i += step) {
    if (std::isnan(x[i])) return i;
    if (op.largest ? x[i] > x[best] : x[i] < x[best]) best = i;
  }
  return best;
}

template <class T>
void accumulate(const ops::Cumulative& op, T* x, int64_t length) {
  // Floats run in FP64, so that the error does not grow along the line.
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, Wrapping<T>>;
  Total total = op.product ? 1 : 0;
  for (int64_t n = 0; n < length; ++n) {
    T& element = x[op.reverse ? length - 1 - n : n];
    const Total before = total;
    total = op.product ? total * static_cast<Total>(element) : total + static_cast<Total>(element);
    element = static_cast<T>(op.exclusive ? before : total);
  }
}

void sort_first(Ranked* ranks, int64_t k, int64_t length) {
  if (k < length / 16) return std::partial_sort(ranks, ranks + k, ranks + length);
  std::nth_element(ranks, ranks + k, ranks + length);
  std::sort(ranks, ranks + k);
}

int64_t axis_of(const Op& op) {
  if (op.is<ops::TopK>()) return op.as<ops::TopK>()->axis;
  return op.is<ops::ArgReduce>() ? op.as<ops::ArgReduce>()->axis : op.as<ops::Cumulative>()->axis;
}

class OrderingKernel : public Kernel {
 public:
  OrderingKernel(const Machine& machine, const KernelRequest& request)
      : op_(request.problem.op),
        type_(request.problem.inputs[0].dtype),
        lines_(machine, request.problem, {axis_of(op_)}, op_.is<ops::Cumulative>() ? 0 : 4 * sizeof(int64_t)) {
    for (const Operand& output : request.problem.outputs) {
      const Axes axes = Axes::along({axis_of(op_)}, output.rank());
      writers_.push_back(Mapper::writer(machine.simd, bare_acc(output.dtype), {}, output, axes));
    }
  }

  size_t workspace_bytes(Symbols symbols) const override { return lines_.workspace_bytes(symbols); }

  void launch(const Launch& launch) const override {
    const Mapper::Bound first(writers_.front(), launch);
    const Mapper::Bound last(writers_.back(), launch.inputs, launch.outputs.back(), launch.symbols);
    lines_.for_each(launch, [&](const Region& region, Matrix lines, void* spare) {
      const Region result{region.row, region.rows, 0, first.columns()};
      auto* positions = static_cast<int64_t*>(spare);
      with_carrier(type_, [&]<class T>(T) {
        for (int64_t r = 0; r < region.rows; ++r) {
          T* x = static_cast<T*>(lines.data) + r * lines.pitch;
          if (const auto* cumulative = op_.as<ops::Cumulative>()) accumulate(*cumulative, x, region.columns);
          if (const auto* arg = op_.as<ops::ArgReduce>()) positions[r] = extreme_position(*arg, x, region.columns);
          if (op_.is<ops::TopK>()) select(x, region.columns, result.columns, positions + r * result.columns);
        }
      });
      if (!op_.is<ops::ArgReduce>()) first.run(result, lines);
      if (!op_.is<ops::Cumulative>()) last.run(result, {positions, result.columns});
    });
  }

 private:
  /// Moves the top `k` to the front of `x`. The memory after the `k` positions serves for sorting.
  template <class T>
  void select(T* x, int64_t length, int64_t k, int64_t* positions) const {
    auto* ranks = reinterpret_cast<Ranked*>(positions + k);
    const int64_t flip = op_.as<ops::TopK>()->largest ? -1 : 0;
    for (int64_t i = 0; i < length; ++i) ranks[i] = {sort_key(x[i]) ^ flip, i};
    sort_first(ranks, k, length);
    auto* values = reinterpret_cast<T*>(ranks + length);
    for (int64_t i = 0; i < k; ++i) {
      positions[i] = ranks[i].position;
      values[i] = x[positions[i]];
    }
    std::copy_n(values, k, x);
  }

  Op op_;
  DType type_;
  Lines lines_;
  std::vector<Mapper> writers_;
};

}  // namespace

const Family ordering_family = {"ordering", offer_for<ops::ArgReduce, ops::TopK, ops::Cumulative>,
                                make_kernel<OrderingKernel>};

}  // namespace camshaft::core::cpu
