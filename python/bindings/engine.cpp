#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "camshaft/batching.h"
#include "camshaft/explain.h"
#include "runner.h"

namespace camshaft::python {
namespace {

template <class Items, class Describe>
nb::tuple each(const Items& items, const Describe& describe_one) {
  nb::list list;
  for (const auto& item : items) list.append(describe_one(item));
  return nb::tuple(list);
}

nb::tuple describe_device(const DeviceInfo& d) {
  return nb::make_tuple(d.id, text(d.name), d.architecture, d.processors, d.memory_bytes, each(d.features, text));
}

nb::tuple describe_layer(const LayerInfo& l) {
  return nb::make_tuple(
      each(l.inputs, describe), each(l.outputs, describe), text(l.name), l.kind, each(l.sources, text), text(l.tactic),
      nb::make_tuple(l.tactic_id.implementation, l.tactic_id.tactic), l.tuned_ms, l.flops, l.bytes, l.fallback);
}

nb::dict describe_profile(const Profile& profile) {
  nb::dict ranges;
  for (const auto& [name, r] : profile)
    ranges[text(name)] = nb::make_tuple(tuple_of(r.min), tuple_of(r.opt), tuple_of(r.max));
  return ranges;
}

nb::dict describe_metadata(const Metadata& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[text(key)] = text(value);
  return entries;
}

nb::bytes serialize(const SharedEngine& self) {
  std::string plan;
  {
    const nb::gil_scoped_release release;
    plan = self.engine().serialize();
  }
  return nb::bytes(plan.data(), plan.size());
}

void save(const SharedEngine& self, const nb::bytes& path) {
  const std::string file = path_of(path);
  const nb::gil_scoped_release release;
  self.engine().save(file);
}

/// Enqueued results share the runner, in order to wait on it.
struct ContextHandle {
  std::shared_ptr<Runner> runner;
};

nb::dict run_context(const ContextHandle& self, const nb::dict& inputs, const std::optional<nb::dict>& buffers,
                     std::optional<Stream> stream, const State* state) {
  return self.runner->run(BorrowedInputs(self.runner->engine(), inputs, stream.value_or(0)), buffers, stream, state);
}

nb::tuple describe_state(const StateInfo& info) {
  return nb::make_tuple(describe(info), text(info.output), info.growing_axis);
}

void set_state_tensor(const State& self, const SharedEngine& engine, const nb::dict& arrays) {
  const BorrowedInputs borrowed(engine.engine(), arrays, 0);
  for (const auto& [name, view] : borrowed.views) self.set(name, view);
}

}  // namespace

nb::dict describe_errors(const Engine& engine, const Accuracy& errors) {
  nb::dict described;
  for (const TensorInfo& output : engine.outputs()) {
    if (errors.contains(output.name)) described[text(output.name)] = errors.at(output.name);
  }
  return described;
}

void bind_engine(nb::module_& module) {
  module.def("devices", [] { return each(devices(), describe_device); });

  nb::class_<State>(module, "State")
      .def("reset", &State::reset)
      .def("length", &State::length)
      .def("get", [](const State& self, std::string_view name) { return to_numpy(self.get(name)); })
      .def("set", set_state_tensor);

  using Handle = const ContextHandle&;
  nb::class_<ContextHandle>(module, "Context")
      .def("run", run_context, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none() = nb::none())
      .def("check", [](Handle self) { self.runner->check(); })
      .def("time", [](Handle self, const nb::dict& inputs, int runs,
                      bool by_layer) { return self.runner->time(inputs, runs, by_layer); })
      .def("profile", [](Handle self) { return self.runner->context().profile(); })
      .def("memory_bytes", [](Handle self) { return self.runner->context().memory_bytes(); });

  using Self = const SharedEngine&;
  nb::class_<SharedEngine>(module, "Engine")
      .def("run", &SharedEngine::run, nb::arg(), nb::arg().none() = nb::none())
      .def("state", [](Self self) { return self.engine().state(); })
      .def("state_tensors", [](Self self) { return each(self.engine().state_tensors(), describe_state); })
      .def("context", [](Self self) { return ContextHandle{std::make_shared<Runner>(self.engine())}; })
      .def("save", save)
      .def("serialize", serialize)
      .def("inputs", [](Self self) { return each(self.engine().inputs(), describe); })
      .def("outputs", [](Self self) { return each(self.engine().outputs(), describe); })
      .def("profiles", [](Self self) { return each(self.engine().profiles(), describe_profile); })
      .def("layers", [](Self self, size_t profile) { return each(self.engine().layers(profile), describe_layer); })
      .def("device", [](Self self) { return describe_device(self.engine().device()); })
      .def("precision", [](Self self) { return name_of(self.engine().precision()); })
      .def("capturable", [](Self self) { return self.engine().capturable(); })
      .def("why_not_batchable", [](Self self) { return text(why_not_batchable(self.engine())); })
      .def("tuning_shapes", [](Self self, size_t profile) { return tuning_shapes(self.engine(), profile); })
      .def("weight_bytes", [](Self self) { return self.engine().weight_bytes(); })
      .def("activation_bytes", [](Self self, size_t profile) { return self.engine().activation_bytes(profile); })
      .def("notes", [](Self self) { return each(self.engine().notes(), text); })
      .def("accuracy", [](Self self) { return describe_errors(self.engine(), self.engine().accuracy()); })
      .def("metadata", [](Self self) { return describe_metadata(self.engine().metadata()); })
      .def("tactics", [](Self self) { return text(self.engine().tactics()); })
      .def("graph_text", [](Self self) { return text(self.engine().graph_text()); });
}

}  // namespace camshaft::python
