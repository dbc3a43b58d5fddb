// Kernels written in Python. The package keeps them by name, so that no engine holds a Python object.
#include "plugins.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "camshaft/plugin.h"

namespace camshaft::python {
namespace {

/// (address, type, shape, whether it is on a GPU) for each.
nb::list list_of(std::span<const TensorView> views) {
  nb::list list;
  for (const TensorView& view : views) {
    list.append(nb::make_tuple(reinterpret_cast<uintptr_t>(view.data), text(name_of(view.dtype)), tuple_of(view.shape),
                               view.memory == Memory::device));
  }
  return list;
}

void run_kernel(const std::string& type, const PluginCall& call) {
  const nb::gil_scoped_acquire gil;
  try {
    nb::module_::import_("camshaft._plugin")
        .attr("run_kernel")(type, list_of(call.inputs), list_of(call.outputs),
                            reinterpret_cast<uintptr_t>(call.stream));
  } catch (const nb::python_error& error) {
    throw Error("the kernel of the plugin \"" + type + "\" failed: " + error.what());
  }
}

std::vector<Value> add(Graph& graph, const std::string& type, const std::vector<Value>& inputs,
                       const std::vector<std::pair<std::string, Value>>& results, const std::string& name) {
  std::vector<PluginOutput> outputs;
  for (const auto& [dtype, shape] : results) outputs.push_back({dtype_named(dtype), shape});
  return add_plugin(graph, type, "", inputs, outputs, name);
}

}  // namespace

void bind_plugins(nb::module_& module) {
  module.def("add_plugin", add);
  module.def("register_kernel", [](const std::string& type) {
    register_kernel(type, [type](const PluginCall& call) { run_kernel(type, call); });
  });
}

}  // namespace camshaft::python
