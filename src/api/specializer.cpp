#include "api/specializer.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/memory.h"
#include "compiler/optimizer.h"
#include "compiler/profiles.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

constexpr size_t kMostPlans = 16;

std::string key_of(const onnx::ImportOptions& import) {
  ByteWriter key;
  for (const auto& [name, sizes] : import.fixed_sizes) key.text(to_string(sizes));
  for (const auto& [name, tensor] : import.known_values) {
    key.text(name);
    key.text(to_string(tensor.shape()));
    key.text(bytes_of(tensor));
  }
  return key.bytes();
}

}  // namespace

Specializer::Specializer(const PlanFile& file, const LoadOptions& options, Backends backends)
    : model_(Blob::borrow(file.onnx)),
      import_{
          .name = "the model", .fixed_sizes = fixed_sizes(file.model.profiles), .external_data = &file.external_data},
      options_{{.tune = false, .cache_dir = options.cache_dir, .allow_fallback = options.allow_fallback},
               file.model.precision,
               file.io_precision,
               {},
               file.model.profiles,
               file.model.disabled_passes},
      backends_(std::move(backends)),
      interface_(onnx::declared_interface(model_, import_)) {
  for (auto* infos : {&interface_.inputs, &interface_.outputs}) {
    for (TensorInfo& info : *infos) {
      if (!file.io_precision || !is_float(info.dtype) || size_of(info.dtype) == 1 || info.dtype == DType::f64) continue;
      info.dtype = file.io_precision == Precision::fp16   ? DType::f16
                   : file.io_precision == Precision::bf16 ? DType::bf16
                                                          : DType::f32;
    }
  }
  for (const Profile& profile : file.model.profiles) {
    for (const auto& [name, range] : profile) find_port(input_ports(), name, "input");
  }
}

std::vector<Port> Specializer::input_ports() const {
  std::vector<Port> ports;
  for (const TensorInfo& info : interface_.inputs) {
    Port& port = ports.emplace_back(Port{info.name, {info.dtype}});
    for (size_t i = 0; i < info.shape.size(); ++i) {
      port.type.shape.push_back(info.shape[i] >= 0 ? Dim(info.shape[i]) : Dim(Symbol{0, info.dim_names[i]}));
    }
  }
  return ports;
}

std::shared_ptr<const Plan> Specializer::plan_for(std::span<const TensorView> inputs, const ValueOf& value_of) {
  check_ranges(input_ports(), profiles_of(options_), inputs);
  const std::lock_guard lock(mutex_);
  while (true) {
    onnx::ImportOptions import = import_;
    for (const std::string& name : deciding_) import.known_values[name] = value_of(name);
    for (size_t i = 0; sizes_decide_ && i < inputs.size(); ++i)
      import.fixed_sizes[interface_.inputs[i].name] = inputs[i].shape;
    std::string key = key_of(import);
    const auto found =
        std::find_if(recent_.begin(), recent_.end(), [&](const auto& entry) { return entry.first == key; });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return found->second;
    }
    try {
      BuildOptions options = options_;
      if (sizes_decide_) options.profiles.clear();
      Monitor monitor(options);
      Tuning tuning;
      const Model model = Optimizer(options, backends_, monitor).optimize(onnx::import_model(model_, import), {});
      recent_.emplace_front(std::move(key), compile_plan(model, tuning, backends_, options, monitor));
      if (recent_.size() > kMostPlans) recent_.pop_back();
      return recent_.front().second;
    } catch (const onnx::NeedsValues& needs) {
      if (std::any_of(needs.inputs().begin(), needs.inputs().end(),
                      [&](auto& name) { return import.known_values.contains(name); }))
        throw;
      if (needs.inputs().empty() && std::exchange(sizes_decide_, true)) throw;
      deciding_.insert(deciding_.end(), needs.inputs().begin(), needs.inputs().end());
    }
  }
}

}  // namespace camshaft::core
