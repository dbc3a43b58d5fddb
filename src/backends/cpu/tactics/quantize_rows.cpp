// Quantises rows, each with its own scale, while the norm or maths that makes them still has them in the cache.
#include <cmath>

#include "backends/cpu/parts/lines.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/simd/quantization.h"
#include "runtime/row_quantization.h"

namespace camshaft::core::cpu {
namespace {

/// Maths on `acc`, which the kernel holds as FP32.
Expr from_singles(DType to, bool rounds) {
  Expr expr;
  const Reg acc = expr.acc(DType::f32);
  return expr.finish(expr.cast(rounds ? expr.apply(Opcode::round, acc) : acc, to));
}

class QuantizeRowsKernel : public Kernel {
 public:
  QuantizeRowsKernel(const Machine& machine, const KernelRequest& request)
      : simd_(machine.simd),
        layer_(RowQuantization::of(request.problem).value()),
        axes_(Axes::last_of(layer_.steps.rank())),
        lines_(machine, with_rounded_rows(layer_.head), axes_.columns, sizeof(float)),
        scales_(Mapper::writer(simd_, bare_acc(DType::f32), {}, layer_.scales, axes_)),
        steps_(Mapper::writer(simd_, from_singles(layer_.op.to, is_integer(layer_.op.to)), {}, layer_.steps, axes_)) {
    const Problem& head = layer_.head;
    const Operand& result = head.outputs[0];
    if (head.op) epilogue_ = Mapper::reader(simd_, rounded(head.epilogue), head.inputs, result.shape, axes_);
    if (layer_.stores_head) head_ = Mapper::writer(simd_, from_singles(result.dtype, false), {}, result, axes_);
    if (layer_.op.to == DType::i8) step_pitch_ = even_pitch(layer_.steps);
    if (layer_.factors) {
      factors_.emplace(machine, request.problem, layer_.factors_input, Staged::Need::adjacent_columns, request.symbols);
    }
  }

  size_t workspace_bytes(Symbols symbols) const override {
    BumpAllocator workspace;
    if (factors_) factors_->locate({.symbols = symbols}, workspace);
    return workspace.used() + lines_.workspace_bytes(symbols);
  }

  void launch(const Launch& whole) const override {
    BumpAllocator workspace(whole.workspace);
    std::byte* factors = factors_ ? factors_->locate(whole, workspace) : nullptr;
    if (factors_) factors_->fill(whole, factors);
    Launch launch = whole;
    launch.workspace = workspace.take(0);

    const std::span<void* const> outputs = launch.outputs.last(2);
    const Mapper::Bound scales(scales_, {}, outputs[0], launch.symbols);
    const Mapper::Bound steps(steps_, {}, outputs[1], launch.symbols);
    std::optional<Mapper::Bound> epilogue, head;
    if (epilogue_) epilogue.emplace(*epilogue_, launch);
    if (head_) head.emplace(*head_, launch);
    int8_t* bytes = static_cast<int8_t*>(outputs[1]) + layer_.steps.offset.eval(launch.symbols);
    const int64_t pitch = step_pitch_ ? step_pitch_->eval(launch.symbols) : 0;
    lines_.for_each(launch, [&](const Region& region, Matrix lines, void* spare) {
      const auto line = [&](int64_t r) { return static_cast<float*>(lines.data) + r * lines.pitch; };
      if (epilogue) {
        for (int64_t r = 0; r < region.rows; ++r)
          normalise_line(simd_.elementwise, *layer_.head.op.as<ops::Norm>(), line(r), region.columns);
        epilogue->run(region, lines);
      }
      if (head) head->run(region, lines);
      for (int64_t r = 0; r < region.rows; ++r) {
        static_cast<float*>(spare)[r] = quantize(line(r), reinterpret_cast<const float*>(factors), region.columns,
                                                 step_pitch_ ? bytes + (region.row + r) * pitch : nullptr);
      }
      scales.run({region.row, region.rows, 0, 1}, {spare, 1});
      if (!step_pitch_) steps.run(region, lines);
    });
  }

 private:
  /// `expr`, with its result as memory would hold it.
  static Expr rounded(Expr expr) { return expr.finish(expr.cast(expr.cast(expr.result(), expr.type()), DType::f32)); }

  static Problem with_rounded_rows(Problem head) {
    if (!head.op) head.prologue = rounded(head.prologue);
    return head;
  }

  /// Returns the scale. Without a place for the steps, they are left in `row`, unrounded.
  float quantize(float* row, const float* factors, int64_t count, int8_t* steps) const {
    const QuantizationLoops& loops = simd_.quantization;
    const float found = loops.rotate_row(row, factors, count, layer_.op.block);
    const bool is_finite = std::isfinite(found);
    if (!is_finite) std::fill_n(row, count, 0.0F);
    const float most = is_finite ? std::max(found, ops::QuantizeRows::kLeastMagnitude) : 1;
    if (steps != nullptr) {
      loops.store_steps(row, most_steps_ / most, steps, count);
    } else {
      simd_.elementwise.rescale(row, 0, most_steps_ / most, row, count);
    }
    return is_finite ? most / most_steps_ : NAN;
  }

  const Simd& simd_;
  RowQuantization layer_;
  float most_steps_ = static_cast<float>(largest(layer_.op.to));
  Axes axes_;
  Lines lines_;
  Mapper scales_, steps_;
  std::optional<Mapper> epilogue_, head_;
  std::optional<Staged> factors_;
  std::optional<Dim> step_pitch_;
};

Offers offers(const Machine& /*machine*/, const Problem& problem, Symbols symbols) {
  if (!RowQuantization::of(problem)) return {};
  return {{"plain", problem.bytes(symbols) / Machine::cache_bytes(), problem.links.empty()}};
}

}  // namespace

const Family quantize_rows_family = {"quantize_rows", offers, make_kernel<QuantizeRowsKernel>};

}  // namespace camshaft::core::cpu
