#include "camshaft/graph.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "camshaft/control_flow.h"
#include "camshaft/graph_facts.h"
#include "camshaft/metadata.h"
#include "runner.h"

namespace camshaft::python {
namespace {

Value add_input(Graph& graph, const std::string& name, const std::string& dtype, const nb::list& shape) {
  std::vector<Dimension> dimensions;
  for (const nb::handle size : shape) {
    dimensions.push_back(nb::isinstance<nb::str>(size) ? Dimension(nb::cast<std::string>(size))
                                                       : nb::cast<int64_t>(size));
  }
  return graph.input(name, dtype_named(dtype), dimensions);
}

Attribute attribute_of(const std::string& name, nb::handle value) {
  if (nb::isinstance<nb::int_>(value)) return nb::cast<int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return nb::cast<std::string>(value);
  if (!nb::isinstance<nb::list>(value)) return Tensor::copy_of(borrow(value, {"attribute", name}).view);
  if (std::vector<int64_t> ints; nb::try_cast(value, ints, false)) return ints;
  if (std::vector<double> reals; nb::try_cast(value, reals)) return reals;
  if (std::vector<std::string> words; nb::try_cast(value, words)) return words;
  throw Error("attribute \"" + name + "\": a list must hold only numbers or only strings");
}

std::vector<Value> add_op(Graph& graph, const std::string& type, const std::vector<std::optional<Value>>& inputs,
                          const nb::dict& given, size_t outputs, const std::string& name) {
  Attributes attributes;
  for (const auto& [key, value] : given) {
    const auto attribute = nb::cast<std::string>(key);
    attributes[attribute] = attribute_of(attribute, value);
  }
  return graph.op(type, inputs, attributes, outputs, name);
}

Bound bound_of(nb::handle bound) {
  if (bound.is_none()) return {};
  return nb::isinstance<Value>(bound) ? Bound(nb::cast<Value>(bound)) : nb::cast<int64_t>(bound);
}

/// A slice comes as the tuple (start, stop, step).
Index item_of(nb::handle item) {
  if (item.is_none()) return NewAxis{};
  if (nb::isinstance<nb::ellipsis>(item)) return Ellipsis{};
  if (nb::isinstance<nb::tuple>(item)) return Slice{bound_of(item[0]), bound_of(item[1]), bound_of(item[2])};
  return nb::isinstance<Value>(item) ? Index(nb::cast<Value>(item)) : nb::cast<int64_t>(item);
}

std::vector<Index> index_of(const nb::list& items) {
  std::vector<Index> index;
  for (const nb::handle item : items) index.push_back(item_of(item));
  return index;
}

/// The graph stands for `array`'s memory, so the caller keeps `array` alive and unchanged.
Value add_borrowed(Graph& graph, nb::handle array) { return borrow_constant(graph, borrow(array, {"constant"}).view); }

using Values = std::vector<Value>;

/// `body` takes the carried values and the captured ones. It gives whether to go on, then the next carried values.
Values add_while(Graph& graph, Value start, const Values& initial, const Values& captures,
                 const std::function<Values(const Values&, const Values&)>& body) {
  const auto trip = [&](Value /*number*/, const Values& carried, const Values& captured) {
    const Values results = body(carried, captured);
    return Trip{results.at(0), {results.begin() + 1, results.end()}};
  };
  return add_loop(graph, std::nullopt, start, initial, captures, trip);
}

/// `body` takes the trip's number, the carried values and the captured ones. It gives the next carried values, then
/// those to stack.
Values add_scan(Graph& graph, Value trips, const Values& initial, const Values& captures,
                const std::function<Values(Value, const Values&, const Values&)>& body) {
  const auto trip = [&](Value number, const Values& carried, const Values& captured) {
    const Values results = body(number, carried, captured);
    if (results.size() < carried.size()) throw Error("a loop's body must give every carried value");
    const auto slices = results.begin() + std::ssize(carried);
    return Trip{std::nullopt, {results.begin(), slices}, {slices, results.end()}};
  };
  return add_loop(graph, trips, std::nullopt, initial, captures, trip);
}

}  // namespace

void bind_graph(nb::module_& module) {
  const nb::class_<Value> value(module, "Value");
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def("input", add_input)
      .def("constant", [](Graph& graph, nb::handle array) { return graph.constant(borrow(array, {"constant"}).view); })
      .def("borrow", add_borrowed)
      .def("output", &Graph::output)
      .def("limit_size", limit_size)
      .def("read_size", read_size)
      .def("add_assertion", add_assertion)
      .def("add_if", add_if)
      .def("add_while", add_while)
      .def("add_scan", add_scan)
      .def("set_metadata", set_metadata)
      .def("op", add_op)
      .def("cast", [](Graph& graph, Value x, const std::string& dtype) { return graph.cast(x, dtype_named(dtype)); })
      .def("index", [](Graph& graph, Value x, const nb::list& index) { return graph.index(x, index_of(index)); })
      .def("assign", [](Graph& graph, Value x, const nb::list& index,
                        Value value) { return graph.assign(x, index_of(index), value); })
      .def("info", [](const Graph& graph, Value x) { return describe(graph.info(x)); });
}

}  // namespace camshaft::python
