#include "plan.h"

#include <algorithm>

#include "bytes.h"
#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

constexpr std::string_view kMagic = "CAMSTRT1";
/// After the header comes a second, with the inspector's parameters and any blueprint.
constexpr std::string_view kLongMagic = "CAMSTRT2";

std::string encode(const Interface& interface) {
  Writer out;
  out.text(interface.name), out.number(interface.max_batch), out.number(interface.verbosity);
  for (const Binding& b : interface.bindings) {
    out.text(b.name), out.number(b.is_input), out.number(b.is_shape), out.number(b.type), out.number(b.format);
    out.numbers(b.dims);
  }
  return out.bytes;
}

Interface decode(Reader in) {
  Interface interface { in.text(), in.number<int32_t>(), in.number<ProfilingVerbosity>() };
  while (!in.rest.empty()) {
    interface.bindings.push_back({in.text(), in.number<bool>(), in.number<bool>(), in.number<DataType>(),
                                  in.number<TensorFormat>(), in.numbers()});
  }
  return interface;
}

void write_section(Writer& out, std::string_view section) { out.text(section), out.number(checksum(section)); }

Reader read_section(Reader& in) {
  const std::string_view section = in.take(in.number());
  if (in.number<uint64_t>() != checksum(section)) fail("the plan is damaged; build it again");
  return {section};
}

std::string encode_rest(const Interface& interface, const std::optional<Blueprint>& blueprint) {
  Writer out;
  out.number(interface.parameters.size());
  for (const auto& [layer, members] : interface.parameters) out.text(layer), out.text(members);
  if (blueprint) blueprint->write(out);
  return out.bytes;
}

std::optional<Blueprint> decode_rest(Reader in, Interface& interface) {
  for (int64_t left = in.number(); left > 0; --left) {
    std::string& members = interface.parameters[in.text()];
    members = in.text();
  }
  return in.rest.empty() ? std::nullopt : std::optional(Blueprint(in));
}

ShapeRange range_in(const Profile& profile, const Binding& input, bool batched) {
  ShapeRange range;
  const auto append = [&](const std::string& name, size_t axis, int64_t size) {
    const auto found = profile.find(name);
    const bool is_given = size < 0 && found != profile.end();
    range.min.push_back(is_given ? found->second.min.at(axis) : std::max<int64_t>(size, 0));
    range.opt.push_back(is_given ? found->second.opt.at(axis) : size < 0 ? 1 : size);
    range.max.push_back(is_given ? found->second.max.at(axis) : size);
  };
  if (input.is_shape) {
    for (int64_t i = 0; i < volume(input.dims); ++i) append(shape_input_name(input.name, i), 1, -1);
  } else {
    for (size_t axis = 0; axis < input.dims.size(); ++axis)
      append(input.name, axis + (batched ? 1 : 0), input.dims[axis]);
  }
  return range;
}

}  // namespace

Interface Interface::of(const Engine& engine) {
  Interface interface;
  for (const bool is_input : {true, false}) {
    for (const TensorInfo& info : is_input ? engine.inputs() : engine.outputs()) try {
        interface.bindings.push_back(
            {info.name, is_input, false, to_data_type(info.dtype), TensorFormat::kLINEAR, info.shape});
      } catch (const Error& error) {
        fail("\"{}\": {}", info.name, error.what());
      }
  }
  return interface;
}

Plan::Plan(Fitting fitting, Interface interface)
    : Interface(std::move(interface)), fitting_(std::make_shared<Fitting>(std::move(fitting))) {
  for (const Profile& profile : fitting_->engine.profiles()) {
    const std::string suffix = ranges.empty() ? "" : fmt::format(" [profile {}]", ranges.size());
    ranges.emplace_back();
    for (const Binding& binding : bindings) {
      binding_names.push_back(binding.name + suffix);
      if (binding.is_input) ranges.back().push_back(range_in(profile, binding, max_batch > 0));
    }
  }
}

