// Attention for a block of queries at a time, whose scores never leave the thread's cache.
#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/gemm.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/pool.h"
#include "ops/matmul.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kMostQueries = 48, kLeastQueries = 12, kScoreElements = 32768;

/// A scale that shrinks is applied to the queries, so that a score that fits never overflows on the way.
bool scales_queries(const ops::Attention& op) { return std::abs(op.scale) <= 1; }

/// Scales the scores and adds the bias, in place.
Mapper bias_adder(const Simd& simd, const Problem& problem) {
  Expr expr;
  const ops::Attention& op = *problem.op.as<ops::Attention>();
  Reg score = expr.acc(DType::f32);
  if (!scales_queries(op)) score = expr.apply(Opcode::mul, score, expr.constant(DType::f32, op.scale));
  const Reg bias = expr.cast(expr.load(3, problem.inputs[3].dtype), DType::f32);
  score = expr.apply(Opcode::add, score, bias);
  if (op.has_mask_level()) {
    const Reg replaces = expr.apply(Opcode::less_equal, bias, expr.constant(DType::f32, op.mask_level));
    score = expr.apply(Opcode::select, replaces, bias, score);
  }
  expr.finish(score);
  return Mapper::reader(simd, expr, problem.inputs, problem.inputs[3].shape, Axes::last_of(4));
}

struct Setup {
  Setup(const Machine& on, const KernelRequest& request) : Setup(on, request.problem) {}
  Setup(const Machine& on, const Problem& problem)
      : machine(on),
        op(*problem.op.as<ops::Attention>()),
        gemm(on.simd, DType::f32),
        query_shape(problem.inputs[0].shape),
        value_shape(problem.inputs[2].shape),
        queries(Mapper::reader(on.simd, problem.inputs, 0, Axes::last_of(4))),
        keys(Mapper::reader(on.simd, problem.inputs, 1, Axes::along({2}, 4))),
        values(Mapper::reader(on.simd, problem.inputs, 2, Axes::last_of(4))),
        writer(Mapper::writer(on.simd, bare_acc(problem.outputs[0].dtype), {}, problem.outputs[0], Axes::last_of(4))) {
    if (problem.inputs.size() > 3) bias = bias_adder(on.simd, problem);
  }

