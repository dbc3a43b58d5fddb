// Building the sub-graphs of If and Loop.
#pragma once

#include <functional>
#include <map>

#include "import/onnx/array.h"

namespace camshaft::core::onnx {

/// A sub-graph under construction, which takes the values that it needs from the enclosing graph as further inputs.
class Body {
 public:
  explicit Body(GraphBuilder& outer) : b(outer.subgraph()) {}

  GraphBuilder b;

  /// What stands here for an array of the enclosing graph. Constants and formulas are remade, so they stay known.
  Array capture(const Array& outer);
  const Arrays& captured() const { return captured_; }
  /// The enclosing graph's value for one of this graph's inputs. Invalid if it is no capture.
  Value source_of(Value input) const;
  Subgraph finish(const Arrays& outputs);

 private:
  Arrays captured_;
  std::map<Value, Value> inner_;
};

struct Trip {
  /// Empty to go on regardless.
  Array go_on;
  Arrays carried, slices;
};
using TripRule = std::function<Trip(Body& body, const Array& number, const Arrays& carried)>;

/// Adds a Loop, and returns the carried results followed by the stacked slices. `most_trips` and `start` may be empty.
/// `rule` is called again whenever a carried size turns out to change between trips.
Arrays add_loop(GraphBuilder& b, const Array& most_trips, const Array& start, const Arrays& initial,
                const TripRule& rule);

/// Calls `step` on the state and on each position along the first axis of `scanned`. It gives the next state, then
/// slices.
Arrays scan_first_axis(const Arrays& state, const Arrays& scanned,
                       const std::function<Arrays(Body&, const Arrays&)>& step);

/// Adds an If. The branches' outputs must agree in number, type and rank, and `else_body` must have begun by capturing
/// all that `then_body` did.
Arrays add_if(const Array& condition, Body& then_body, const Arrays& then_outputs, Body& else_body,
              const Arrays& else_outputs);

}  // namespace camshaft::core::onnx
