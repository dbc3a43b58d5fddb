#include "runtime/overflow_judge.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "camshaft/overflow.h"
#include "runtime/overflow_damage.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

/// After an alarm, more are expected for this many runs.
constexpr size_t kWaryRuns = 1000;

/// With zeros for infinities and NaN. Nothing if there are none.
std::optional<std::vector<Tensor>> made_finite(std::vector<Tensor> inputs) {
  bool has_changed = false;
  for (Tensor& input : inputs) {
    if (!holds(input, kNonFinite)) continue;
    std::vector<double> values = to_doubles(input);
    std::replace_if(
        values.begin(), values.end(), [](double value) { return !std::isfinite(value); }, 0.0);
    input = tensor_of_doubles(input.dtype(), input.shape(), values);
    has_changed = true;
  }
  return has_changed ? std::optional(std::move(inputs)) : std::nullopt;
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

[[noreturn]] void report_doubt(const ProfilePlan& profile_plan, size_t culprit) {
  throw Overflow(
      fmt::format("layer \"{}\" may have overflowed a 16-bit float. Only a run in FP32 on the CPU could tell, and this "
                  "model cannot run so, as one with a plugin cannot. Keep that layer in fp32 with layer_precisions",
                  profile_plan.program.layer(culprit).name()));
}

[[noreturn]] void report_without_evidence() {
  throw Overflow(
      "a run met infinities or NaN, most likely from an overflow of a 16-bit float. The model has too many inputs for "
      "the GPU to save them, so run it on the CPU to find the layer. Build with samples like this input, or in fp32");
}

[[noreturn]] void report_missed(const Suspicions& suspicions) {
  const size_t saved = suspicions.runs.size();
  throw Overflow(fmt::format(
      "{} runs on a stream met infinities, NaN or very large values, and there was room to examine only {}. Those are "
      "right, but an overflow of a 16-bit float may have spoiled the others. Run them again, calling check() sooner",
      saved + suspicions.missed, saved));
}

}  // namespace

OverflowJudge::OverflowJudge(std::shared_ptr<const Plan> plan, OverflowWatch& watch)
    : plan_(std::move(plan)), watch_(watch), tolerances_(plan_->profile_plans.size()) {}

OverflowJudge::~OverflowJudge() = default;

void OverflowJudge::judge(const Suspicions& suspicions) {
  for (const Suspicion& suspicion : suspicions.runs) {
    watch_.expect_alarms(kWaryRuns);
    if (!suspicion.inputs) report_without_evidence();
    judge_run(suspicion.profile, *suspicion.inputs);
  }
  if (suspicions.missed > 0) report_missed(suspicions);
}

void OverflowJudge::judge_run(size_t profile, const std::vector<Tensor>& inputs) {
  if (passes_tolerant_checkpoints(profile, inputs)) return;
  const OverflowTrace trace = trace_overflow(plan_, profile, inputs);
  if (!trace.gravest) {
    use_plan_checkpoints(profile);  // The tolerant ones' limits gave a false alarm.
    return;
  }
  const Find& find = *trace.gravest;
  if (find.cause == Cause::overflow) {
    const ProfilePlan& profile_plan = plan_->profile_plans[profile];
    // BF16 overflows with FP32, more often than not.
    const bool is_fp16 = profile_plan.guard.risks[find.culprit].overflows == DType::f16;
    if (is_fp16 && find.is_output && !trace.may_have_own_infinities) report(profile_plan, find.culprit, inputs);
  } else if (tolerate(profile, trace.non_finite_layers) && passes_tolerant_checkpoints(profile, inputs)) {
    return;
  }
  if (find.cause != Cause::own) compare_with_fp32(profile, inputs, trace);
}

bool OverflowJudge::tolerate(size_t profile, LayerSet layers) {
  Tolerance& tolerance = tolerances_[profile];
  if (tolerance.in_use) layers.insert(tolerance.in_use->begin(), tolerance.in_use->end());
  if (tolerance.checkpoints && layers == tolerance.layers) return false;
  tolerance.checkpoints = plan_->tolerant_checkpoints(plan_->profile_plans[profile], layers);
  tolerance.layers = std::move(layers);
  return true;
}

