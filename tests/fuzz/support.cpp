#include "support.h"

#include <algorithm>

#include "backends/reference/reference.h"
#include "ir/rewrite.h"
#include "ops/dynamic.h"
#include "runtime/input_check.h"
#include "runtime/session.h"

namespace camshaft::core::fuzz {
namespace {

Ints small_shape(const Shape& shape) {
  Ints sizes;
  for (const Dim& size : shape) sizes.push_back(std::max(size.lower(), std::min<int64_t>(3, size.upper())));
  return sizes;
}

/// A sound model may still take years: it can loop, or be large.
bool is_quick(const Graph& graph) {
  for (size_t i = 0; i < graph.value_count(); ++i) {
    if (product(small_shape(graph.type({static_cast<int32_t>(i)}).shape)) > 2048) return false;
  }
  return std::all_of(graph.nodes().begin(), graph.nodes().end(), [](const Node& node) {
    const std::vector<Subgraph> bodies = subgraphs_of(node.op);
    return !node.op.is<ops::Loop>() &&
           std::all_of(bodies.begin(), bodies.end(), [](const Subgraph& body) { return is_quick(*body); });
  });
}

void run(const std::shared_ptr<const Plan>& plan) {
  std::vector<Tensor> inputs;
  Bindings bindings{{}, std::vector<OutputBuffer>(plan->program().outputs.size())};
  for (const Port& port : plan->program().inputs) {
    const Tensor& input = inputs.emplace_back(port.type.dtype, small_shape(port.type.shape));
    store(input, Ints(input.size(), 1));
    check_input(port, bindings.inputs.emplace_back(input.view()));
  }
  Session(plan).run(bindings);
}

}  // namespace

BuildOptions plain_options() {
  return {{.tune = false, .cache_dir = "", .log = [](Severity, std::string_view) {}}};
}

Backends reference_backends() { return {reference::make_backend(), reference::make_backend()}; }

void compile_and_run(const Model& model, Tuning tuning, const LoadOptions& options) {
  Monitor monitor(options);
  const std::shared_ptr<const Plan> plan = compile_plan(model, tuning, reference_backends(), options, monitor);
  if (is_quick(model.graph)) run(plan);
}

}  // namespace camshaft::core::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  camshaft::core::fuzz::read({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const camshaft::Error&) {
  return 0;
}
