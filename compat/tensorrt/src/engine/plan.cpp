#include "engine/plan.h"

#include <algorithm>

#include "plugins/plugin.h"
#include "support/bytes.h"

namespace camshaft::trt {
namespace {

/// A header is this, a digit for its format, a section with the interface, and one with the inspector's parameters and
/// any refit source. Release 0.1 wrote formats 1, which lacks the second section, and 2.
constexpr std::string_view kMagic = "CAMSTRT";
constexpr char kFormat = '3';

void write_section(ByteWriter& out, const ByteWriter& section) {
  write_items(out, section.bytes(), checksum(section.bytes()));
}

ByteReader read_section(ByteReader& in) {
  const ByteReader section = in.section();
  if (static_cast<uint64_t>(in.integer()) != checksum(section.rest())) fail("its checksum does not match");
  return section;
}

std::string write_header(const Interface& interface, const std::optional<RefitSource>& refit_source) {
  ByteWriter first, second, header;
  write_items(first, interface.name, interface.max_batch, interface.verbosity, interface.debug_tensors.size());
  for (const std::string& name : interface.debug_tensors) first.text(name);
  for (const Binding& b : interface.bindings)
    write_items(first, b.name, b.is_input, b.is_shape, b.type, b.format, b.dims, b.aliased_input);
  second.count(interface.parameters.size());
  for (const auto& [layer, members] : interface.parameters) write_items(second, layer, members);
  if (refit_source) refit_source->write(second);
  write_section(header, first);
  write_section(header, second);
  return fmt::format("{}{}{}", kMagic, kFormat, header.bytes());
}

struct Header {
  Interface interface;
  std::optional<RefitSource> refit_source;
};

/// Takes the header off the front of `bytes`.
Header read_header(std::string_view& bytes) try {
  const char format = bytes.size() > kMagic.size() ? bytes[kMagic.size()] : '\0';
  if (format < '1' || format > kFormat) fail("its format is not one that this release reads");
  const bool is_current = format == kFormat;
  ByteReader in(bytes.substr(kMagic.size() + 1),
                is_current ? ByteReader::Integers::variable : ByteReader::Integers::fixed);
  Header header;
  Interface& interface = header.interface;
  ByteReader first = read_section(in);
  read_items(first, interface.name, interface.max_batch, interface.verbosity);
  for (size_t left = is_current ? first.count() : 0; left > 0; --left)
    interface.debug_tensors.emplace_back(first.text());
  while (!first.done()) {
    Binding& b = interface.bindings.emplace_back();
    read_items(first, b.name, b.is_input, b.is_shape, b.type, b.format, b.dims);
    if (is_current) b.aliased_input = first.text();
  }
  if (format != '1') {
    ByteReader second = read_section(in);
    for (size_t left = second.count(); left > 0; --left) {
      std::string layer, members;
      read_items(second, layer, members);
      // Format 2 has an object's members, after a comma.
      interface.parameters[layer] = is_current ? members : "{" + members.erase(0, 1) + "}";
    }
    if (!second.done()) header.refit_source.emplace(second);
  }
  bytes = in.rest();
  return header;
} catch (const Error& error) {
  fail("the plan is damaged; build it again: {}", error.what());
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
    for (int64_t i = 0; i < volume(input.dims); ++i) append(shape_element_name(input.name, i), 1, -1);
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

Plan::Plan(EngineState state, Interface interface)
    : Interface(std::move(interface)), state_(std::make_shared<EngineState>(std::move(state))) {
  for (const Profile& profile : state_->engine.profiles()) {
    const std::string suffix = ranges.empty() ? "" : fmt::format(" [profile {}]", ranges.size());
    ranges.emplace_back();
    for (const Binding& binding : bindings) {
      binding_names.push_back(binding.name + suffix);
      if (binding.is_input) ranges.back().push_back(range_in(profile, binding, max_batch > 0));
    }
  }
}

std::shared_ptr<const Plan> Plan::load(std::string_view bytes, const LoadOptions& options) {
  if (bytes.starts_with("ftrt") || bytes.starts_with("ptrt")) {
    fail("this is one of NVIDIA TensorRT's plans, which Camshaft cannot run. Build it again from its model");
  }
  const bool has_header = bytes.starts_with(kMagic);
  Header header = has_header ? read_header(bytes) : Header();
  register_plugin_kernels();
  Engine engine = camshaft::load(std::as_bytes(std::span(bytes)), options);
  if (!engine.capturable() && engine.layers().empty()) {
    fail("this plan is built anew for each value of an input, so only camshaft.load can run it");
  }
  if (!has_header) header.interface = Interface::of(engine);
  for (const Binding& binding : header.interface.bindings) {
    if (in_release(binding.type) == binding.type) continue;
    fail("\"{}\" is INT64, which the release in CAMSHAFT_TRT_VERSION lacks. Build the plan again with that set",
         binding.name);
  }
  require_cuda_context(engine.device().id);
  return std::make_shared<Plan>(EngineState{engine, std::move(header.refit_source)}, std::move(header.interface));
}

std::string Plan::serialize() const {
  const std::shared_ptr<const EngineState> now = state();
  std::string bytes = now->engine.serialize();
  if (now->refit_source || Interface::of(now->engine) != *this) bytes.insert(0, write_header(*this, now->refit_source));
  return bytes;
}

std::shared_ptr<const EngineState> Plan::state() const {
  const std::lock_guard lock(state_mutex_);
  return state_;
}

void Plan::refit(const std::map<std::string, Tensor>& weights, const LoadOptions& options) const {
  const std::lock_guard one_at_a_time(refit_mutex_);
  const auto next = std::make_shared<EngineState>(*state());
  RefitSource& refit_source = next->refit_source.value();
  for (const auto& [name, values] : weights) refit_source.weights.at(name).values = values;
  next->engine = refit_source.rebuild(next->engine, options);
  const std::lock_guard lock(state_mutex_);
  state_ = next;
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

LoadOptions load_options(const Reporter& reporter, IGpuAllocator* allocator) {
  LoadOptions options;
  options.device = device_name();
  options.allocator = core_allocator(allocator);
  options.log = [reporter](Severity severity, std::string_view message) {
    constexpr Level kLevels[] = {Level::kVERBOSE, Level::kINFO, Level::kWARNING};
    reporter.report(kLevels[static_cast<size_t>(severity)], std::string(message));
  };
  return options;
}

}  // namespace camshaft::trt
