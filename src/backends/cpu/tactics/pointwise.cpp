// Elementwise maths, copies and casts; and the ops that make integers from nothing.
#include "ops/pointwise.h"

#include <numeric>

#include "backends/cpu/parts/operands.h"
#include "base/pool.h"

namespace camshaft::core::cpu {
namespace {

class PointwiseKernel : public Kernel {
 public:
  PointwiseKernel(const Machine& machine, const KernelRequest& request)
      : threads_(machine.threads),
        mapper_(pointwise_mapper(machine.simd, request.problem.epilogue, request.problem.inputs,
                                 request.problem.outputs[0], request.symbols)) {}

  void launch(const Launch& launch) const override { map_all(Mapper::Bound(mapper_, launch), threads_); }

 private:
  int threads_;
  Mapper mapper_;
};

Offers pointwise_offers(const Machine& /*machine*/, const Problem& problem, Symbols symbols) {
  return problem.is_pointwise() ? streaming_offer(problem, symbols) : Offers{};
}

/// Iota and FromDims.
class SequenceKernel : public Kernel {
 public:
  SequenceKernel(const Machine& machine, const KernelRequest& request)
      : threads_(machine.threads), op_(request.problem.op), writer_(writer(machine, request.problem.outputs[0])) {}

  void launch(const Launch& launch) const override {
    const Mapper::Bound writer(writer_, launch);
    const auto* formulas = op_.as<FromDims>();
    parallel_for(threads_, ceil_div(writer.columns(), kTask), [&](int64_t task, int /*slot*/) {
      std::array<int64_t, kTask> values;
      const int64_t first = task * kTask, count = std::min(kTask, writer.columns() - first);
      for (int64_t i = 0; i < count; ++i) {
        values[i] = formulas != nullptr ? formulas->values[first + i].eval(launch.symbols) : first + i;
      }
      writer.run({0, 1, first, count}, {values.data(), 0});
    });
  }

 private:
  static constexpr int64_t kTask = 2048;

  static Mapper writer(const Machine& machine, const Operand& output) {
    Expr expr;
    expr.finish(expr.cast(expr.acc(DType::i64), output.dtype));
    return Mapper::writer(machine.simd, expr, {}, output, Axes::along({}, output.rank()).flipped());
  }

  int threads_;
  Op op_;
  Mapper writer_;
};

}  // namespace

const Family pointwise_family = {"pointwise", pointwise_offers, make_kernel<PointwiseKernel>};
const Family sequence_family = {"sequence", offer_for<ops::Iota, FromDims>, make_kernel<SequenceKernel>};

}  // namespace camshaft::core::cpu
