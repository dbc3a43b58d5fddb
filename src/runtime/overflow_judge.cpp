#include "runtime/overflow_judge.h"

#include <algorithm>
#include <cmath>

#include "base/difference.h"
#include "base/error.h"
#include "camshaft/overflow.h"
#include "runtime/overflow_trace.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

/// With zeros for infinities and NaN. Nothing if there are none.
std::optional<std::vector<Tensor>> made_finite(std::vector<Tensor> inputs) {
  bool has_changed = false;
  for (Tensor& input : inputs) {
    if (!has_non_finite(input)) continue;
    std::vector<double> values = to_doubles(input);
    std::replace_if(
        values.begin(), values.end(), [](double value) { return !std::isfinite(value); }, 0.0);
    input = tensor_of_doubles(input.dtype(), input.shape(), values);
    has_changed = true;
  }
  return has_changed ? std::optional(std::move(inputs)) : std::nullopt;
}

/// Whether they differ by more than rounding to `narrow` in each layer explains.
bool differs(const Tensor& result, const Tensor& truth, DType narrow) {
  if (result.shape() != truth.shape()) return true;
  if (!is_float(result.dtype())) return to_ints(result) != to_ints(truth);
  std::vector<double> actual = to_doubles(result);
  const std::vector<double> expected = to_doubles(truth);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(expected[i])) actual[i] = expected[i];  // There is no right answer.
  }
  Difference difference;
  difference.add(DType::f64, actual.data(), expected.data(), actual.size());
  const double allowed = narrow == DType::f16 ? 0.02 : 0.1;
  constexpr double kOutlier = 5;
  return difference.relative() > allowed || difference.worst() > kOutlier * allowed;
}

double largest_finite(const Tensor& tensor) {
  double most = 0;
  for (const double value : to_doubles(tensor)) most = std::isfinite(value) ? std::max(most, std::abs(value)) : most;
  return most;
}

[[noreturn]] void report(const ProfilePlan& profile_plan, size_t culprit, const std::vector<Tensor>& inputs) {
  const Program& program = profile_plan.program;
  const Layer& layer = program.layer(culprit);
  const DType narrow = profile_plan.guard.risks[culprit].overflows.value_or(DType::f16);
  const std::string type = fmt::format("{}, whose largest value is {:g}", name_of(narrow), largest(narrow));
  const std::string_view wider = narrow == DType::f16 ? "bf16 or fp32" : "fp32";
  for (const size_t id : layer.inputs) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind != Buffer::Kind::input || buffer.index >= inputs.size()) continue;
    const double most = largest_finite(inputs[buffer.index]);
    if (most <= largest(narrow)) continue;
    throw Overflow(
        fmt::format("input \"{}\" reaches {:g}, so layer \"{}\" overflowed {}, and the answer is spoiled. Scale the "
                    "input down, build with samples like it, or build in {}",
                    program.inputs[buffer.index].name, most, layer.name(), type, wider));
  }
  throw Overflow(
      fmt::format("layer \"{}\" overflowed {}, and the answer is spoiled. Build with samples like this input, keep "
                  "that layer and those that read it in fp32 with layer_precisions, or build in {}",
                  layer.name(), type, wider));
}

[[noreturn]] void report_without_evidence() {
  throw Overflow(
      "a run met infinities or NaN, most likely from an overflow of a 16-bit float. The model has too many inputs for "
      "the GPU to save them, so run it on the CPU to find the layer. Build with samples like this input, or in fp32");
}

}  // namespace

OverflowJudge::OverflowJudge(std::shared_ptr<const Plan> plan, OverflowWatch& watch)
    : plan_(std::move(plan)), watch_(watch) {}

OverflowJudge::~OverflowJudge() = default;

std::optional<std::vector<Tensor>> OverflowJudge::run_in_fp32(const std::vector<Tensor>& inputs) try {
  if (!fp32_) fp32_ = std::make_unique<Session>(plan_->in_fp32());
  std::vector<Tensor> wide;
  for (const Port& port : fp32_->plan().program().inputs) wide.push_back(convert(inputs[wide.size()], port.type.dtype));
  return fp32_->replay(wide);
} catch (const Cancelled&) {
  throw;
} catch (const Error&) {
  return std::nullopt;
}

bool OverflowJudge::judge(const Suspicion& suspicion) {
  if (!suspicion.inputs) report_without_evidence();
  const std::vector<Tensor>& inputs = *suspicion.inputs;
  const ProfilePlan& profile_plan = plan_->profile_plans[suspicion.profile];
  // What the caller's own infinities and NaN trip is no overflow.
  const std::optional<std::vector<Tensor>> finite = made_finite(inputs);
  const OverflowTrace trace = trace_overflow(plan_, suspicion.profile, finite.value_or(inputs));
  if (trace.finds.empty()) return false;

  const Find& prime = *std::max_element(trace.finds.begin(), trace.finds.end(), [](const Find& a, const Find& b) {
    return std::pair(a.cause, a.is_output) < std::pair(b.cause, b.is_output);
  });
  const std::optional<DType> narrow = profile_plan.guard.risks[prime.culprit].overflows;
  // BF16 overflows with FP32, more often than not.
  if (prime.cause == Cause::overflow && prime.is_output && narrow == DType::f16 && !finite) {
    report(profile_plan, prime.culprit, inputs);
  }
  if (prime.cause != Cause::model) {
    const std::optional<std::vector<Tensor>> truth = run_in_fp32(inputs);
    if (!truth && prime.cause == Cause::overflow) report(profile_plan, prime.culprit, inputs);
    if (truth && to_ints(truth->back())[0] != 0) {
      const std::vector<Tensor> results = finite ? Session(plan_).replay(inputs) : trace.outputs;
      for (size_t i = 0; i < results.size(); ++i) {
        if (differs(results[i], (*truth)[i], narrow.value_or(DType::f16))) report(profile_plan, prime.culprit, inputs);
      }
      return false;
    }
  }

  bool has_muted = false;
  for (const Find& find : trace.finds) {
    Suspects& earlier = false_alarms_[{suspicion.profile, find.checkpoint, find.scan}];
    watch_.mute(suspicion.profile, find.checkpoint, find.scan, earlier & find.suspects);
    has_muted = has_muted || (earlier & find.suspects) != 0;
    earlier |= find.suspects;
  }
  return has_muted;
}

}  // namespace camshaft::core
