#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bindings.h"
#include "camshaft/engine.h"
#include "camshaft/files.h"
#include "plugins.h"
#include "torch_tensors.h"

namespace camshaft::python {

nb::str text(std::string_view bytes) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

nb::tuple tuple_of(std::span<const int64_t> values) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(static_cast<Py_ssize_t>(values.size())));
  for (size_t i = 0; i < values.size(); ++i) {
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i), PyLong_FromLongLong(values[i]));
  }
  return tuple;
}

nb::tuple describe(const TensorInfo& info) {
  nb::list shape;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    if (info.shape[axis] >= 0) {
      shape.append(info.shape[axis]);
    } else {
      shape.append(text(info.dim_names[axis]));
    }
  }
  return nb::make_tuple(text(info.name), name_of(info.dtype), nb::tuple(shape));
}

std::string shape_text(std::span<const int64_t> shape) { return nb::repr(tuple_of(shape)).c_str(); }

namespace {

void run_signal_handlers() {
  if (syscall(SYS_gettid) != getpid()) return;  // Python runs them on the main thread alone.
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

struct ErrorTypes {
  PyObject* error = nullptr;
  PyObject* cancelled = nullptr;
};

void translate(const std::exception_ptr& exception, void* payload) {
  const auto& types = *static_cast<const ErrorTypes*>(payload);
  try {
    std::rethrow_exception(exception);
  } catch (const Cancelled& e) {
    PyErr_SetObject(types.cancelled, text(e.what()).ptr());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(types.error, "out of host memory; use smaller shapes or free some memory");
  } catch (const std::exception& e) {
    PyErr_SetObject(types.error, text(e.what()).ptr());
  }
}

void bind_errors(nb::module_& module) {
  static ErrorTypes types;
  types.error = PyErr_NewExceptionWithDoc("camshaft.Error", "Every failure. The message gives the rule and the remedy.",
                                          PyExc_RuntimeError, nullptr);
  types.cancelled = PyErr_NewExceptionWithDoc("camshaft.Cancelled", "A progress callback asked for the build to stop.",
                                              types.error, nullptr);
  module.attr("Error") = nb::handle(types.error);
  module.attr("Cancelled") = nb::handle(types.cancelled);
  nb::register_exception_translator(translate, &types);
}

void save(const nb::dict& contents) {
  std::map<std::string, std::string_view> files;
  for (const auto& [path, content] : contents) {
    const auto bytes = nb::cast<nb::bytes>(content);
    files[path_of(nb::cast<nb::bytes>(path))] = {bytes.c_str(), bytes.size()};
  }
  const nb::gil_scoped_release released;
  save_files(files);
}

std::vector<std::string> paths_of(const std::vector<nb::bytes>& given) {
  std::vector<std::string> paths;
  for (const nb::bytes& path : given) paths.push_back(path_of(path));
  return paths;
}

void bind_files(nb::module_& module) {
  using Paths = const std::vector<nb::bytes>&;
  module.def("save_files", save);
  module.def("files_of_model", [](const nb::bytes& model) {
    nb::list files;
    for (const std::string& file : files_of_model(path_of(model))) files.append(nb::bytes(file.data(), file.size()));
    return files;
  });
  module.def("require_separate_files",
             [](Paths written, Paths read) { require_separate_files(paths_of(written), paths_of(read)); });
  module.def("require_output_files",
             [](Paths written, Paths read) { require_output_files(paths_of(written), paths_of(read)); });
}

}  // namespace

Interruptible::Interruptible() : scope_(run_signal_handlers) {}

}  // namespace camshaft::python

NB_MODULE(_core, module) {
  using namespace camshaft::python;
  // An engine kept until the interpreter exits is no leak.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_arrays(module);
  bind_engine(module);
  bind_graph(module);
  bind_generator(module);
  bind_images(module);
  bind_weights(module);
  bind_plugins(module);
  bind_build(module);
  bind_files(module);
  bind_torch_tensors(module);
  module.def("version", camshaft::version);
  module.def("pass_names", camshaft::pass_names);
  module.def("why_no_gpu", camshaft::why_no_gpu);
  module.def("is_plan", [](const nb::bytes& path) { return camshaft::is_plan(path_of(path)); });
}
