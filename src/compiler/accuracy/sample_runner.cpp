#include "compiler/accuracy/sample_runner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "camshaft/overflow.h"
#include "compiler/profiles.h"
#include "ir/builder.h"
#include "passes/pipeline.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

std::shared_ptr<const Plan> untimed_plan(const Model& model, const Backends& backends, const LoadOptions& given) {
  const LoadOptions options{.tune = false, .cache_dir = given.cache_dir, .log = [](Severity, std::string_view) {}};
  Monitor monitor(options);
  Tuning tuning;
  return compile_plan(model, tuning, backends, options, monitor);
}

/// `graph`, giving `values` in place of its outputs.
Graph with_outputs(const Graph& graph, const Values& values) {
  GraphBuilder builder(graph.symbol_count());
  Values moved(graph.value_count());
  for (const auto& [name, value] : graph.inputs()) moved[value.index()] = builder.input(name, graph.type(value));
  for (const Guard& guard : graph.guards()) builder.add_guard(guard);
  for (const Node& node : graph.nodes()) {
    Values inputs;
    for (const Value input : node.inputs) inputs.push_back(moved[input.index()]);
    builder.set_origin(node.origin);
    const Values outputs = builder.add(node.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) moved[node.outputs[i].index()] = outputs[i];
  }
  for (size_t i = 0; i < values.size(); ++i) builder.output(std::to_string(i), moved[values[i].index()]);
  return builder.finish();
}

Tensor repeated(const Tensor& tensor, int64_t least_batch) {
  Ints shape = tensor.shape();
  if (shape.empty() || shape[0] >= least_batch) return tensor;
  const int64_t copies = ceil_div(least_batch, shape[0]);
  shape[0] *= copies;
  return Tensor::copy_of({tensor.dtype(), {copies, tensor.size()}, tensor.data(), Memory::host, {0, 1}})
      .reshaped(shape);
}

void require_usable(const std::string& name, const Tensor& tensor) {
  if (tensor.memory() != Memory::host) fail("input \"{}\" must be in host memory", name);
  if (!tensor.shape().empty() && tensor.shape()[0] == 0) fail("input \"{}\" is empty", name);
  if (!is_float(tensor.dtype())) return;
  const Tensor singles = convert(tensor, DType::f32);
  const std::span<const float> values = singles.as<float>();
  const auto bad = std::find_if(values.begin(), values.end(), [](float x) { return !std::isfinite(x); });
  if (bad != values.end())
    fail("input \"{}\" holds {} at element {}; samples must be finite", name, *bad, bad - values.begin());
}

}  // namespace

SampleRunner::SampleRunner(const Model& model, const Backends& backends, const LoadOptions& options)
    : session_(untimed_plan(model, backends, options)) {}

SampleRunner SampleRunner::exposing(const Graph& graph, const Values& values, const Backends& backends,
                                    const BuildOptions& options) {
  Graph exposed = passes::optimize_precision(with_outputs(graph, values), {.disabled = options.disabled_passes});
  return {{std::move(exposed), Precision::fp32, options.disabled_passes, profiles_of(options)}, backends, options};
}

std::vector<Tensor> inputs_for(const std::vector<Port>& ports, const Sample& sample) {
  const bool is_bare = ports.size() == 1 && sample.inputs.size() == 1 && sample.inputs.contains("");
  for (const auto& [name, tensor] : sample.inputs) find_port(ports, is_bare ? ports[0].name : name, "input");
  std::vector<Tensor> inputs;
  for (const Port& port : ports) {
    const auto given = sample.inputs.find(is_bare ? "" : port.name);
    if (given == sample.inputs.end()) fail("it lacks the input \"{}\"", port.name);
    Tensor tensor = given->second;
    require_usable(port.name, tensor);
    if (is_float(tensor.dtype()) && is_float(port.type.dtype)) tensor = convert(tensor, port.type.dtype);
    if (tensor.shape().size() == port.type.rank() && port.type.rank() > 1)
      tensor = repeated(tensor, port.type.shape[0].lower());
    check_input(port, tensor.view());
    inputs.push_back(std::move(tensor));
  }
  return inputs;
}

std::vector<Tensor> SampleRunner::run(const Sample& sample) try {
  const std::vector<Tensor> inputs = inputs_for(session_.plan().program().inputs, sample);
  Bindings bindings{{}, std::vector<OutputBuffer>(session_.plan().program().outputs.size())};
  for (const Tensor& input : inputs) bindings.inputs.push_back(input.view());
  session_.run(bindings);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < bindings.outputs.size(); ++i) outputs.push_back(session_.copy_output(i, Memory::host));
  return outputs;
} catch (const Cancelled&) {
  throw;
} catch (const Overflow& overflow) {
  throw Overflow(fmt::format("sample {}: {}", sample.name, overflow.what()));
} catch (const Error& error) {
  fail("sample {}: {}", sample.name, error.what());
}

}  // namespace camshaft::core
