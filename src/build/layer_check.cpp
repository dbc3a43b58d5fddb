#include "build/layer_check.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/difference.h"
#include "base/error.h"
#include "build/expr_edit.h"
#include "build/memory_plan.h"
#include "build/rig.h"
#include "build/sample_runner.h"
#include "ops/special.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

DType wide(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype; }

Expr widened(const Expr& expr) {
  return edited(expr, [](Instruction& step, size_t) { step.type = wide(step.type); });
}

bool reinterprets_bits(const Program& program) {
  return std::any_of(program.blocks.begin(), program.blocks.end(), [](const Block& block) {
    return std::any_of(block.layers.begin(), block.layers.end(),
                       [](const Layer& layer) { return layer.problem.op.is<ops::BitCast>(); });
  });
}

void widen(Program& program) {
  for (Port& port : program.inputs) port.type.dtype = wide(port.type.dtype);
  for (Buffer& buffer : program.buffers) {
    buffer.dtype = wide(buffer.dtype);
    if (buffer.kind == Buffer::Kind::constant) buffer.constant = convert(buffer.constant, buffer.dtype);
  }
  for (Block& block : program.blocks) {
    for (Layer& layer : block.layers) {
      Problem& problem = layer.problem;
      for (Operand& operand : problem.inputs) operand.dtype = wide(operand.dtype);
      for (Operand& operand : problem.outputs) operand.dtype = wide(operand.dtype);
      problem.prologue = widened(problem.prologue);
      problem.epilogue = widened(problem.epilogue);
    }
  }
}

/// The device's own layers and buffers, before chains were merged, on the reference back end.
Plan shadow_plan(const Model& model, const Backends& backends, const Variant& original) {
  Plan plan{backends.reference, {{original.profile, original.tuning, lower_for(model, *backends.device)}}};
  Variant& variant = plan.variants[0];
  Program& program = variant.program;
  if (!reinterprets_bits(program)) widen(program);
  plan_memory(program, variant.tuning);
  const KernelMaker maker(*plan.backend, "");
  for (const Block& block : program.blocks) {
    std::vector<ReadyLayer>& ready = variant.layers.emplace_back();
    for (const Layer& layer : block.layers) {
      const Tactic tactic = plan.backend->tactics(layer.problem, variant.tuning).at(0);
      ready.push_back({tactic, 0, false, maker.make(layer, tactic, program, variant.tuning)});
    }
  }
  for (const Buffer& buffer : program.buffers) variant.constants.push_back(buffer.constant.storage());
  return plan;
}

/// Is given a layer's position, the layer, which of its outputs this is, and that output's value.
using Watcher = std::function<void(size_t, const Layer&, size_t, const Tensor&)>;

void watch(const Plan& plan, const Variant& variant, const std::vector<Tensor>& inputs, Ints symbols,
           const Watcher& watcher) {
  Rig rig(plan, variant, inputs);
  std::vector<const Layer*> layers;
  for (const Block& block : variant.program.blocks) {
    for (const Layer& layer : block.layers) layers.push_back(&layer);
  }
  Executor executor = rig.executor();
  executor.run(rig.inputs(), symbols, [&](size_t position, const Call& call) {
    call.kernel->launch(call.launch);
    const Layer& layer = *layers[position];
    for (size_t i = 0; i < layer.outputs.size(); ++i) {
      const Operand& output = layer.problem.outputs[i];
      char* first = static_cast<char*>(call.launch.outputs[i]) + output.offset.eval(symbols) * size_of(output.dtype);
      watcher(
          position, layer, i,
          download(*plan.backend, rig.queue(),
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

void compare(const Tensor& actual, const Tensor& expected, LayerCheck& check) {
  const std::vector<double> want = to_doubles(expected);
  for (const double value : want) {
    if (std::isfinite(value)) check.min = std::fmin(check.min, value), check.max = std::fmax(check.max, value);
  }
  if (actual.shape() != expected.shape()) return void(check.error = INFINITY);
  const std::vector<double> got = to_doubles(actual);
  for (size_t i = 0; i < got.size(); ++i) check.non_finite += !std::isfinite(got[i]) && std::isfinite(want[i]) ? 1 : 0;
  Difference difference;
  difference.add(DType::f64, got.data(), want.data(), got.size());
  check.error = std::max(check.error, difference.relative());
}

}  // namespace

std::vector<LayerCheck> check_layers(const Model& model, const Plan& plan, const Backends& backends,
                                     const Sample& sample) {
  const std::vector<Tensor> inputs = inputs_for(plan, sample);
  std::vector<TensorView> views;
  for (const Tensor& input : inputs) views.push_back(input.view());
  Ints symbols(plan.program().symbol_count);
  const Variant& variant = plan.variants[bind_symbols(plan, views, symbols)];

  std::map<std::string, std::deque<Tensor>> expected;  // A loop writes one place many times.
  const Plan shadow = shadow_plan(model, backends, variant);
  watch(shadow, shadow.variants[0], inputs, symbols,
        [&](size_t, const Layer& layer, size_t output, const Tensor& value) {
          expected[place_of(layer, output)].push_back(value);
        });
  std::map<size_t, LayerCheck> checks;
  watch(plan, variant, inputs, symbols, [&](size_t position, const Layer& layer, size_t output, const Tensor& value) {
    LayerCheck& check = checks
                            .try_emplace(position, LayerCheck{position, layer.name(), layer.problem.kind(),
                                                              layer.origin, value.dtype()})
                            .first->second;
    check.is_output = check.is_output || variant.program.buffers[layer.outputs[output]].kind == Buffer::Kind::output;
    std::deque<Tensor>& waiting = expected[place_of(layer, output)];
    if (waiting.empty()) return void(check.error = INFINITY);  // The reference took another branch.
    compare(value, waiting.front(), check);
    waiting.pop_front();
  });
  std::vector<LayerCheck> ordered;
  for (auto& [position, check] : checks) ordered.push_back(std::move(check));
  return ordered;
}

}  // namespace camshaft::core
