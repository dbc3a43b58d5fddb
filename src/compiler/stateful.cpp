#include "compiler/stateful.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "compiler/profiles.h"
#include "ir/rewrite.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "passes/pipeline.h"
#include "passes/state/bound_caches.h"
#include "passes/state/pairs.h"

namespace camshaft::core {
namespace {

/// The passes up to the one that finds causal masks. None of them looks at the precision.
Graph recognize(Graph graph, const BuildOptions& options) {
  const std::vector<std::string> names = passes::names();
  passes::Options early{.disabled = options.disabled_passes};
  early.disabled.insert(early.disabled.end(), std::ranges::find(names, "recognize_causal") + 1, names.end());
  return passes::optimize_structure(std::move(graph), early);
}

/// Whether a mask is made from positions or a table, as a causal one must be.
bool may_be_causal(const Graph& graph, Value mask) {
  std::set<Value> seen;
  for (Values pending = {mask}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    const Node* node = graph.producer(value);
    if (node == nullptr || !seen.insert(value).second) continue;
    const Tensor* table = graph.constant(value);
    if (node->op.is<ops::Iota>() || (table != nullptr && table->size() > 1)) return true;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return false;
}

/// Some merged decoders' branch with a cache was traced on one token, and so lacks the mask that more would need.
Graph with_steps_checked(const Graph& graph) {
  return rewrite(graph, [](Rewriter& r, const Node& node) -> Values {
    const auto* attention = node.op.as<ops::Attention>();
    if (attention == nullptr || attention->causal) return {};
    const auto appends = [](const Node* step) { return step->op.is<ops::Concat>(); };
    if (std::ranges::none_of(passes::path_from_input(r.source, node.inputs[1]), appends)) return {};
    if (attention->has_bias(node.inputs.size()) && may_be_causal(r.source, node.inputs[3])) return {};
    const Dim& queries = r.source.type(node.inputs[0]).shape[2];
    r.builder.require(is_equal(queries, 1), "it was exported with no causal mask, so a run takes 1 token, not {}",
                      {queries});
    return {};
  });
}

/// Keeps the shapes of the inputs that callers give, within the sizes that are left to them.
void fit_profile(Profile& profile, const Graph& graph, const StateLayout& layout) {
  const size_t first = graph.inputs().size() - layout.count();
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    const auto entry = profile.find(name);
    if (entry == profile.end()) continue;
    const Shape& shape = graph.type(value).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (Ints* sizes : {&entry->second.min, &entry->second.opt, &entry->second.max})
        (*sizes)[axis] = std::clamp((*sizes)[axis], shape[axis].lower(), shape[axis].upper());
    }
    if (i >= first && is_static(shape)) profile.erase(entry);
  }
}

Tensor padded(const Tensor& tensor, int64_t axis, int64_t capacity) {
  Ints shape = tensor.shape();
  if (axis >= std::ssize(shape) || shape[axis] >= capacity) return tensor;
  shape[axis] = capacity;
  Tensor whole(tensor.dtype(), shape);
  copy_strided(tensor.shape(), size_of(tensor.dtype()), tensor.data(), dense_strides(tensor.shape()), whole.data(),
               dense_strides(shape));
  return whole;
}

/// A sample is of the model as written, but may leave its state out, which is then as a stream starts.
void complete(Sample& sample, const std::vector<Port>& ports, const StateLayout& layout) {
  const size_t first = ports.size() - layout.count();
  if (first == 1 && sample.inputs.contains("")) sample.inputs = {{ports[0].name, sample.inputs.at("")}};
  std::map<int32_t, int64_t> sizes;
  int64_t length = 0;
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto& [name, type] = ports[i];
    const auto given = sample.inputs.find(name);
    if (given == sample.inputs.end() || given->second.shape().size() != type.rank()) continue;
    Tensor& tensor = given->second;
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      if (const Symbol* symbol = type.shape[axis].symbol()) sizes[symbol->id] = tensor.shape()[axis];
    }
    int64_t axis = i >= first ? layout.growing_axes[i - first] : -1;
    if (axis >= 0) length = tensor.shape()[axis];
    if (layout.padded_inputs.contains(name)) axis = layout.padded_inputs.at(name);
    if (axis >= 0) tensor = padded(tensor, axis, layout.capacity);
  }
  if (layout.grows()) sample.inputs[ports.back().name] = tensor_of_ints(DType::i32, {1}, Ints{length});
  for (const auto& [name, type] : std::span(ports).subspan(first)) {
    Ints shape;
    for (const Dim& size : type.shape)
      shape.push_back(size.is_static() ? size.value() : std::max(sizes[size.symbol()->id], size.lower()));
    if (!sample.inputs.contains(name)) sample.inputs[name] = Tensor(type.dtype, shape);
  }
}

