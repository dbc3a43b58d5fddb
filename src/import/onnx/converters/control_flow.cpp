// If, Loop and Scan. What is known at build time is resolved there.
#include "import/onnx/converters/tables.h"
#include "import/onnx/scope.h"
#include "ops/make.h"

namespace camshaft::core::onnx {
namespace {

constexpr int64_t kMaxUnrolledTrips = 10'000;

bool is_tensor(const Item& item) { return item.kind == Item::Kind::tensor; }

/// Of `items`, from `first` on and up to `last`.
Arrays tensors_of(const Items& items, size_t first, size_t last) {
  if (first > last || last > items.size()) fail("its graph gives only {} outputs", items.size());
  Arrays arrays;
  for (size_t i = first; i < last; ++i) {
    if (!is_tensor(items[i])) fail("output {} of its graph must be a tensor", i);
    arrays.push_back(items[i].arrays[0]);
  }
  return arrays;
}

Arrays all_arrays(const Items& items) {
  Arrays arrays;
  for (const Item& item : items) arrays.insert(arrays.end(), item.arrays.begin(), item.arrays.end());
  return arrays;
}

/// What must be the same whichever branch runs: "(float32 of rank 2), [int64 of rank 0; ...]".
std::string structure_of(const Items& items) {
  std::vector<std::string> parts;
  for (const Item& item : items) {
    std::vector<std::string> tensors;
    for (const Array& x : item.arrays) tensors.push_back(fmt::format("{} of rank {}", name_of(x.dtype()), x.rank()));
    parts.push_back(item.kind == Item::Kind::nothing ? "nothing"
                    : is_tensor(item)                ? tensors[0]
                                                     : "[" + join(tensors) + "]");
  }
  return join(parts);
}

/// PyTorch exports squeeze(axis) as a test of whether a size is 1, and its callers count on it being so.
bool is_squeeze_if_possible(const GraphProto& then_graph, const GraphProto& else_graph) {
  return !then_graph.nodes.empty() && then_graph.nodes.back().type == "Squeeze" && else_graph.nodes.size() == 1 &&
         else_graph.nodes[0].type == "Identity";
}

Results branch(Call& c) {
  const GraphProto &then_graph = c.graph("then_branch"), &else_graph = c.graph("else_branch");
  const Array condition = c.scalar(0);
  const auto only = [&](bool taken) { return c.scope().run_nested(taken ? then_graph : else_graph, {}); };
  if (c.b.is_known(condition.value())) return only(c.known_int(0, "the condition") != 0);

  Body then_body(c.b), else_body(c.b);
  Items results = c.scope().run_nested(then_graph, {}, &then_body);
  for (const Array& x : then_body.captured()) else_body.capture(x);
  const Items others = c.scope().run_nested(else_graph, {}, &else_body);
  if (structure_of(results) != structure_of(others)) {
    c.scope().ask_for_inputs_behind(condition.value());
    const std::optional<Shape> formula = c.b.dims(condition.value());
    if (formula && is_squeeze_if_possible(then_graph, else_graph)) {
      c.b.require((*formula)[0],
                  "its branches differ in rank, so the condition must hold; to take the other branch, fix the shapes "
                  "of the model's inputs");
      return only(true);
    }
    c.scope().ask_for_sizes_behind(condition.value());
    fail("its branches must agree in type and rank, but give {} and {}", structure_of(results), structure_of(others));
  }
  const Arrays joined = add_if(condition, then_body, all_arrays(results), else_body, all_arrays(others));
  auto next = joined.begin();
  for (Item& item : results) {
    for (Array& x : item.arrays) x = *next++;
  }
  return results;
}

/// A slice must have one shape on every trip. Where the body works its shape out from data, the declared one is used.
Array with_declared_shape(const Array& slice, const ValueProto& declared) {
  Shape shape = slice.shape();
  if (!declared.shape || declared.shape->size() != shape.size()) return slice;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = (*declared.shape)[axis].value;
    if (size < 0 || shape[axis].is_static()) continue;
    require_equal(slice.builder(), shape[axis], size, "the size of a stacked output");
    shape[axis] = size;
  }
  return slice.reshape(shape);
}

/// A sequence has no form at run time, so a loop that carries one is written out trip by trip.
Items unroll(Call& c, const GraphProto& graph, Items carried) {
  const int64_t trips = c.has(0) ? c.known_int(0, "the trip count of a loop over sequences") : INT64_MAX;
  std::vector<Arrays> slices(graph.outputs.size() - 1 - carried.size());
  Array go_on = c.has(1) ? c.scalar(1) : full(c.b, DType::boolean, {}, 1);
  for (int64_t trip = 0; trip < trips && to_ints(c.known(go_on, "the condition of a loop over sequences"))[0] != 0;
       ++trip) {
    if (trip == kMaxUnrolledTrips) fail("a loop over sequences may make at most {} trips", kMaxUnrolledTrips);
    Items inputs = {size_array(c.b, trip), go_on};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Items outputs = c.scope().run_nested(graph, inputs);
    if (c.has(1)) go_on = tensors_of(outputs, 0, 1)[0].reshape({});
    std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
    const Arrays made = tensors_of(outputs, 1 + carried.size(), outputs.size());
    for (size_t i = 0; i < made.size(); ++i) slices[i].push_back(made[i]);
  }
  for (const Arrays& parts : slices) carried.emplace_back(stack(parts, 0));
  return carried;
}

Results loop(Call& c) {
  const GraphProto& graph = c.graph("body");
  Items initial;
  for (size_t i = 2; i < c.input_count(); ++i) initial.push_back(c.item(i));
  const size_t first_slice = 1 + initial.size();
  if (graph.outputs.size() < first_slice) fail("its body must give a condition and {} carried values", initial.size());
  if (!std::all_of(initial.begin(), initial.end(), is_tensor)) return unroll(c, graph, initial);

  const auto make_trip = [&](Body& body, const Array& number, const Arrays& carried) {
    // Some exporters declare the trip number and the condition as vectors of one element.
    const auto as_declared = [&](const Array& x, size_t input) {
      return input < graph.inputs.size() && graph.inputs[input].shape
                 ? x.reshape(Shape(graph.inputs[input].shape->size(), 1))
                 : x;
    };
    Items inputs = {as_declared(number, 0), as_declared(full(body.b, DType::boolean, {}, 1), 1)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Items outputs = c.scope().run_nested(graph, inputs, &body);
    Trip trip{c.has(1) ? tensors_of(outputs, 0, 1)[0].reshape({}) : Array(), tensors_of(outputs, 1, first_slice),
              tensors_of(outputs, first_slice, outputs.size())};
    for (size_t i = 0; i < trip.slices.size(); ++i)
      trip.slices[i] = with_declared_shape(trip.slices[i], graph.outputs[first_slice + i]);
    return trip;
  };
  return add_loop(c.b, c.has(0) ? c.scalar(0) : Array(), c.has(1) ? c.scalar(1) : Array(), all_arrays(initial),
                  make_trip);
}

Results scan(Call& c) {
  const GraphProto& graph = c.graph("body");
  // Opset 8 has the lengths first, and a batch axis on everything.
  const bool batched = c.opset < 9;
  const Arrays inputs = c.tensors(batched ? 1 : 0);
  const int64_t scanned_count = c.positive("num_scan_inputs"), states = std::ssize(inputs) - scanned_count;
  const int64_t stacked_count = std::ssize(graph.outputs) - states;
  if (states < 0 || stacked_count < 0)
    fail("{} inputs and {} outputs do not fit num_scan_inputs, {}", inputs.size(), graph.outputs.size(), scanned_count);
  const auto list = [&](std::string_view name, int64_t count) {
    const Ints values = c.integers(name, Ints(count, 0));
    require_equal(c.b, std::ssize(values), count, fmt::format("the length of {}", name));
    return values;
  };
  const Ints input_axes = list("scan_input_axes", scanned_count), output_axes = list("scan_output_axes", stacked_count);
  const Ints input_flips = list(batched ? "directions" : "scan_input_directions", scanned_count);
  const Ints output_flips = list("scan_output_directions", stacked_count);

  const auto scan_one = [&](Scope& scope, const Arrays& operands) {
    Arrays scanned(operands.begin() + states, operands.end());
    for (int64_t i = 0; i < scanned_count; ++i) {
      scanned[i] = scanned[i].move_axis(input_axes[i], 0);
      if (input_flips[i] != 0) scanned[i] = scanned[i].flip(0);
    }
    Arrays results =
        scan_first_axis({operands.begin(), operands.begin() + states}, scanned, [&](Body& body, const Arrays& step) {
          return tensors_of(scope.run_nested(graph, {step.begin(), step.end()}, &body), 0, graph.outputs.size());
        });
    for (int64_t i = 0; i < stacked_count; ++i) {
      Array& result = results[states + i];
      result = (output_flips[i] != 0 ? result.flip(0) : result).move_axis(0, output_axes[i]);
    }
    return results;
  };
  if (!batched) return scan_one(c.scope(), inputs);
  Arrays per_sample = inputs;
  if (c.has(0)) per_sample.push_back(c[0]);
  return scan_first_axis({}, per_sample, [&](Body& body, Arrays operands) {
    Scope scope = c.scope().child(&body);
    if (!c.has(0)) return scan_one(scope, operands);
    const Dim longest = operands[states].size(0), length = ops::read_dims(body.b, operands.back().value(), 0)[0];
    operands.pop_back();
    for (int64_t i = states; i < std::ssize(operands); ++i) operands[i] = operands[i].slice(0, 0, length);
    Arrays results = scan_one(scope, operands);
    for (int64_t i = states; i < std::ssize(results); ++i) results[i] = results[i].pad(0, 0, longest - length);
    return results;
  });
}

constexpr Entry kTable[] = {{"If", branch}, {"Loop", loop}, {"Scan", scan}};

}  // namespace

Table control_flow_table() { return kTable; }

}  // namespace camshaft::core::onnx
