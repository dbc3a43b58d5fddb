#include "camshaft/check.h"

#include "api/state.h"
#include "base/error.h"
#include "compiler/accuracy/layer_check.h"
#include "compiler/plan/mapped_weights.h"

namespace camshaft {

CheckReport check_report(const Engine& engine, const Sample& sample) {
  const core::Compiled& compiled = *engine.impl().compiled;
  if (!compiled.state_tensors.empty())
    core::fail("an engine with state cannot be checked on one sample. Check the model as built without state");
  if (compiled.specializer) {
    const core::Specializer::Form form = compiled.specializer->form_for(sample);
    const core::Specializer::Built built = compiled.specializer->build(form);
    return core::check_layers(built.model, built.plan, form.graph, compiled.backends, sample);
  }
  const std::string why_missing = compiled.written.why_missing();
  const auto written = why_missing.empty() ? std::optional(compiled.written.read()) : std::nullopt;
  CheckReport report = core::reading_weights(compiled.file.model.graph, [&] {
    return core::check_layers(compiled.file.model, compiled.plan, written, compiled.backends, sample);
  });
  if (!written) {
    report.not_compared.push_back(fmt::format(
        "The engine was not compared with its model, because {}. Both sides ran its own graph and weights, which shows "
        "overflow and faulty kernels, but not what optimising, rounding the weights or quantising has cost.",
        why_missing));
  }
  return report;
}

std::vector<LayerCheck> check(const Engine& engine, const Sample& sample) {
  return check_report(engine, sample).layers;
}

}  // namespace camshaft