Samples completed(const Samples& samples, const Graph& graph, const StateLayout& layout) {
  std::vector<Port> ports;
  for (const auto& [name, value] : graph.inputs()) ports.push_back({name, graph.type(value)});
  return [samples, ports, layout] {
    std::optional<Sample> sample = samples();
    if (sample) complete(*sample, ports, layout);
    return sample;
  };
}

std::vector<size_t> inputs_in_place(const Program& program) {
  std::vector<size_t> inputs;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.is_state) inputs.push_back(buffer.index);
  }
  return inputs;
}

bool lowers_profiles_apart(const Model& model) { return model.state.count() > 0 && model.profiles.size() > 1; }

}  // namespace

bool asks_for_state(const BuildOptions& options) { return options.find_state || !options.state.empty(); }

StatefulBuild prepare_state(Graph graph, const BuildOptions& options) {
  if (options.max_length && (*options.max_length < 1 || *options.max_length >= INT32_MAX))
    fail("max_length must be from 1 to {}, but is {}", INT32_MAX - 1, *options.max_length);
  if (!asks_for_state(options)) {
    if (options.max_length) fail("max_length is the capacity of state that grows, but the build asks for no state");
    return {std::move(graph), {}, options};
  }
  const bool is_merged = std::ranges::count(graph.inputs(), kUsesCache, &NamedValue::name) > 0;
  if (is_merged) graph = passes::share_named_sizes(passes::without_unread_input(graph, kUsesCache));
  graph = apply_profiles(graph, profiles_of(options));
  passes::StatePairs pairs = options.state;
  if (options.find_state) pairs.merge(passes::find_caches(graph));
  if (pairs.empty()) {
    fail(
        "the model has no cache: no output is an input with more appended along a dynamic axis, or with positions "
        "written by index. Name each input of its state with the output that feeds it");
  }
  graph = passes::link_state_sizes(passes::with_pairs_last(graph, pairs), pairs.size());
  graph = passes::make_writes_atomic(graph, pairs.size());
  const passes::StatefulGraph bounded =
      passes::bound_caches(graph, pairs.size(), options.max_length, [&](Graph written) {
        const Graph recognized = recognize(std::move(written), options);
        return is_merged ? with_steps_checked(recognized) : recognized;
      });

  const StateLayout& layout = bounded.layout;
  StatefulBuild build{passes::with_matching_shapes(bounded.graph, layout.count()), layout, options};
  build.options.shapes = {};
  build.options.profiles = profiles_of(options);
  for (Profile& profile : build.options.profiles) fit_profile(profile, build.graph, layout);
  if (options.samples) build.options.samples = completed(options.samples, build.graph, layout);
  return build;
}

void attach_state(Model& model, const StateLayout& layout) {
  if (layout.count() == 0) return;
  model.graph = passes::narrow_state(model.graph, layout.count());
  model.state = layout;
}

Model for_profile(const Model& model, const Profile& profile) {
  Model narrowed = model;
  if (lowers_profiles_apart(model)) narrowed.graph = apply_profiles(model.graph, {profile});
  return narrowed;
}

std::vector<Program> lower_profiles(const Model& model, const Backend& backend) {
  if (!lowers_profiles_apart(model)) return std::vector(model.profiles.size(), lower_for(model, backend));
  std::vector<Program> programs;
  size_t symbol_count = 0;
  for (const Profile& profile : model.profiles) {
    programs.push_back(lower_for(for_profile(model, profile), backend));
    symbol_count = std::max(symbol_count, programs.back().symbol_count);
  }
  // A session binds one set of ports and symbols, whichever profile runs.
  const Graph& graph = model.graph;
  for (Program& program : programs) {
    if (inputs_in_place(program) != inputs_in_place(programs.front()))
      fail("the profiles would write the state in different ways. Build an engine for each");
    program.symbol_count = symbol_count;
    program.is_input_symbol.resize(symbol_count);
    for (size_t i = 0; i < program.outputs.size(); ++i) program.outputs[i].type = graph.type(graph.outputs()[i].value);
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      program.inputs[i].type = graph.type(graph.inputs()[i].value);
      for (const Dim& size : program.inputs[i].type.shape) {
        if (size.symbol() != nullptr) program.is_input_symbol[size.symbol()->id] = true;
      }
    }
  }
  return programs;
}

}  // namespace camshaft::core