  Machine machine;
  ops::Attention op;
  Gemm gemm;
  Shape query_shape, value_shape;
  Mapper queries, keys, values, writer;
  std::optional<Mapper> bias;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup),
        launch_(launch),
        groups_(setup.value_shape[0].eval(launch.symbols) * setup.value_shape[1].eval(launch.symbols)),
        queries_(setup.query_shape[2].eval(launch.symbols)),
        keys_(setup.value_shape[2].eval(launch.symbols)),
        key_panels_(setup.gemm.panels(1, keys_, setup.query_shape[3].eval(launch.symbols))),
        value_panels_(setup.gemm.panels(1, setup.value_shape[3].eval(launch.symbols), keys_)),
        pitch_(round_up(keys_, kMaxLanes)),
        block_(std::clamp(kScoreElements / std::max<int64_t>(pitch_, 1) / 12 * 12, kLeastQueries, kMostQueries)) {
    slots_ = Slots(workspace, setup.machine.threads, [&](BumpAllocator& memory) { cut_scratch(memory); });
  }

  void execute() const {
    Operands operands{
        {setup_.queries, launch_}, {setup_.keys, launch_}, {setup_.values, launch_}, {setup_.writer, launch_}};
    if (setup_.bias) operands.bias.emplace(*setup_.bias, launch_);
    // The heads of a group are further rows that share its keys.
    const int64_t rows = operands.queries.rows() / groups_;
    const int threads = setup_.machine.threads;
    const int64_t wanted = threads > 1 ? ceil_div(rows, ceil_div(3 * threads, groups_)) : rows;
    const int64_t each = std::min(block_, round_up(wanted, kLeastQueries)), blocks = ceil_div(rows, each);
    std::array<int64_t, kMaxThreads> packed;
    std::fill_n(packed.begin(), threads, -1);
    parallel_for(threads, groups_ * blocks, [&](int64_t task, int slot) {
      BumpAllocator allocator(slots_[slot]);
      const Scratch scratch = cut_scratch(allocator);
      const int64_t group = task / blocks, first = task % blocks * each;
      if (packed[slot] != group) pack(operands, group, scratch);
      packed[slot] = group;
      attend(operands, group * rows + first, std::min(each, rows - first), scratch);
    });
  }

 private:
  struct Operands {
    Mapper::Bound queries, keys, values, writer;
    std::optional<Mapper::Bound> bias = {};
  };
  struct Scratch {
    float *keys, *values, *queries, *scores, *results;
  };

  Scratch cut_scratch(BumpAllocator& memory) const {
    return {memory.take<float>(key_panels_.elements()), memory.take<float>(value_panels_.elements()),
            memory.take<float>(kMostQueries * key_panels_.k_size),
            memory.take<float>(std::max(kScoreElements, kLeastQueries * pitch_)),
            memory.take<float>(kMostQueries * value_panels_.group_columns)};
  }

  void pack(const Operands& operands, int64_t group, const Scratch& scratch) const {
    for (int64_t i = 0; i < key_panels_.count(); ++i) {
      key_panels_.pack(operands.keys, group * key_panels_.k_size, i, scratch.keys, sizeof(float));
    }
    for (int64_t i = 0; i < value_panels_.count(); ++i) {
      value_panels_.pack(operands.values, group * keys_, i, scratch.values, sizeof(float));
    }
  }

  int64_t visible_keys(int64_t row) const {
    return setup_.op.causal ? std::clamp<int64_t>(row % queries_ + keys_ - queries_ + 1, 0, keys_) : keys_;
  }

  void multiply(Matrix a, int64_t rows, int64_t k_size, const float* b, const Panels& panels, int64_t columns,
                Matrix c) const {
    std::array<const void*, kMostQueries> pointers;
    for (int64_t r = 0; r < rows; ++r) pointers[r] = static_cast<const float*>(a.data) + r * a.pitch;
    setup_.gemm.multiply({.a = pointers.data(),
                          .rows = rows,
                          .k_size = k_size,
                          .b = b,
                          .end_panel = ceil_div(columns, panels.width),
                          .c = c.data,
                          .c_pitch = c.pitch},
                         panels);
  }

  void attend(const Operands& operands, int64_t first, int64_t rows, const Scratch& scratch) const {
    const int64_t k_size = key_panels_.k_size, width = value_panels_.group_columns;
    int64_t keys = 0;
    for (int64_t r = 0; r < rows; ++r) keys = std::max(keys, visible_keys(first + r));
    const Matrix queries{scratch.queries, k_size}, scores{scratch.scores, pitch_}, results{scratch.results, width};
    operands.queries.run({first, rows, 0, k_size}, queries);
    const ElementwiseLoops& loops = setup_.machine.simd.elementwise;
    const auto scale = static_cast<float>(setup_.op.scale);
    if (scales_queries(setup_.op)) loops.rescale(scratch.queries, 0, scale, scratch.queries, rows * k_size);
    multiply(queries, rows, k_size, scratch.keys, key_panels_, keys, scores);

    if (operands.bias) {
      operands.bias->run({first, rows, 0, keys}, scores);
    } else if (!scales_queries(setup_.op)) {
      for (int64_t r = 0; r < rows; ++r)
        loops.rescale(scratch.scores + r * pitch_, 0, scale, scratch.scores + r * pitch_, keys);
    }
    std::array<float, kMostQueries> factors;
    for (int64_t r = 0; r < rows; ++r)
      factors[r] = exponentiate(scratch.scores + r * pitch_, visible_keys(first + r), keys);

    multiply(scores, rows, keys, scratch.values, value_panels_, width, results);
    for (int64_t r = 0; r < rows; ++r) {
      float* result = scratch.results + r * width;
      loops.rescale(result, 0, factors[r], result, width);
    }
    operands.writer.run({first, rows, 0, width}, results);
  }

  /// Turns a row of scores into weights, and returns the factor that makes them sum to one, or zero for an empty row.
  float exponentiate(float* scores, int64_t visible, int64_t keys) const {
    const ElementwiseLoops& loops = setup_.machine.simd.elementwise;
    std::fill(scores + visible, scores + keys, 0.0F);
    const float peak = loops.largest(scores, visible);
    const bool is_masked =
        peak == -INFINITY && std::none_of(scores, scores + visible, [](float x) { return std::isnan(x); });
    const float total = peak == -INFINITY ? NAN : loops.exp_and_sum(scores, peak, scores, visible);
    if (!std::isnan(total)) return 1 / total;
    std::fill_n(scores, visible, 0.0F);
    return keys_ == 0 || setup_.op.zero_nan_rows || (setup_.op.zero_masked_rows && is_masked) ? 0 : NAN;
  }

  const Setup& setup_;
  const Launch& launch_;
  int64_t groups_, queries_, keys_;
  Panels key_panels_, value_panels_;
  int64_t pitch_, block_;
  Slots slots_;
};

Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!problem.op.is<ops::Attention>() || carrier(problem.inputs[0].dtype) != DType::f32) return {};
  return {{"blocks", 1.5 * problem.flops(symbols) / machine.flops(), true}};
}

}  // namespace

const Family attention_family = {"attention", offers, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
