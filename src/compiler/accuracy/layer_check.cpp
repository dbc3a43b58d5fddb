// A check makes up to three runs of plain loops:
// - the model as written, which shares no pass and no rounding with the engine, and judges its outputs;
// - the engine's own layers and weights, which gives every layer a value to be compared with;
// - for an 8-bit engine, the optimised graph before it was quantised, which shows where quantising starts to cost.
#include "compiler/accuracy/layer_check.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "base/error.h"
#include "camshaft/overflow.h"
#include "compiler/accuracy/accuracy.h"
#include "compiler/accuracy/reference_plan.h"
#include "compiler/lower/lower.h"
#include "compiler/profiles.h"
#include "compiler/tune/program_runner.h"
#include "passes/analysis/walk.h"
#include "passes/passes.h"
#include "passes/precision/targets.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

/// Is given a layer's position, the layer, which of its outputs this is, and that output's value.
using Watcher = std::function<void(size_t, const Layer&, size_t, const Tensor&)>;

size_t profile_index_for(const Plan& plan, const std::vector<Tensor>& inputs, Ints& symbols) {
  std::vector<TensorView> views;
  for (const Tensor& input : inputs) views.push_back(input.view());
  symbols.resize(plan.program().symbol_count);
  return bind_symbols(plan, views, symbols);
}

void watch(const Plan& plan, const std::vector<Tensor>& inputs, const Watcher& watcher) {
  Ints symbols;
  const ProfilePlan& profile_plan = plan.profile_plans[profile_index_for(plan, inputs, symbols)];
  ProgramRunner runner(plan, profile_plan, inputs);
  std::vector<const Layer*> layers;
  for (const Block& block : profile_plan.program.blocks) {
    for (const Layer& layer : block.layers) layers.push_back(&layer);
  }
  Executor executor = runner.executor();
  executor.run(runner.inputs(), symbols, [&](size_t position, const Call& call) {
    call.kernel->launch(call.launch);
    const Layer& layer = *layers[position];
    for (size_t i = 0; i < layer.outputs.size(); ++i) {
      const Operand& output = layer.problem.outputs[i];
      char* first = static_cast<char*>(call.launch.outputs[i]) + output.offset.eval(symbols) * size_of(output.dtype);
      watcher(
          position, layer, i,
          download(*plan.backend, runner.queue(),
                   {output.dtype, eval(output.shape, symbols), first, Memory::device, eval(output.strides, symbols)}));
    }
  });
  executor.raise_fault();
}

std::string place_of(const Layer& layer, size_t output) {
  const Operand& operand = layer.problem.outputs[output];
  return fmt::format("{} {} {} {}", layer.outputs[output], operand.offset.str(), to_string(operand.shape),
                     to_string(operand.strides));
}

/// A key for a layer's result that does not depend on its type: its shape, and the model's last node in it.
std::string meaning_of(const Layer& layer, const Tensor& value) {
  return layer.origin.empty() ? "" : to_string(value.shape()) + layer.origin.back();
}

/// What one write of a layer should hold.
struct Expected {
  Tensor value;
  /// The same in the unquantised graph, where that stores it too.
  std::optional<Tensor> unquantized = {};
};

/// By place, in the order of the writes. A loop writes one place many times.
using Expectations = std::map<std::string, std::deque<Expected>>;

Expectations expectations(const Plan& own_layers, const Plan* unquantized, const std::vector<Tensor>& inputs) {
  Expectations expected;
  // A node may take several layers, such as one to quantise its input. The last gives its result, unless it only
  // quantises what a product has stored as floats: then the product is where an error starts.
  std::map<std::string, Expected*> last;
  std::set<std::string> from_products;
  watch(own_layers, inputs, [&](size_t, const Layer& layer, size_t output, const Tensor& value) {
    const std::string meaning = meaning_of(layer, value);
    Expected* const written = &expected[place_of(layer, output)].emplace_back(Expected{value});
    const bool is_bytes = size_of(value.dtype()) == 1;
    if (passes::is_gemm(layer.problem.op) && !is_bytes) from_products.insert(meaning);
    if (!is_bytes || !from_products.contains(meaning)) last[meaning] = written;
  });
  last.erase("");
  if (unquantized == nullptr) return expected;
  watch(*unquantized, inputs, [&](size_t, const Layer& layer, size_t, const Tensor& value) {
    const auto found = last.find(meaning_of(layer, value));
    if (found != last.end() && value.dtype() == DType::f32) found->second->unquantized = value;
  });
  return expected;
}

/// The relative error of quantised values whose scale is not known, at the scale that fits best.
double error_at_best_scale(const std::vector<double>& quantized, const std::vector<double>& right) {
  double cross = 0, quantized_norm = 0, right_norm = 0;
  for (size_t i = 0; i < quantized.size(); ++i) {
    if (!std::isfinite(quantized[i]) || !std::isfinite(right[i])) continue;
    cross += quantized[i] * right[i];
    quantized_norm += quantized[i] * quantized[i];
    right_norm += right[i] * right[i];
  }
  if (right_norm == 0) return 0;
  return cross <= 0 ? 1 : std::sqrt(std::max(0.0, 1 - cross / quantized_norm * cross / right_norm));
}

