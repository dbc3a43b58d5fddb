// Softmax and Norm, a line at a time in the cache.
#include <cmath>

#include "backends/cpu/parts/lines.h"
#include "ops/reduce.h"

namespace camshaft::core::cpu {
namespace {

/// `ElementwiseLoops`' line functions, for FP64.
struct DoubleLoops {
  static double sum(const double* x, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += x[i];
    return total;
  }
  static double largest(const double* x, int64_t count) {
    double best = -INFINITY;
    for (int64_t i = 0; i < count; ++i) best = std::max(best, x[i]);
    return best;
  }
  static double exp_and_sum(const double* x, double shift, double* out, int64_t count) {
    for (int64_t i = 0; i < count; ++i) out[i] = std::exp(x[i] - shift);
    return sum(out, count);
  }
  static double spread(const double* x, double centre, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; ++i) total += (x[i] - centre) * (x[i] - centre);
    return total;
  }
  static void rescale(const double* x, double shift, double scale, double* out, int64_t count) {
    for (int64_t i = 0; i < count; ++i) out[i] = (x[i] - shift) * scale;
  }
};

const Ints& axes_of(const Op& op) {
  return op.is<ops::Norm>() ? op.as<ops::Norm>()->axes : op.as<ops::Softmax>()->axes;
}

class NormaliseKernel : public Kernel {
 public:
  NormaliseKernel(const Machine& machine, const KernelRequest& request)
      : simd_(machine.simd),
        op_(request.problem.op),
        type_(line_type(request.problem)),
        lines_(machine, request.problem, axes_of(op_), is_log() ? width_of(carrier(type_)) : 0),
        writer_(Mapper::writer(simd_, request.problem.epilogue, request.problem.inputs, request.problem.outputs[0],
                               Axes::along(axes_of(op_), request.problem.outputs[0].rank()))) {}

  size_t workspace_bytes(Symbols symbols) const override { return lines_.workspace_bytes(symbols); }

  void launch(const Launch& launch) const override {
    const Mapper::Bound writer(writer_, launch);
    lines_.for_each(launch, [&](const Region& region, Matrix lines, void* spare) {
      if (type_ == DType::f64) {
        normalise<double>(DoubleLoops{}, region, lines, spare);
      } else {
        normalise<float>(simd_.elementwise, region, lines, spare);
      }
      writer.run(region, lines);
    });
  }

 private:
  bool is_log() const { return op_.is<ops::Softmax>() && op_.as<ops::Softmax>()->log; }

  template <class T, class Loops>
  void normalise(const Loops& loops, const Region& region, Matrix lines, void* spare) const {
    const int64_t length = region.columns;
    for (int64_t r = 0; r < region.rows; ++r) {
      T* x = static_cast<T*>(lines.data) + r * lines.pitch;
      if (const auto* norm = op_.as<ops::Norm>()) {
        normalise_line(loops, *norm, x, length);
      } else if (is_log()) {
        loops.rescale(x, loops.largest(x, length), 1, x, length);
        loops.rescale(x, std::log(loops.exp_and_sum(x, 0, static_cast<T*>(spare), length)), 1, x, length);
      } else {
        loops.rescale(x, 0, 1 / loops.exp_and_sum(x, loops.largest(x, length), x, length), x, length);
      }
    }
  }

  const Simd& simd_;
  Op op_;
  DType type_;
  Lines lines_;
  Mapper writer_;
};

}  // namespace

const Family normalise_family = {"normalise", offer_for<ops::Softmax, ops::Norm>, make_kernel<NormaliseKernel>};

}  // namespace camshaft::core::cpu
