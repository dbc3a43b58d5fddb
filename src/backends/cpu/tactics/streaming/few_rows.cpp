// A few rows by a matrix of floats, which is streamed in its own type and layout, and so needs no packed copy.
#include <algorithm>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/simd/streaming/streaming.h"
#include "base/pool.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

/// It suits more rows where the GEMM would have to pack the weights at each launch.
constexpr int64_t kMostOfferedRows = 8, kMostRowsIfShared = 32;
constexpr int64_t kLeastTaskBytes = 32 << 10, kMostTaskColumns = 2048, kColumnGrain = 16;
/// A block of the matrix stays in the cache while more than one pass of rows reads it.
constexpr int64_t kBlockBytes = 128 << 10;
constexpr int64_t kMostTaskRows = 4 * kMostFewRows;
/// Longer sums are left to the GEMM, which keeps their rounding error from growing.
constexpr int64_t kLongestSum = 1 << 15;

struct Setup {
  Setup(const Machine& on, const KernelRequest& request)
      : machine(on),
        input(on, request.problem, 0, Staged::Need::even_rows, request.symbols),
        input_pitch(even_pitch(input.operand()).value_or(0)),
        matrix(request.problem.inputs[1]),
        epilogue(on.simd, request.problem, false) {}

  Machine machine;
  Staged input;
  Dim input_pitch;
  Operand matrix;
  Epilogue epilogue;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        input_(setup.input.locate(launch, workspace)),
        rows_(setup.input.operand().shape[0].eval(launch.symbols)),
        depth_(setup.matrix.shape[0].eval(launch.symbols)),
        columns_(setup.matrix.shape[1].eval(launch.symbols)),
        width_(width_of(setup.matrix.dtype)) {
    const int threads = setup.machine.threads;
    const int64_t most_tasks = threads == 1 ? 1 : is_by_columns() ? 4 * threads : threads;
    const int64_t tasks = std::clamp<int64_t>(depth_ * columns_ * width_ / kLeastTaskBytes, 1, most_tasks);
    const int64_t most = rows_ > kMostFewRows ? kBlockBytes / (depth_ * width_ + 1) : kMostTaskColumns;
    task_columns_ =
        round_up(std::clamp<int64_t>(std::min(ceil_div(columns_, tasks), most), 1, kMostTaskColumns), kColumnGrain);
    slots_ = Slots(workspace, threads, kMostTaskRows * task_columns_ * sizeof(float));
  }

  void execute() const {
    setup_.input.fill(launch_, input_);
    const Epilogue::Bound epilogue(setup_.epilogue, launch_);
    const int64_t down = ceil_div(rows_, kMostTaskRows);
    parallel_for(setup_.machine.threads, down * ceil_div(columns_, task_columns_), [&](int64_t task, int slot) {
      const int64_t row = task % down * kMostTaskRows;
      const int64_t column = task / down * task_columns_;
      const Region region{row, std::min(kMostTaskRows, rows_ - row), column,
                          std::min(task_columns_, columns_ - column)};
      const Epilogue::Target target = epilogue.target(region, slots_[slot]);
      multiply(region, target);
      epilogue.complete(region, target);
    });
  }

 private:
  /// Whether each column's elements are adjacent.
  bool is_by_columns() const { return setup_.matrix.strides[0] == 1; }

  void multiply(const Region& region, Matrix out) const {
    const Operand& matrix = setup_.matrix;
    const Symbols symbols = launch_.symbols;
    const FloatRowLoops& loops = streaming_loops(setup_.machine.simd).rows_of(matrix.dtype);
    const int64_t offset = matrix.offset.eval(symbols) + region.column * matrix.strides[1].eval(symbols);
    FloatRows rows{.x_pitch = setup_.input_pitch.eval(symbols),
                   .matrix = static_cast<const std::byte*>(launch_.inputs[1]) + offset * width_,
                   .rows = is_by_columns() ? region.columns : depth_,
                   .columns = is_by_columns() ? depth_ : region.columns,
                   .pitch = matrix.strides[is_by_columns() ? 1 : 0].eval(symbols),
                   .out_pitch = out.pitch};
    for (int64_t done = 0; done < region.rows; done += kMostFewRows) {
      rows.x = reinterpret_cast<const float*>(input_) + (region.row + done) * rows.x_pitch;
      rows.x_rows = std::min(kMostFewRows, region.rows - done);
      rows.out = static_cast<float*>(out.data) + done * out.pitch;
      (is_by_columns() ? loops.dot : loops.weigh)(rows);
    }
  }

  const Setup& setup_;
  const Launch& launch_;
  std::byte* input_;
  int64_t rows_, depth_, columns_, width_, task_columns_ = 0;
  Slots slots_;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::MatMul>()) return {};
  const Operand& matrix = problem.inputs[1];
  if (matrix.rank() != 2 || carrier(matrix.dtype) != DType::f32 || size_of(matrix.dtype) == 1) return {};
  if ((matrix.strides[0] != 1 && matrix.strides[1] != 1) || matrix.shape[0].upper() > kLongestSum) return {};
  const Dim& rows = problem.inputs[0].shape[0];
  if (rows.eval(symbols) > (matrix.shared ? kMostRowsIfShared : kMostOfferedRows)) return {};
  // Untimed, it is chosen only where the rows stay few.
  const double penalty = rows.upper() <= kMostOfferedRows || matrix.shared ? 1 : 8;
  return {{"in_place",
           penalty * (problem.flops(symbols) / machine.flops() + problem.bytes(symbols) / Machine::cache_bytes() / 2)}};
}

}  // namespace

const Family few_rows_family = {"few_rows", offers, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
