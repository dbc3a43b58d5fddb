#include "plan.h"

#include <algorithm>

#include "bytes.h"
#include "plugins/plugin.h"

namespace camshaft::trt {
namespace {

constexpr std::string_view kMagic = "CAMSTRT1";

/// FNV-1a. The core checks its own part.
uint64_t checksum(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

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

Plan::Plan(Engine engine, Interface interface) : Interface(std::move(interface)), engine(std::move(engine)) {
  for (const Profile& profile : this->engine.profiles()) {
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
  if (bytes.starts_with(kMagic)) {
    in.take(kMagic.size());
    const std::string header = in.text();
    if (in.number<uint64_t>() != checksum(header)) fail("the plan is damaged; build it again");
    interface = decode({header});
  }
  register_plugin_kernels();
  Engine engine = camshaft::load(std::as_bytes(std::span(in.rest)), load_options(reporter));
  if (!engine.capturable() && engine.layers().empty()) {
    fail("this plan is built anew for each value of an input, so only camshaft.load can run it");
  }
  return std::make_shared<Plan>(engine, interface ? std::move(*interface) : Interface::of(engine));
}

std::string Plan::serialize() const {
  if (Interface::of(engine) == *this) return engine.serialize();
  const std::string header = encode(*this);
  Writer out{std::string(kMagic)};
  out.text(header), out.number(checksum(header));
  return engine.serialize().insert(0, out.bytes);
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