std::shared_ptr<const Plan> Plan::load(std::string_view bytes, const Reporter& reporter) {
  if (bytes.starts_with("ftrt") || bytes.starts_with("ptrt")) {
    fail("this is one of NVIDIA TensorRT's plans, which Camshaft cannot run. Build it again from its model");
  }
  Reader in{bytes};
  std::optional<Interface> interface;
  std::optional<Blueprint> blueprint;
  if (bytes.starts_with(kMagic) || bytes.starts_with(kLongMagic)) {
    in.take(kMagic.size());
    interface = decode(read_section(in));
    if (bytes.starts_with(kLongMagic)) blueprint = decode_rest(read_section(in), *interface);
  }
  register_plugin_kernels();
  Engine engine = camshaft::load(std::as_bytes(std::span(in.rest)), load_options(reporter));
  if (!engine.capturable() && engine.layers().empty()) {
    fail("this plan is built anew for each value of an input, so only camshaft.load can run it");
  }
  if (!interface) interface = Interface::of(engine);
  for (const Binding& binding : interface->bindings) {
    if (in_release(binding.type) == binding.type) continue;
    fail("\"{}\" is INT64, which the release in CAMSHAFT_TRT_VERSION lacks. Build the plan again with that set",
         binding.name);
  }
  require_cuda_context(engine.device().id);
  return std::make_shared<Plan>(Fitting{engine, std::move(blueprint)}, std::move(*interface));
}

std::string Plan::serialize() const {
  const std::shared_ptr<const Fitting> now = fitting();
  const bool is_long = now->blueprint || !parameters.empty();
  if (!is_long && Interface::of(now->engine) == *this) return now->engine.serialize();
  Writer out{std::string(is_long ? kLongMagic : kMagic)};
  write_section(out, encode(*this));
  if (is_long) write_section(out, encode_rest(*this, now->blueprint));
  return now->engine.serialize().insert(0, out.bytes);
}

bool Plan::declares_batch_axis() const { return !engine().profiles().front().empty(); }

std::shared_ptr<const Fitting> Plan::fitting() const {
  const std::lock_guard lock(fitting_mutex_);
  return fitting_;
}

void Plan::refit(const std::map<std::string, Tensor>& weights, const Reporter& reporter) const {
  const std::lock_guard one_at_a_time(refit_mutex_);
  const auto next = std::make_shared<Fitting>(*fitting());
  Blueprint& blueprint = next->blueprint.value();
  for (const auto& [name, values] : weights) blueprint.weights.at(name).values = values;
  next->engine = blueprint.rebuild(next->engine, reporter);
  const std::lock_guard lock(fitting_mutex_);
  fitting_ = next;
  ++refits_;
}

size_t Plan::index_of(const char* tensor) const {
  const std::string_view wanted = require_text(tensor, "the tensor's name");
  const auto found = std::find_if(bindings.begin(), bindings.end(), [&](const Binding& b) { return b.name == wanted; });
  if (found != bindings.end()) return found - bindings.begin();
  std::vector<std::string> names;
  for (const Binding& binding : bindings) names.push_back(binding.name);
  fail(R"(the engine has no tensor "{}"; it has "{}")", wanted, joined(names, R"(", ")"));
}

const ShapeRange& Plan::range(const char* input, int32_t profile) const {
  if (static_cast<size_t>(profile) >= ranges.size())
    fail("there is no profile {}: the engine has {}", profile, ranges.size());
  if (!binding(input).is_input) fail("\"{}\" is an output", input);
  return ranges[profile][index_of(input)];
}

LoadOptions load_options(const Reporter& reporter) {
  LoadOptions options;
  options.device = device_name();
  options.log = [reporter](Severity severity, std::string_view message) {
    constexpr Level kLevels[] = {Level::kVERBOSE, Level::kINFO, Level::kWARNING};
    reporter.report(kLevels[static_cast<size_t>(severity)], std::string(message));
  };
  return options;
}

}  // namespace camshaft::trt
