#include "torch_tensors.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <utility>
#include <vector>

namespace camshaft::python {
namespace {

using Sizes = std::vector<int64_t>;

void* pointer_to(uintptr_t address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

/// Which objects are at some positions of a sequence, and the bytes in some spans of memory that they own.
class Snapshot {
 public:
  /// A span is an address and a length. Each must be kept alive by an object, or by a pointer in an earlier span: the
  /// comparison stops at the first difference, and so never reads freed memory.
  Snapshot(const nb::sequence& items, const std::vector<size_t>& positions,
           const std::vector<std::pair<uintptr_t, size_t>>& spans) {
    for (const size_t position : positions) objects_.emplace_back(position, nb::object(items[position]).ptr());
    for (const auto& [address, length] : spans) {
      spans_.emplace_back(static_cast<const char*>(pointer_to(address)), length);
      bytes_ += spans_.back();
    }
  }

  bool matches(const nb::sequence& items) const {
    for (const auto& [position, object] : objects_) {
      if (nb::object(items[position]).ptr() != object) return false;
    }
    const char* expected = bytes_.data();
    for (const std::string_view span : spans_) {
      if (std::memcmp(span.data(), expected, span.size()) != 0) return false;
      expected += span.size();
    }
    return true;
  }

 private:
  std::vector<std::pair<size_t, const PyObject*>> objects_;
  std::vector<std::string_view> spans_;
  std::string bytes_;
};

Lent lend(nb::object tensor, std::string_view dtype, Sizes shape, Sizes strides, uintptr_t address, bool on_device) {
  const Memory memory = on_device ? Memory::device : Memory::host;
  return {{dtype_named(dtype), std::move(shape), pointer_to(address), memory, std::move(strides)}, std::move(tensor)};
}

}  // namespace

void bind_torch_tensors(nb::module_& module) {
  const nb::class_<Lent> lent(module, "Lent");
  module.def("lend", lend);
  nb::class_<Snapshot>(module, "Snapshot")
      .def(
          nb::init<const nb::sequence&, const std::vector<size_t>&, const std::vector<std::pair<uintptr_t, size_t>>&>())
      .def("matches", &Snapshot::matches);
}

}  // namespace camshaft::python
