#include "camshaft/control_flow.h"

#include <algorithm>

#include "api/graph_state.h"
#include "base/error.h"
#include "import/onnx/body.h"
#include "ops/make.h"

namespace camshaft {
namespace {

namespace onnx = core::onnx;
using Values = std::vector<Value>;

onnx::Arrays arrays_of(const Values& values, core::GraphBuilder& builder) {
  onnx::Arrays arrays;
  for (const Value value : values) {
    if (static_cast<size_t>(value.id) >= builder.graph().value_count()) core::fail("a tensor belongs to another graph");
    arrays.emplace_back(builder, core::Value{value.id});
  }
  return arrays;
}

Values values_of(const onnx::Arrays& arrays, const Graph::State& state) {
  Values values;
  for (const onnx::Array& array : arrays) values.push_back(state.wrap(array.value()));
  return values;
}

/// Makes the graph stand for a body, for as long as this lasts.
class Inside {
 public:
  Inside(Graph::State& state, onnx::Body& body, const Values& captures) : state_(state), body_(body) {
    for (const onnx::Array& x : arrays_of(captures, state.builder))
      captured.push_back(state.wrap(body.capture(x).value()));
    std::swap(state_.builder, body_.b);
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { std::swap(state_.builder, body_.b); }

  Values captured;

 private:
  Graph::State& state_;
  onnx::Body& body_;
};

onnx::Array scalar_of(std::optional<Value> value, core::GraphBuilder& builder) {
  return value ? arrays_of({*value}, builder)[0].reshape({}) : onnx::Array();
}

}  // namespace

Values add_if(Graph& graph, Value condition, const Values& captures, const Branch& if_true, const Branch& if_false) {
  Graph::State& state = state_of(graph);
  onnx::Body then_body(state.builder), else_body(state.builder);
  const auto fill = [&](onnx::Body& body, const Branch& branch) {
    const Values results = branch(Inside(state, body, captures).captured);  // The body is left again by the next line.
    return arrays_of(results, body.b);
  };
  const onnx::Arrays first = fill(then_body, if_true), second = fill(else_body, if_false);
  const auto agree = [](const onnx::Array& a, const onnx::Array& b) {
    return a.dtype() == b.dtype() && a.rank() == b.rank();
  };
  if (!std::equal(first.begin(), first.end(), second.begin(), second.end(), agree)) {
    core::fail("the results of the two branches must agree in number, type and rank");
  }
  return values_of(onnx::add_if(scalar_of(condition, state.builder), then_body, first, else_body, second), state);
}

Values add_loop(Graph& graph, std::optional<Value> most_trips, std::optional<Value> start, const Values& initial,
                const Values& captures, const LoopBody& body) {
  Graph::State& state = state_of(graph);
  const auto rule = [&](onnx::Body& inner, const onnx::Array& number, const onnx::Arrays& carried) {
    const Trip trip =
        body(state.wrap(number.value()), values_of(carried, state), Inside(state, inner, captures).captured);
    return onnx::Trip{scalar_of(trip.go_on, inner.b), arrays_of(trip.carried, inner.b),
                      arrays_of(trip.slices, inner.b)};
  };
  core::GraphBuilder& b = state.builder;
  return values_of(onnx::add_loop(b, scalar_of(most_trips, b), scalar_of(start, b), arrays_of(initial, b), rule),
                   state);
}

void add_assertion(Graph& graph, Value condition, const std::string& message) {
  Graph::State& state = state_of(graph);
  const std::optional<core::Shape> formulas = state.builder.dims(state.unwrap(condition));
  if (!formulas) core::fail("an assertion's condition must be worked out from shapes and constants");
  for (const core::Dim& holds : *formulas) state.builder.require(holds, message);
}

}  // namespace camshaft
