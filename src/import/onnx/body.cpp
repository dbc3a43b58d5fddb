#include "import/onnx/body.h"

#include "base/error.h"
#include "ops/dynamic.h"

namespace camshaft::core::onnx {
namespace {

bool is_true(const Array& condition) { return condition.builder().dims(condition.value()) == Shape{1}; }

/// Gives each size that a trip changes a symbol of its own, and returns whether there were any.
bool loosen(GraphBuilder& b, Types& types, const Arrays& after_trip, Shape& defines) {
  if (after_trip.size() != types.size())
    fail("the body gives {} carried values for {}", after_trip.size(), types.size());
  bool changed = false;
  for (size_t i = 0; i < types.size(); ++i) {
    const Type& next = after_trip[i].type();
    if (next.dtype != types[i].dtype || next.rank() != types[i].rank()) {
      fail("carried value {} must keep its type and rank, but goes from {} to {}", i, types[i].str(), next.str());
    }
    for (size_t axis = 0; axis < next.rank(); ++axis) {
      Dim& size = types[i].shape[axis];
      if (size == next.shape[axis] || std::find(defines.begin(), defines.end(), size) != defines.end()) continue;
      size = defines.emplace_back(b.symbol("carried"));
      changed = true;
    }
  }
  return changed;
}

}  // namespace

Array Body::capture(const Array& outer) {
  const GraphBuilder& around = outer.builder();
  const Value value = outer.value();
  if (const Tensor* tensor = around.graph().constant(value)) return constant(b, *tensor);
  if (const std::optional<Shape> dims = around.dims(value)) {
    return {b, b.add1(FromDims{outer.dtype(), eval(outer.shape()), *dims}, {})};
  }
  const auto [entry, fresh] = inner_.try_emplace(value);
  if (fresh) {
    entry->second = b.input(fmt::format("capture{}", captured_.size()), outer.type());
    captured_.push_back(outer);
  }
  return {b, entry->second};
}

Value Body::source_of(Value input) const {
  for (const auto& [outer, inner] : inner_) {
    if (inner == input) return outer;
  }
  return {};
}

Subgraph Body::finish(const Arrays& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) b.output(fmt::format("result{}", i), outputs[i].value());
  return std::make_shared<const Graph>(b.finish());
}

Arrays add_loop(GraphBuilder& b, const Array& most_trips, const Array& start, const Arrays& initial,
                const TripRule& rule) {
  ops::Loop loop;
  loop.carried = std::ssize(initial);
  Types types;
  for (const Array& x : initial) types.push_back(x.type());
  while (true) {
    Body body(b);
    const Array number(body.b, body.b.input("trip", {DType::i64, {}}));
    Arrays carried;
    for (const Type& type : types)
      carried.emplace_back(body.b, body.b.input(fmt::format("carried{}", carried.size()), type));
    const Trip trip = rule(body, number, carried);
    if (loosen(b, types, trip.carried, loop.defines)) continue;

    Arrays outputs = {trip.go_on ? trip.go_on : full(body.b, DType::boolean, {}, 1)};
    outputs.insert(outputs.end(), trip.carried.begin(), trip.carried.end());
    outputs.insert(outputs.end(), trip.slices.begin(), trip.slices.end());
    Arrays inputs = {most_trips ? most_trips : size_array(b, kUnbounded),
                     start ? start : full(b, DType::boolean, {}, 1)};
    inputs.insert(inputs.end(), initial.begin(), initial.end());
    inputs.insert(inputs.end(), body.captured().begin(), body.captured().end());

    const std::optional<Shape> count = b.dims(inputs[0].value());
    const bool counted = count && is_true(inputs[1]) && is_true(outputs[0]);
    if (counted && !most_trips) fail("the loop never ends: it has no trip count, and its condition is always true");
    loop.trips = counted ? max((*count)[0], 0) : loop.defines.emplace_back(b.symbol("trips"));
    loop.body = body.finish(outputs);
    return add(b, loop, inputs);
  }
}

Arrays scan_first_axis(const Arrays& state, const Arrays& scanned,
                       const std::function<Arrays(Body&, const Arrays&)>& step) {
  GraphBuilder& b = scanned[0].builder();
  for (const Array& x : scanned) require_equal(b, x.size(0), scanned[0].size(0), "the length of each scanned input");
  return add_loop(b, size_array(b, scanned[0].size(0)), {}, state, [&](Body& body, const Array& number, Arrays inputs) {
    for (const Array& x : scanned) inputs.push_back(body.capture(x).take(number, 0));
    const Arrays outputs = step(body, inputs);
    const auto slices = outputs.begin() + std::ssize(state);
    return Trip{{}, {outputs.begin(), slices}, {slices, outputs.end()}};
  });
}

Arrays add_if(const Array& condition, Body& then_body, const Arrays& then_outputs, Body& else_body,
              const Arrays& else_outputs) {
  GraphBuilder& b = condition.builder();
  for (const Array& x : else_body.captured()) then_body.capture(x);
  ops::If op;
  for (size_t i = 0; i < then_outputs.size(); ++i) {
    Type& type = op.results.emplace_back(then_outputs[i].type());
    for (int64_t axis = 0; axis < std::ssize(type.shape); ++axis) {
      if (type.shape[axis] != else_outputs[i].size(axis))
        type.shape[axis] = op.defines.emplace_back(b.symbol("branch"));
    }
  }
  op.then_branch = then_body.finish(then_outputs);
  op.else_branch = else_body.finish(else_outputs);
  Arrays inputs = then_body.captured();
  inputs.insert(inputs.begin(), condition);
  return add(b, op, inputs);
}

}  // namespace camshaft::core::onnx