bool OverflowJudge::passes_tolerant_checkpoints(size_t profile, const std::vector<Tensor>& inputs) {
  Tolerance& tolerance = tolerances_[profile];
  if (!tolerance.checkpoints || first_tripped(plan_, profile, *tolerance.checkpoints, inputs)) return false;
  // They have more scans than the plan's. A NaN in an input is an accident, which later runs should not pay for.
  if (std::ranges::any_of(inputs, [](const Tensor& input) { return holds(input, kNotANumber); })) return true;
  if (tolerance.in_use != tolerance.layers) watch_.use_checkpoints(profile, *tolerance.checkpoints);
  tolerance.in_use = tolerance.layers;
  watch_.expect_alarms(1);
  return true;
}

void OverflowJudge::use_plan_checkpoints(size_t profile) {
  Tolerance& tolerance = tolerances_[profile];
  if (tolerance.in_use) watch_.use_checkpoints(profile, plan_->profile_plans[profile].guard.checkpoints);
  tolerance.in_use.reset();
}

void OverflowJudge::compare_with_fp32(size_t profile, const std::vector<Tensor>& inputs, const OverflowTrace& trace) {
  const ProfilePlan& profile_plan = plan_->profile_plans[profile];
  const Find& find = *trace.gravest;
  const std::optional<Fp32Outputs> fp32 = run_in_fp32(inputs);
  if (fp32) {
    const double allowed = profile_plan.guard.risks[find.culprit].overflows == DType::bf16 ? 0.1 : 0.02;
    bool is_spoiled = false;
    for (size_t i = 0; i < trace.outputs.size() && !is_spoiled; ++i) {
      is_spoiled = has_spoiled_element(trace.outputs[i], fp32->truth[i], fp32->overflowed[i], allowed) ||
                   (find.cause == Cause::overflow && differs_overall(trace.outputs[i], fp32->truth[i], allowed));
    }
    if (!is_spoiled) return;
  }
  if (find.cause == Cause::overflow) report(profile_plan, find.culprit, inputs);

  // The caller's infinities and NaN cast doubt on each layer that they pass, so an overflow is clearer without them.
  if (const std::optional<std::vector<Tensor>> finite = made_finite(inputs)) {
    const std::optional<Find> clearer = trace_overflow(plan_, profile, *finite).gravest;
    if (clearer && clearer->cause == Cause::overflow) report(profile_plan, clearer->culprit, inputs);
    if (!clearer && !fp32) return;
  }
  const size_t culprit = first_layer_beyond_limit(profile, inputs).value_or(find.culprit);
  if (fp32) report(profile_plan, culprit, inputs);
  report_doubt(profile_plan, culprit);
}

std::optional<size_t> OverflowJudge::first_layer_beyond_limit(size_t profile, const std::vector<Tensor>& inputs) const {
  const std::vector<Checkpoint>& checkpoints = tolerances_[profile].checkpoints.value();
  const std::optional<Scan> scan = first_tripped(plan_, profile, checkpoints, inputs, kTooLarge);
  return scan ? scan->reader : std::nullopt;
}

std::optional<OverflowJudge::Fp32Outputs> OverflowJudge::run_in_fp32(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> wide;
  const auto run_with_factor = [&](double factor) {
    std::vector<Tensor> all = wide;
    all.push_back(tensor_of_doubles(DType::f32, {}, std::vector{factor}));
    return fp32_->replay(all);
  };
  try {
    if (!fp32_) fp32_ = std::make_unique<Session>(plan_->in_fp32());
    const std::vector<Port>& ports = fp32_->plan().program().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) wide.push_back(convert(inputs[i], ports[i].type.dtype));
    std::vector<Tensor> truth = run_with_factor(1);
    return Fp32Outputs{std::move(truth), run_with_factor(INFINITY)};
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace camshaft::core
