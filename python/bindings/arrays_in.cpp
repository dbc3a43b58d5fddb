#include <nanobind/stl/string_view.h>

#include <cstring>

#include "arrays.h"
#include "dlpack.h"
#include "torch_tensors.h"

namespace camshaft::python {

void Borrower::refuse(const std::string& why) const {
  throw Error(std::string(role) + (name.empty() ? "" : " \"" + std::string(name) + "\"") + ": " + why);
}

namespace {

std::optional<DType> dtype_with(dlpack::Code code, size_t bits) {
  for (size_t i = 0; i < dlpack::kCodes.size(); ++i) {
    if (dlpack::kCodes[i] == code && 8 * size_of(static_cast<DType>(i)) == bits) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Nothing for a foreign byte order, or anything but a plain number.
std::optional<DType> dtype_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format != nullptr ? buffer.format : "B";
  if (format.size() == 2 && std::strchr("@=<", format[0]) != nullptr) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  const size_t bits = 8 * static_cast<size_t>(buffer.itemsize);
  if (std::strchr("efd", format[0]) != nullptr) return dtype_with(dlpack::Code::Float, bits);
  if (std::strchr("bhilq", format[0]) != nullptr) return dtype_with(dlpack::Code::Int, bits);
  if (std::strchr("BHILQ", format[0]) != nullptr) return dtype_with(dlpack::Code::UInt, bits);
  return format[0] == '?' ? std::optional(DType::boolean) : std::nullopt;
}

/// Lets the runtime see at a glance that an array is dense.
void drop_dense_strides(TensorView& view) {
  int64_t expected = 1;
  bool dense = true;
  for (size_t axis = view.strides.size(); axis-- > 0;) {
    dense = dense && (view.shape[axis] == 1 || view.strides[axis] == expected);
    expected *= view.shape[axis];
  }
  if (dense || expected == 0) view.strides.clear();
}

/// Nothing when the array must first be converted, or has no buffer.
std::optional<Borrowed> borrow_buffer(nb::handle array, const Borrower& borrower) {
  if (PyObject_CheckBuffer(array.ptr()) == 0) return std::nullopt;
  // The memoryview keeps the export open, so that the array cannot be resized meanwhile.
  nb::object owner = nb::steal(PyMemoryView_FromObject(array.ptr()));
  Py_buffer buffer;
  if (!owner.is_valid() || PyObject_GetBuffer(owner.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  if (borrower.writes && buffer.readonly != 0) borrower.refuse("the array is read-only");
  const std::optional<DType> dtype = dtype_of(buffer);
  if (!dtype || reinterpret_cast<uintptr_t>(buffer.buf) % buffer.itemsize != 0) return std::nullopt;

  TensorView view{*dtype, {buffer.shape, buffer.shape + buffer.ndim}, buffer.buf};
  if (PyBuffer_IsContiguous(&buffer, 'C') == 0) {
    for (int axis = 0; axis < buffer.ndim; ++axis) {
      if (buffer.strides[axis] % buffer.itemsize != 0) return std::nullopt;
      view.strides.push_back(buffer.strides[axis] / buffer.itemsize);
    }
  }
  return Borrowed{std::move(view), std::move(owner)};
}

Memory memory_of(nb::handle array, const Borrower& borrower) {
  const nb::object device = array.attr("__dlpack_device__")();
  const auto type = nb::cast<int>(device[0]);
  const auto ordinal = nb::cast<int>(device[1]);
  if (type == dlpack::kCpu || type == dlpack::kCudaHost) return Memory::host;
  if (type != dlpack::kCuda && type != dlpack::kCudaManaged) {
    borrower.refuse("the array is on DLPack device type " + std::to_string(type) + "; move it to the host or to CUDA");
  }
  if (borrower.gpu != ordinal) {
    const std::string wanted = borrower.gpu ? "cuda:" + std::to_string(*borrower.gpu) : "the host";
    borrower.refuse("the array is on cuda:" + std::to_string(ordinal) + " but is needed on " + wanted +
                    "; move it there");
  }
  return Memory::device;
}

nb::object capsule_of(nb::handle array, Memory memory, Stream stream) {
  nb::object order = nb::none();
  if (memory == Memory::device) order = nb::int_(stream == 0 ? dlpack::kLegacyStream : stream);
  return nb::module_::import_("camshaft._arrays").attr("dlpack_capsule")(array, order);
}

const dlpack::Description& description_in(nb::handle capsule, const Borrower& borrower) {
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Unversioned::capsule) != 0) {
    return static_cast<dlpack::Unversioned*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::Unversioned::capsule))->tensor;
  }
  const auto* managed =
      static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), dlpack::Versioned::capsule));
  if (managed == nullptr) throw nb::python_error();
  if (managed->major != 1) borrower.refuse("DLPack version " + std::to_string(managed->major) + " is not supported");
  if (borrower.writes && (managed->flags & dlpack::Versioned::kReadOnly) != 0)
    borrower.refuse("the array is read-only");
  return managed->tensor;
}

/// The capsule is left unconsumed, so its own destructor gives the array back.
Borrowed borrow_dlpack(nb::handle array, const Borrower& borrower) try {
  const Memory memory = memory_of(array, borrower);
  nb::object capsule = capsule_of(array, memory, borrower.stream);
  const dlpack::Description& tensor = description_in(capsule, borrower);
  const std::optional<DType> dtype = dtype_with(static_cast<dlpack::Code>(tensor.dtype.code), tensor.dtype.bits);
  if (!dtype || tensor.dtype.lanes != 1) {
    borrower.refuse(std::string("elements of type ") + nb::str(nb::getattr(array, "dtype", nb::none())).c_str() +
                    " are not supported");
  }
  TensorView view{*dtype, {tensor.shape, tensor.shape + tensor.ndim}, nullptr, memory};
  view.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (tensor.strides != nullptr) view.strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  drop_dense_strides(view);
  return {std::move(view), std::move(capsule)};
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;
  borrower.refuse(std::string("DLPack could not share the array: ") + nb::str(error.value()).c_str());
}

}  // namespace

Borrowed borrow(nb::handle array, const Borrower& borrower) {
  if (nb::isinstance<Lent>(array)) {
    TensorView view = nb::cast<const Lent&>(array).view;
    drop_dense_strides(view);
    return {std::move(view), {}};
  }
  if (std::optional<Borrowed> direct = borrow_buffer(array, borrower)) return std::move(*direct);
  const nb::module_ helpers = nb::module_::import_("camshaft._arrays");
  if (!nb::cast<bool>(helpers.attr("is_numpy")(array))) {
    if (nb::hasattr(array, "__dlpack__")) return borrow_dlpack(array, borrower);
    borrower.refuse(std::string("expected a NumPy or DLPack array, got ") + nb::inst_name(array).c_str() +
                    "; convert it with numpy.asarray");
  }
  const nb::object type = array.attr("dtype").attr("name");
  const nb::object bits = helpers.attr("as_bits")(array);
  if (bits.is_none()) borrower.refuse(std::string("elements of type ") + nb::str(type).c_str() + " are not supported");
  if (borrower.writes && !nb::cast<bool>(bits[1]))
    borrower.refuse("the array must be aligned and in native byte order");
  Borrowed result = borrow_buffer(bits[0], borrower).value();  // NOLINT(bugprone-unchecked-optional-access)
  result.view.dtype = dtype_named(nb::cast<std::string_view>(type));
  return result;
}

}  // namespace camshaft::python
