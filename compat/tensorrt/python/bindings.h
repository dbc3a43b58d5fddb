// What the parts of the extension share. It binds the C++ classes, and adds only lifetimes, buffers and the GIL;
// python/camshaft/trt has the value types and the spellings that are other calls in disguise.
#pragma once

#include <nanobind/nanobind.h>

#include "NvOnnxParser.h"

namespace nb = nanobind;

namespace camshaft::trt::python {

using namespace nvinfer1;
using namespace nb::literals;

constexpr auto kPart = nb::rv_policy::reference_internal;
constexpr auto kOwned = nb::rv_policy::take_ownership;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// A function or class of camshaft.trt._values.
nb::object helper(const char* name);

/// An address, stream or event, which Python holds as an integer.
struct Address {
  void* value = nullptr;

  template <class Pointee>
  operator Pointee*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<Pointee*>(value);
  }
};

/// The bytes of anything with the buffer protocol.
class Buffer {
 public:
  explicit Buffer(nb::handle object);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  const void* data() const { return view_.buf; }
  size_t size() const { return static_cast<size_t>(view_.len); }

 private:
  Py_buffer view_{};
};

/// Implements one of the C++ interfaces by calling a Python object, which somebody else keeps alive.
class Callback {
 public:
  explicit Callback(nb::handle target) : target_(target) {}
  virtual ~Callback() = default;
  nb::handle target() const { return target_; }

 protected:
  /// Runs `work` with the GIL. An exception is printed, and gives `failure`.
  template <class Result, class Work>
  Result attempt(Result failure, const Work& work) const noexcept {
    const nb::gil_scoped_acquire gil;
    if (!gil) return failure;
    try {
      return work();
    } catch (...) {
      print_failure();
      return failure;
    }
  }
  /// The same for work with no result. It says whether there was no exception.
  template <class Work>
  bool attempt(const Work& work) const noexcept {
    return attempt(false, [&] {
      work();
      return true;
    });
  }
  nb::object method(const char* name) const { return target_.attr(name); }

 private:
  void print_failure() const noexcept;
  nb::handle target_;
};

// Each lasts as long as the process, since engines and contexts inherit them.
ILogger& logger_for(nb::handle logger);
IErrorRecorder* recorder_for(nb::handle recorder);
IGpuAllocator* gpu_allocator_for(nb::handle allocator);
// The adapter for `target`, or null for None. `owner` keeps both alive.
IProfiler* profiler_for(nb::handle owner, nb::handle target);
IDebugListener* listener_for(nb::handle owner, nb::handle target);
IProgressMonitor* monitor_for(nb::handle owner, nb::handle target);
IAlgorithmSelector* selector_for(nb::handle owner, nb::handle target);
IOutputAllocator* allocator_for(nb::handle owner, const char* output, nb::handle target);
IInt8Calibrator* calibrator_for(nb::handle owner, nb::handle target);
/// The Python object behind an adapter, or None.
template <class Interface>
nb::object target_of(Interface* adapter) {
  return adapter != nullptr ? nb::borrow(dynamic_cast<Callback&>(*adapter).target()) : nb::none();
}

/// For a class that is a `Reporter`.
template <class Class>
void bind_reporter(nb::class_<Class>& type) {
  type.def_prop_ro("logger", [](Class& c) { return target_of(c.getLogger()); })
      .def_prop_rw(
          "error_recorder", [](Class& c) { return target_of(c.getErrorRecorder()); },
          [](Class& c, nb::handle target) { c.setErrorRecorder(recorder_for(target)); },
          nb::for_setter(nb::arg().none()))
      .def("_ignore", [](Class& c, const char* setting) { c.ignore(setting); });
}

/// For the builder and the runtime.
template <class Class>
void bind_gpu_allocator(nb::class_<Class>& type) {
  type.def_prop_rw(
      "gpu_allocator", [](Class& c) { return target_of(c.getGpuAllocator()); },
      [](Class& c, nb::handle target) { c.setGpuAllocator(gpu_allocator_for(target)); },
      nb::for_setter(nb::arg().none()));
}

/// Binds a method that takes a model's bytes and the path that its external weights lie beside.
template <class Class>
auto taking_model(bool (Class::*method)(const void*, size_t, const char*) noexcept) {
  return [method](Class& reader, nb::handle model, nb::handle path) {
    const Buffer buffer(model);
    return (reader.*method)(buffer.data(), buffer.size(), path.is_none() ? nullptr : nb::str(path).c_str());
  };
}

/// Binds a row of a list of settings to `type`, whose class is `C`.
#define CAMSHAFT_TRT_BIND_SETTING(Kind, Type, Name, python, ...) \
  type.def_prop_rw(#python, &C::get##Name, &C::set##Name);

std::vector<ITensor*> tensors_in(nb::handle list);

void bind_enums(nb::module_& module);
void bind_network(nb::module_& module);
void bind_builder(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_refitter(nb::module_& module);
void bind_plugins(nb::module_& module);

bool read_dims(nb::handle source, Dims& dims) noexcept;
bool read_weights(nb::handle source, Weights& weights) noexcept;
nb::handle write_dims(const Dims& dims) noexcept;
nb::handle write_weights(const Weights& weights) noexcept;

}  // namespace camshaft::trt::python

namespace nanobind::detail {

template <>
struct type_caster<nvinfer1::Dims> {
  NB_TYPE_CASTER(nvinfer1::Dims, const_name("Dims"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return camshaft::trt::python::read_dims(source, value);
  }
  static handle from_cpp(const Value& dims, rv_policy, cleanup_list*) noexcept {
    return camshaft::trt::python::write_dims(dims);
  }
};

template <>
struct type_caster<nvinfer1::Weights> {
  NB_TYPE_CASTER(nvinfer1::Weights, const_name("Weights"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    return camshaft::trt::python::read_weights(source, value);
  }
  static handle from_cpp(const Value& weights, rv_policy, cleanup_list*) noexcept {
    return camshaft::trt::python::write_weights(weights);
  }
};

template <>
struct type_caster<camshaft::trt::python::Address> {
  NB_TYPE_CASTER(camshaft::trt::python::Address, const_name("int"))
  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    value = {};
    if (source.is_none()) return true;
    const object number = steal(PyUnicode_Check(source.ptr()) ? nullptr : PyNumber_Long(source.ptr()));
    if (number.is_valid()) value.value = PyLong_AsVoidPtr(number.ptr());
    const bool is_read = number.is_valid() && PyErr_Occurred() == nullptr;
    PyErr_Clear();
    return is_read;
  }
  static handle from_cpp(const Value& address, rv_policy, cleanup_list*) noexcept {
    return PyLong_FromVoidPtr(address.value);
  }
};

}  // namespace nanobind::detail
