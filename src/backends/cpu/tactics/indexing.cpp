// Gather and Scatter. Both walk through the "plain" tensor, which is a gather's result or a scatter's updates, and find
// each element's place in the data from the indices.
#include <atomic>
#include <cstring>

#include "backends/cpu/parts/operands.h"
#include "base/pool.h"
#include "ops/movement.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kTaskElements = 8192;
using Position = std::array<int64_t, kMaxRank>;

/// The views of a gather or scatter over the plain tensor's shape, with axes merged where all of them allow.
struct Addressing {
  Addressing(const Ints& from, const Operand& data, const Operand& plain, std::span<const Operand> indices)
      : views{plain, View{plain.shape, Shape(plain.rank()), data.offset}}, width(width_of(data.dtype)) {
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] == ops::kIndexed) {
        const Operand& index = indices[sizes.size()];
        views.push_back(index);
        are_wide.push_back(index.dtype == DType::i64);
        sizes.push_back(data.shape[axis]);
        strides.push_back(data.strides[axis]);
      } else if (plain.shape[from[axis]] != 1) {
        views[1].strides[from[axis]] = views[1].strides[from[axis]] + data.strides[axis];
      }
    }
    coalesce(views);
  }

  std::vector<View> views;  ///< The plain tensor, the data along the axes that no index addresses, then the indices.
  int64_t width;
  // For each index: its type, and the axis of the data that it addresses.
  std::vector<bool> are_wide;
  Shape sizes, strides;
};

/// An `Addressing` at one launch's sizes.
class Walker {
 public:
  /// With `in_order`, elements that may address the same data are moved one after another, in row-major order.
  Walker(const Addressing& addressing, std::span<void* const> indices, Symbols symbols, bool in_order)
      : rank_(addressing.views[0].rank()), count_(addressing.views.size()), in_order_(in_order) {
    for (size_t axis = 0; axis < rank_; ++axis) shape_[axis] = addressing.views[0].shape[axis].eval(symbols);
    for (size_t i = 0; i < count_; ++i) {
      offsets_[i] = addressing.views[i].offset.eval(symbols);
      for (size_t axis = 0; axis < rank_; ++axis) strides_[i][axis] = addressing.views[i].strides[axis].eval(symbols);
    }
    for (size_t i = 0; i + 2 < count_; ++i) {
      indices_[i] = {indices[i], addressing.are_wide[i], addressing.sizes[i].eval(symbols),
                     addressing.strides[i].eval(symbols), strides_[i + 2][rank_ - 1]};
      moves_runs_ = moves_runs_ && indices_[i].step == 0;
      has_data_ = has_data_ && indices_[i].size > 0;
    }
    moves_runs_ = moves_runs_ && (data_step() != 0 || !in_order);
  }

  int64_t elements() const { return product(std::span(shape_).first(rank_)); }
  int64_t plain_step() const { return strides_[0][rank_ - 1]; }
  int64_t data_step() const { return strides_[1][rank_ - 1]; }

  /// Calls `move(plain offset, data offset, count)` for each run of elements, on threads. The first bad index is
  /// reported.
  template <class Move>
  void for_each(const Launch& launch, int threads, const Move& move) const {
    if (elements() == 0) return;
    const size_t axis = split_axis(threads);
    const int64_t size = axis < rank_ ? shape_[axis] : 1;
    const int64_t tasks = std::min({size, ceil_div(elements(), kTaskElements), int64_t{8} * threads});
    std::atomic<bool> is_faulty = !has_data_;
    parallel_for(threads, has_data_ ? tasks : 0, [&](int64_t task, int /*slot*/) {
      Position begin = {}, end = shape_;
      if (axis < rank_) {
        begin[axis] = size * task / tasks;
        end[axis] = size * (task + 1) / tasks;
      }
      if (walk(begin, end, move).layer != 0) is_faulty = true;
    });
    if (!is_faulty || launch.fault == nullptr || launch.fault->layer != 0) return;
    *launch.fault = walk({}, shape_, [](int64_t, int64_t, int64_t) {});
    launch.fault->layer = launch.layer;
  }

 private:
  struct Index {
    const void* data;
    bool is_wide;
    int64_t size, stride, step;
  };

  /// The outermost axis that is long enough, else the longest. `rank_` if none may be split.
  size_t split_axis(int threads) const {
    size_t best = rank_;
    for (size_t axis = 0; axis < rank_; ++axis) {
      if (in_order_ && strides_[1][axis] == 0) continue;
      if (best == rank_ || (shape_[best] < 4 * threads && shape_[axis] > shape_[best])) best = axis;
    }
    return best;
  }

  /// Returns the first bad index, with a non-zero `layer`.
  template <class Move>
  Fault walk(const Position& begin, const Position& end, const Move& move) const {
    Fault fault;
    const size_t last = rank_ - 1, indices = count_ - 2;
    const int64_t length = end[last] - begin[last], run = moves_runs_ ? length : 1;
    for (Position at = begin;;) {
      std::array<int64_t, kMaxRank + 2> offsets;
      for (size_t i = 0; i < count_; ++i) {
        offsets[i] = offsets_[i];
        for (size_t axis = 0; axis < rank_; ++axis) offsets[i] += at[axis] * strides_[i][axis];
      }
      for (int64_t column = 0; column < length; column += run) {
        int64_t data = offsets[1] + column * data_step();
        Fault here;
        for (size_t i = 0; i < indices; ++i)
          data += address(indices_[i], offsets[i + 2] + column * indices_[i].step, here);
        if (fault.layer == 0) fault = here;
        // A scatter may be writing state, which a bad index must leave as it is.
        if (here.layer == 0 || !in_order_) move(offsets[0] + column * plain_step(), data, run);
      }
      size_t axis = last;
      for (; axis > 0 && ++at[axis - 1] == end[axis - 1]; --axis) at[axis - 1] = begin[axis - 1];
      if (axis == 0) return fault;
    }
  }

