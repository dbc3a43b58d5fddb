// What the binding files share. Arguments are checked, and results given their types, by the Python package.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "camshaft/info.h"
#include "camshaft/interrupt.h"

namespace camshaft::python {

namespace nb = nanobind;

/// Never fails: names from a damaged model need not be UTF-8.
nb::str text(std::string_view bytes);
nb::tuple tuple_of(std::span<const int64_t> values);
/// The fields of the package's `TensorInfo`.
nb::tuple describe(const TensorInfo& info);
/// "(1, 3)".
std::string shape_text(std::span<const int64_t> shape);
/// A path from `os.fsencode`.
inline std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

/// Releases the GIL around long work. Python's signal handlers still run, so Ctrl-C raises KeyboardInterrupt.
class Interruptible {
 public:
  Interruptible();

 private:
  InterruptScope scope_;
  nb::gil_scoped_release release_;
};

void bind_arrays(nb::module_& module);
void bind_build(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_images(nb::module_& module);
void bind_weights(nb::module_& module);

}  // namespace camshaft::python
