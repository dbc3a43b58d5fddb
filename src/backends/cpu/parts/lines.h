// For ops that work along axes: gathers each line into contiguous memory, through the prologue if there is one.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/cpu/expr/mapper.h"
#include "backends/cpu/family.h"
#include "backends/cpu/parts/workspace.h"
#include "base/pool.h"
#include "ops/reduce.h"

namespace camshaft::core::cpu {

/// The type that the op sees: its prologue's, or its input's.
inline DType line_type(const Problem& problem) {
  return problem.prologue.empty() ? problem.inputs[0].dtype : problem.prologue.type();
}

/// Reads what the op sees, as `type`.
inline Mapper prologue_reader(const Simd& simd, const Problem& problem, const Axes& axes, DType type) {
  Expr expr = problem.prologue.empty() ? load_expr(0, problem.inputs[0].dtype) : problem.prologue;
  if (expr.type() != type) expr.finish(expr.cast(expr.result(), type));
  return Mapper::reader(simd, expr, problem.inputs, problem.inputs[0].shape, axes);
}

/// `loops` are `ElementwiseLoops`, or their like for `T`.
template <class T, class Loops>
void normalise_line(const Loops& loops, const ops::Norm& norm, T* x, int64_t length) {
  const T mean = norm.center ? loops.sum(x, length) / static_cast<T>(length) : 0;
  const T variance = loops.spread(x, mean, length) / static_cast<T>(length);
  loops.rescale(x, mean, 1 / std::sqrt(variance + static_cast<T>(norm.epsilon)), x, length);
}

class Lines {
 public:
  /// Each task also gets `spare_width` bytes for each element of its lines.
  Lines(const Machine& machine, const Problem& problem, const Ints& axes, int64_t spare_width = 0)
      : threads_(machine.threads),
        width_(width_of(carrier(line_type(problem)))),
        spare_width_(spare_width),
        reader_(
            prologue_reader(machine.simd, problem, Axes::along(axes, problem.inputs[0].rank()), line_type(problem))) {
    const View& input = problem.inputs[0];
    const bool are_contiguous =
        axes.empty() || (input.strides[axes.back()] == 1 && axes.back() - axes[0] < std::ssize(axes));
    least_lines_ = are_contiguous ? 1 : kMaxLanes;
  }

  size_t workspace_bytes(Symbols symbols) const {
    BumpAllocator workspace;
    cut(workspace, reader_.rows(symbols), reader_.columns(symbols));
    return workspace.used();
  }

  /// Calls `work(region, lines, spare)` on threads, for a few whole lines at a time.
  template <class Work>
  void for_each(const Launch& launch, const Work& work) const {
    const Mapper::Bound reader(reader_, launch);
    const int64_t count = reader.rows(), length = reader.columns();
    BumpAllocator workspace(launch.workspace);
    const auto [lines, spare] = cut(workspace, count, length);
    const int64_t each = std::max(least_lines(count), kTaskElements / std::max<int64_t>(length, 1));
    parallel_for(threads_, ceil_div(count, each), [&, lines = lines, spare = spare](int64_t task, int slot) {
      const Region region{task * each, std::min(each, count - task * each), 0, length};
      const Matrix matrix{lines[slot], length};
      reader.run(region, matrix);
      work(region, matrix, spare[slot]);
    });
  }

 private:
  static constexpr int64_t kTaskElements = 4096;

  /// Lines that interleave in memory are read together.
  int64_t least_lines(int64_t count) const { return std::clamp<int64_t>(ceil_div(count, threads_), 1, least_lines_); }

  std::pair<Slots, Slots> cut(BumpAllocator& workspace, int64_t count, int64_t length) const {
    const int64_t elements = std::max(kTaskElements, least_lines(count) * length);
    return {Slots(workspace, threads_, elements * width_), Slots(workspace, threads_, elements * spare_width_)};
  }

  int threads_;
  int64_t width_, spare_width_, least_lines_;
  Mapper reader_;
};

}  // namespace camshaft::core::cpu