  static int64_t address(const Index& index, int64_t offset, Fault& fault) {
    const int64_t given = index.is_wide ? static_cast<const int64_t*>(index.data)[offset]
                                        : static_cast<const int32_t*>(index.data)[offset];
    const int64_t position = given < 0 ? given + index.size : given;
    if (position >= 0 && position < index.size) return position * index.stride;
    if (fault.layer == 0) fault = {1, given, index.size};
    return position < 0 ? 0 : (index.size - 1) * index.stride;
  }

  size_t rank_, count_;
  Position shape_ = {};
  std::array<Position, kMaxRank + 2> strides_;
  std::array<int64_t, kMaxRank + 2> offsets_;
  std::array<Index, kMaxRank> indices_;
  bool in_order_, moves_runs_ = true, has_data_ = true;
};

template <class T>
void copy_run(const T* source, int64_t source_step, T* target, int64_t target_step, int64_t count) {
  if (count > 4 && source_step == 1 && target_step == 1) {
    std::memcpy(target, source, count * sizeof(T));
  } else {
    for (int64_t i = 0; i < count; ++i) target[i * target_step] = source[i * source_step];
  }
}

class GatherKernel : public Kernel {
 public:
  GatherKernel(const Machine& machine, const KernelRequest& request)
      : threads_(machine.threads),
        addressing_(request.problem.op.as<ops::Gather>()->from, request.problem.inputs[0], request.problem.outputs[0],
                    std::span(request.problem.inputs).subspan(1)) {}

  void launch(const Launch& launch) const override {
    const Walker walker(addressing_, launch.inputs.subspan(1), launch.symbols, false);
    with_width(addressing_.width, [&]<class T>(T) {
      walker.for_each(launch, threads_, [&](int64_t plain, int64_t data, int64_t count) {
        copy_run(static_cast<const T*>(launch.inputs[0]) + data, walker.data_step(),
                 static_cast<T*>(launch.outputs[0]) + plain, walker.plain_step(), count);
      });
    });
  }

 private:
  int threads_;
  Addressing addressing_;
};

/// What becomes of an old value, operand 0, and an update, operand 1.
Expr combination(ops::Scatter::Combine combine, DType type) {
  using enum ops::Scatter::Combine;
  if (combine == replace) return load_expr(1, type);
  Opcode opcode = combine == add   ? Opcode::add
                  : combine == mul ? Opcode::mul
                  : combine == min ? Opcode::min
                                   : Opcode::max;
  if (type == DType::boolean) opcode = combine == add || combine == max ? Opcode::bit_or : Opcode::bit_and;
  Expr expr;
  const Reg old = expr.load(0, type);
  return expr.finish(expr.apply(opcode, old, expr.load(1, type)));
}

class ScatterKernel : public Kernel {
 public:
  ScatterKernel(const Machine& machine, const KernelRequest& request)
      : ScatterKernel(machine, request.problem, request.symbols) {}
  ScatterKernel(const Machine& machine, const Problem& problem, Symbols symbols)
      : threads_(machine.threads),
        in_place_(problem.in_place),
        copier_(pointwise_mapper(machine.simd, load_expr(0, problem.inputs[0].dtype), problem.inputs,
                                 problem.outputs[0], symbols)),
        addressing_(problem.op.as<ops::Scatter>()->from, problem.outputs[0], problem.inputs[1],
                    std::span(problem.inputs).subspan(2)),
        program_(machine.simd, combination(problem.op.as<ops::Scatter>()->combine, problem.inputs[0].dtype),
                 problem.inputs[0].dtype) {}

  void launch(const Launch& launch) const override {
    if (!in_place_) map_all(Mapper::Bound(copier_, launch), threads_);
    const Walker walker(addressing_, launch.inputs.subspan(2), launch.symbols, true);
    const int64_t width = addressing_.width, block = program_.block_size();
    walker.for_each(launch, threads_, [&](int64_t plain, int64_t data, int64_t count) {
      for (int64_t i = 0; i < count; i += block) {
        const auto at = [&](void* base, int64_t offset, int64_t step) {
          return Strided{static_cast<std::byte*>(base) + (offset + i * step) * width, 0, step};
        };
        const Strided operands[] = {at(launch.outputs[0], data, walker.data_step()),
                                    at(launch.inputs[1], plain, walker.plain_step())};
        const Strided sources[] = {operands[program_.sources().front()], operands[program_.sources().back()]};
        program_.run(sources, operands[0], 1, std::min(block, count - i));
      }
    });
  }

 private:
  int threads_;
  bool in_place_;
  Mapper copier_;
  Addressing addressing_;
  Program program_;
};

}  // namespace

const Family gather_family = {"gather", offer_for<ops::Gather>, make_kernel<GatherKernel>};
const Family scatter_family = {"scatter", offer_for<ops::Scatter>, make_kernel<ScatterKernel>};

}  // namespace camshaft::core::cpu