void compare(const Tensor& actual, const Expected& expected, LayerCheck& check) {
  const std::vector<double> want = to_doubles(expected.value);
  for (const double value : want) {
    if (!std::isfinite(value)) continue;
    check.min = std::fmin(check.min, value);
    check.max = std::fmax(check.max, value);
  }
  if (actual.shape() != expected.value.shape()) {
    check.error = INFINITY;
    return;
  }
  const std::vector<double> got = to_doubles(actual);
  for (size_t i = 0; i < got.size(); ++i) check.non_finite += !std::isfinite(got[i]) && std::isfinite(want[i]) ? 1 : 0;
  // Quantised values stand for floats, so one that is rounded the other way counts as close, not as wrong.
  const bool is_quantized = size_of(actual.dtype()) == 1 && actual.dtype() != DType::boolean;
  check.error =
      std::max(check.error, error_of(actual, is_quantized ? convert(expected.value, DType::f32) : expected.value));
  if (!expected.unquantized) return;
  const Tensor& right = *expected.unquantized;
  const bool is_scaled = is_quantized || !is_float(actual.dtype());
  check.error =
      std::max(check.error, is_scaled ? error_at_best_scale(got, to_doubles(right)) : error_of(actual, right));
}

std::shared_ptr<const Plan> plan_as_written(const Graph& graph, const Profile& profile, const Backends& backends) {
  const auto keeps_whole = [&](const Op& op, std::span<const Type> inputs) {
    return backends.reference->keeps_whole(op, inputs);
  };
  return reference_plan(lower(passes::decompose(graph, keeps_whole), false), profile, backends);
}

std::shared_ptr<const Plan> unquantized_plan(const Graph& graph, const Model& model, const Profile& profile,
                                             const Backends& backends) {
  const Model exact{passes::optimize(graph, {.disabled = model.disabled_passes}), Precision::fp32,
                    model.disabled_passes};
  return reference_plan(lower_for(exact, *backends.device), profile, backends);
}

/// The checks of the layers by position, and the position of the last layer that wrote each output.
struct LayerRun {
  std::map<size_t, LayerCheck> checks;
  std::map<size_t, size_t> last_writers;
};

LayerRun run_layers(const Plan& plan, const Program& program, const std::vector<Tensor>& inputs,
                    Expectations expected) {
  LayerRun run;
  const auto watcher = [&](size_t position, const Layer& layer, size_t output, const Tensor& value) {
    const LayerCheck blank{position, layer.name(), layer.problem.kind(), layer.origin, value.dtype()};
    LayerCheck& check = run.checks.try_emplace(position, blank).first->second;
    if (const Buffer& buffer = program.buffers[layer.outputs[output]]; buffer.kind == Buffer::Kind::output) {
      check.is_output = true;
      run.last_writers[buffer.index] = position;
    }
    std::deque<Expected>& waiting = expected[place_of(layer, output)];
    if (waiting.empty()) {  // The reference took another branch.
      check.error = INFINITY;
      return;
    }
    compare(value, waiting.front(), check);
    waiting.pop_front();
  };
  watch(plan, inputs, watcher);
  return run;
}

/// Nothing if an overflow has spoiled them.
std::optional<std::vector<Tensor>> outputs_of(std::shared_ptr<const Plan> plan, const Sample& sample) try {
  return SampleRunner(std::move(plan)).run(sample);
} catch (const Overflow&) {
  return std::nullopt;
}

}  // namespace

CheckReport check_layers(const Model& model, const std::shared_ptr<const Plan>& plan,
                         const std::optional<Graph>& written, const Backends& backends, const Sample& sample) {
  const std::vector<Tensor> inputs = inputs_for(plan->program().inputs, sample);
  Ints symbols;
  const ProfilePlan& profile_plan = plan->profile_plans[profile_index_for(*plan, inputs, symbols)];
  const std::optional<Graph> bounded = written ? std::optional(apply_profiles(*written, model.profiles)) : std::nullopt;

  // These are the device's layers and buffers before chains were merged.
  const auto own_layers = reference_plan(lower_for(model, *backends.device), profile_plan.profile, backends);
  const auto unquantized = bounded && passes::is_eight_bit(model.precision)
                               ? unquantized_plan(*bounded, model, profile_plan.profile, backends)
                               : nullptr;
  LayerRun run = run_layers(*plan, profile_plan.program, inputs, expectations(*own_layers, unquantized.get(), inputs));

  CheckReport report;
  const auto actual = outputs_of(plan, sample);
  const auto right =
      outputs_of(bounded ? plan_as_written(*bounded, profile_plan.profile, backends) : own_layers, sample);
  const std::vector<bool> is_random = random_outputs(model.graph);
  for (size_t i = 0; i < is_random.size(); ++i) {
    const std::string& name = profile_plan.program.outputs[i].name;
    if (is_random[i]) {
      report.not_compared.push_back(fmt::format("Output \"{}\" depends on unseeded random numbers.", name));
      continue;
    }
    report.outputs[name] = actual && right ? error_of((*actual)[i], (*right)[i]) : INFINITY;
  }
  std::map<size_t, double> output_errors;  // By layer, since one may finish several outputs.
  for (const auto& [output, position] : run.last_writers) {
    const auto found = report.outputs.find(profile_plan.program.outputs[output].name);
    if (found != report.outputs.end()) output_errors[position] = std::max(output_errors[position], found->second);
  }
  for (const auto& [position, error] : output_errors) run.checks[position].error = error;
  for (auto& [position, check] : run.checks) report.layers.push_back(std::move(check));
  return report;
}

}  // namespace camshaft::core
