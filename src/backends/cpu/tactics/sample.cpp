// Sample, without sorting the row.
#include "ops/sample.h"

#include <cfloat>
#include <cmath>

#include "backends/cpu/parts/lines.h"

namespace camshaft::core::cpu {
namespace {

using ops::Sample;

/// One row's logits, and as much scratch memory.
class Draw {
 public:
  Draw(const ElementwiseLoops& loops, std::span<const float> logits, float* spare)
      : loops_(loops), logits_(logits), weights_(spare), largest_(loops.largest(logits.data(), std::ssize(logits))) {}

  int64_t first_largest() const {
    const auto is_nan = [](float x) { return std::isnan(x); };
    // A sum is a quick way to learn that there is no NaN.
    const bool may_have_nan = std::isnan(loops_.sum(logits_.data(), std::ssize(logits_)));
    const auto nan = may_have_nan ? std::ranges::find_if(logits_, is_nan) : logits_.end();
    return (nan != logits_.end() ? nan : std::ranges::find(logits_, largest_)) - logits_.begin();
  }

  /// If the winner is outside the top share, so is everything that is no larger, and the race is run again without
  /// them.
  int64_t pick(float temperature, int64_t top_k, float top_p, const ops::SampleNoise& noise) {
    float least = kth_largest(top_k);
    for (size_t i = 0; i < logits_.size(); ++i)
      weights_[i] = logits_[i] > -INFINITY ? (logits_[i] - largest_) / temperature : -INFINITY;
    loops_.exp_and_sum(weights_, 0, weights_, std::ssize(logits_));
    if (!(top_p < 1)) return race(least, noise);
    const double allowed = top_p * weight_from(least);
    for (;;) {
      const int64_t winner = race(least, noise);
      least = std::nextafter(logits_[winner], INFINITY);
      if (logits_[winner] == largest_ || weight_from(least) < allowed) return winner;
    }
  }

 private:
  float kth_largest(int64_t k) {
    if (k <= 0 || k >= std::ssize(logits_)) return -FLT_MAX;
    std::partial_sort_copy(logits_.begin(), logits_.end(), weights_, weights_ + k, std::greater());
    return std::max(weights_[k - 1], -FLT_MAX);
  }

  double weight_from(float least) const {
    double total = 0;
    for (size_t i = 0; i < logits_.size(); ++i) {
      if (logits_[i] >= least) total += weights_[i];
    }
    return total;
  }

  int64_t race(float least, const ops::SampleNoise& noise) const {
    int64_t winner = 0;
    float best = 0;
    for (int64_t i = 0; i < std::ssize(logits_); ++i) {
      if (logits_[i] < least) continue;
      const float uniform = noise.uniform(i);
      if (weights_[i] <= best * (1 - uniform)) continue;  // -log(u) is at least 1 - u.
      const float score = weights_[i] / -std::log(uniform);
      if (score <= best) continue;
      best = score;
      winner = i;
    }
    return winner;
  }

  const ElementwiseLoops& loops_;
  std::span<const float> logits_;
  float* weights_;
  float largest_;
};

class SampleKernel : public Kernel {
 public:
  SampleKernel(const Machine& machine, const KernelRequest& request)
      : loops_(machine.simd.elementwise),
        inputs_(request.problem.inputs),
        output_(request.problem.outputs[0]),
        lines_(machine, request.problem, {1}, sizeof(float)) {}

  size_t workspace_bytes(Symbols symbols) const override { return lines_.workspace_bytes(symbols); }

  void launch(const Launch& launch) const override {
    lines_.for_each(launch, [&](const Region& region, Matrix lines, void* spare) {
      for (int64_t r = 0; r < region.rows; ++r) {
        const std::span logits(static_cast<const float*>(lines.data) + r * lines.pitch, region.columns);
        const int64_t row = region.row + r;
        const int64_t chosen = choose(launch, row, logits, spare);
        convert(DType::i64, &chosen, output_.dtype, at(launch.outputs[0], output_, row, launch.symbols), 1);
      }
    });
  }

 private:
  static void* at(void* buffer, const Operand& operand, int64_t row, Symbols symbols) {
    const int64_t index = operand.offset.eval(symbols) + row * operand.strides[0].eval(symbols);
    return static_cast<char*>(buffer) + index * static_cast<int64_t>(size_of(operand.dtype));
  }

  int64_t choose(const Launch& launch, int64_t row, std::span<const float> logits, void* spare) const {
    const auto setting = [&](size_t i) { return at(launch.inputs[i], inputs_[i], row, launch.symbols); };
    const auto real = [&](size_t i) { return *static_cast<const float*>(setting(i)); };
    const auto integer = [&](size_t i) {
      int64_t value = 0;
      convert(inputs_[i].dtype, setting(i), DType::i64, &value, 1);
      return value;
    };
    Draw draw(loops_, logits, static_cast<float*>(spare));
    const int64_t greedy = draw.first_largest();
    if (!(real(Sample::kTemperature) > 0) || !std::isfinite(logits[greedy])) return greedy;
    return draw.pick(real(Sample::kTemperature), integer(Sample::kTopK), real(Sample::kTopP),
                     {integer(Sample::kSeed), row, integer(Sample::kCounter)});
  }

  const ElementwiseLoops& loops_;
  std::vector<Operand> inputs_;
  Operand output_;
  Lines lines_;
};

}  // namespace

const Family sample_family = {"sample", offer_for<Sample>, make_kernel<SampleKernel>};

}  // namespace camshaft::core::cpu
