#include "api/deferred/specializer.h"

#include <algorithm>
#include <utility>

#include "api/describe.h"
#include "base/bytes.h"
#include "base/float_types.h"
#include "base/memory.h"
#include "compiler/optimizer.h"
#include "compiler/profiles.h"
#include "passes/precision/targets.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

constexpr size_t kMostPlans = 16;

std::string key_of(const Specialization& known) {
  ByteWriter key;
  key.count(known.shares_sizes ? 1 : 0);
  for (const auto& [name, sizes] : known.sizes) key.text(to_string(sizes));
  for (const auto& [name, tensor] : known.values) {
    key.text(name);
    key.text(to_string(tensor.shape()));
    key.text(bytes_of(tensor));
  }
  return key.bytes();
}

bool sizes_of_one_name_agree(const std::vector<TensorInfo>& inputs, const std::vector<Ints>& shapes) {
  std::map<std::string_view, int64_t> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < std::min(inputs[i].dim_names.size(), shapes[i].size()); ++axis) {
      const std::string& name = inputs[i].dim_names[axis];
      if (!name.empty() && sizes.try_emplace(name, shapes[i][axis]).first->second != shapes[i][axis]) return false;
    }
  }
  return true;
}

void apply_io_precision(std::vector<TensorInfo>& ports, Precision precision) {
  for (TensorInfo& port : ports) {
    if (is_common_float(port.dtype)) port.dtype = passes::Targets::float_type(precision);
  }
}

}  // namespace

Specializer::Specializer(const PlanFile& file, const LoadOptions& options, Backends backends)
    : file_(file),
      model_(file.deferred.value()),  // NOLINT(bugprone-unchecked-optional-access)
      source_(OnnxSource::from_plan(model_)),
      load_options_{.tune = false, .cache_dir = options.cache_dir, .allow_fallback = options.allow_fallback},
      backends_(std::move(backends)),
      interface_(source_.interface(fixed_sizes(file.model.profiles))) {
  if (model_.io_precision) {
    apply_io_precision(interface_.inputs, *model_.io_precision);
    apply_io_precision(interface_.outputs, *model_.io_precision);
  }
  for (const TensorInfo& input : interface_.inputs) input_ports_.push_back({input.name, type_of(input)});
  for (const Profile& profile : file.model.profiles) {
    for (const auto& [name, range] : profile) find_port(input_ports_, name, "input");
  }
}

std::shared_ptr<const Plan> Specializer::plan_for(std::span<const TensorView> inputs, const ValueOf& value_of) {
  check_ranges(input_ports_, file_.model.profiles, inputs);
  Run run{{}, value_of};
  for (const TensorView& input : inputs) run.shapes.push_back(input.shape);

  const std::lock_guard lock(mutex_);
  const std::string key = key_of(deciding_part(run));
  const auto found = std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == key; });
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return found->second;
  }
  std::shared_ptr<const Plan> plan = build(import_form(run)).plan;
  recent_.emplace_front(key_of(deciding_part(run)), plan);  // The import may have added to the key.
  if (recent_.size() > kMostPlans) recent_.pop_back();
  return plan;
}

std::string Specializer::key_for(const Sample& sample) {
  const std::lock_guard lock(mutex_);
  return key_of(deciding_part(run_of(sample)));
}

Specializer::Form Specializer::form_for(const Sample& sample) {
  const std::lock_guard lock(mutex_);
  return import_form(run_of(sample));
}

Specializer::Built Specializer::build(Form form) const {
  Monitor monitor(form.options);
  Model model = Optimizer(form.options, backends_, monitor).optimize(std::move(form.graph), form.result_names);
  Tuning tuning;
  std::shared_ptr<const Plan> plan = compile_plan(model, tuning, backends_, form.options, monitor);
  return {std::move(model), std::move(plan)};
}

Specializer::Run Specializer::run_of(const Sample& sample) const try {
  const std::vector<Tensor> inputs = inputs_for(input_ports_, sample);
  Run run{{}, [inputs](size_t position) { return inputs[position]; }};
  for (const Tensor& input : inputs) run.shapes.push_back(input.shape());
  return run;
} catch (const Error& error) {
  fail("sample {}: {}", sample.name, error.what());
}

Specialization Specializer::deciding_part(const Run& run) const {
  Specialization known{.sizes = fixed_sizes(file_.model.profiles),
                       .is_for_one_run = true,
                       .shares_sizes = sizes_of_one_name_agree(interface_.inputs, run.shapes),
                       .guards_squeezes = false};
  for (size_t i = 0; i < input_ports_.size(); ++i) {
    const std::string& name = input_ports_[i].name;
    if (sizes_decide_) known.sizes[name] = run.shapes[i];
    if (deciding_inputs_.contains(name)) known.values[name] = run.value_of(i);
  }
  return known;
}

Specializer::Form Specializer::import_form(const Run& run) {
  while (true) {
    try {
      Form form{source_.import_graph(deciding_part(run), Monitor(load_options_)), form_options()};
      form.result_names = source_.result_names();
      return form;
    } catch (const onnx::NeedsValues& needs) {
      const size_t known_before = deciding_inputs_.size();
      deciding_inputs_.insert(needs.inputs().begin(), needs.inputs().end());
      const bool has_learned =
          needs.inputs().empty() ? !std::exchange(sizes_decide_, true) : deciding_inputs_.size() > known_before;
      if (!has_learned) throw;
    }
  }
}

BuildOptions Specializer::form_options() const {
  BuildOptions options{load_options_};
  options.precision = file_.model.precision;
  options.io_precision = model_.io_precision;
  if (!sizes_decide_) options.profiles = file_.model.profiles;
  options.disabled_passes = file_.model.disabled_passes;
  options.layer_precisions = model_.layer_precisions;
  options.weight_precision = model_.weight_precision;
  options.skip_padding = model_.skip_padding;
  options.ranges = model_.ranges;
  return options;
}

}  // namespace camshaft::core
