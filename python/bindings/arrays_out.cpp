#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "dlpack.h"

namespace camshaft::python {
namespace {

/// Owns the bytes of a NumPy array.
struct HostBuffer {
  Tensor tensor;
};

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  const Tensor& tensor = nb::inst_ptr<HostBuffer>(self)->tensor;
  return PyBuffer_FillInfo(buffer, self, tensor.data(), static_cast<Py_ssize_t>(tensor.bytes()), 0, flags);
}

/// Looked up once each, and never freed: static destructors run after the interpreter has gone.
nb::handle numpy_dtype(DType dtype) {
  static std::array<nb::handle, dlpack::kCodes.size()> known;
  nb::handle& entry = known.at(static_cast<size_t>(dtype));
  if (!entry.is_valid()) entry = nb::module_::import_("camshaft._dtypes").attr("numpy_dtype")(name_of(dtype)).release();
  return entry;
}

nb::handle ndarray_type;

/// Keeps a tensor alive for a DLPack consumer, which may let go of it on any thread.
template <class Managed>
struct Export {
  Managed managed;
  Tensor tensor;
  std::vector<int64_t> shape, strides;
};

template <class Managed>
nb::object make_capsule(const DeviceArray& array) {
  const std::vector<int64_t>& shape = array.tensor.shape();
  auto* held = new Export<Managed>{{}, array.tensor, shape, std::vector<int64_t>(shape.size(), 1)};
  for (size_t axis = shape.size(); axis-- > 1;) held->strides[axis - 1] = held->strides[axis] * shape[axis];
  held->managed.tensor = {array.tensor.data(),
                          {dlpack::kCuda, array.gpu},
                          static_cast<int32_t>(shape.size()),
                          dlpack::type_of(array.tensor.dtype()),
                          held->shape.data(),
                          held->strides.data()};
  held->managed.context = held;
  held->managed.deleter = [](Managed* managed) { delete static_cast<Export<Managed>*>(managed->context); };
  return nb::steal(PyCapsule_New(&held->managed, Managed::capsule, [](PyObject* capsule) {
    // A consumer renames the capsule, and then calls the deleter itself.
    if (PyCapsule_IsValid(capsule, Managed::capsule) == 0) return;
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule));
    managed->deleter(managed);
  }));
}

nb::tuple device_of(const DeviceArray& array) { return nb::make_tuple(dlpack::kCuda, array.gpu); }

nb::object export_dlpack(const DeviceArray& array, std::optional<int64_t> stream, nb::handle max_version,
                         nb::handle device, std::optional<bool> copy) {
  if (copy.value_or(false) || (!device.is_none() && !device_of(array).equal(nb::tuple(device)))) {
    throw nb::buffer_error("a camshaft.DeviceArray is shared in place; copy or move it in the library that takes it");
  }
  const int64_t consumer = stream.value_or(dlpack::kLegacyStream);
  const int64_t producer = array.stream == 0 ? dlpack::kLegacyStream : static_cast<int64_t>(array.stream);
  if (consumer != producer) array.share();
  if (array.wait && consumer != dlpack::kNoStream && consumer != producer) array.wait();
  const bool versioned = !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1;
  return versioned ? make_capsule<dlpack::Versioned>(array) : make_capsule<dlpack::Unversioned>(array);
}

}  // namespace

nb::object to_numpy(Tensor tensor) {
  const nb::tuple shape = tuple_of(tensor.shape());
  const nb::handle dtype = numpy_dtype(tensor.dtype());
  if (tensor.size() == 0) return ndarray_type(shape, dtype);
  return ndarray_type(shape, dtype, HostBuffer{std::move(tensor)});
}

void bind_arrays(nb::module_& module) {
  ndarray_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  static const PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}};
  const nb::class_<HostBuffer> host_buffer(module, "HostBuffer", nb::type_slots(slots));

  nb::class_<DeviceArray>(module, "DeviceArray", "A result on a GPU. Pass it to any library's `from_dlpack`.")
      .def_prop_ro("shape", [](const DeviceArray& a) { return tuple_of(a.tensor.shape()); })
      .def_prop_ro("dtype", [](const DeviceArray& a) { return name_of(a.tensor.dtype()); })
      .def_prop_ro("device", [](const DeviceArray& a) { return nb::str("cuda:{}").format(a.gpu); })
      .def("data_ptr",
           [](const DeviceArray& a) {
             a.share();
             return reinterpret_cast<uintptr_t>(a.tensor.data());
           })
      .def("__repr__",
           [](const DeviceArray& a) {
             return nb::str("DeviceArray({}, {}, cuda:{})")
                 .format(name_of(a.tensor.dtype()), tuple_of(a.tensor.shape()), a.gpu);
           })
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", export_dlpack, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(), nb::arg("copy") = nb::none());
}

}  // namespace camshaft::python
