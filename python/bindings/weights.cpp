#include "camshaft/weights.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "camshaft/advice.h"

namespace camshaft::python {
namespace {

using Sizes = std::vector<int64_t>;
using weights::Cell;
using weights::Kernel;

/// An argument, which stays in place to the end of the expression that names it.
struct Given : Borrowed {
  explicit Given(nb::handle array) : Borrowed(array.is_none() ? Borrowed{} : borrow(array, {"array"})) {}

  std::optional<TensorView> if_any() const { return owner.is_valid() ? std::optional(view) : std::nullopt; }
};

}  // namespace

// Kinds come as their positions in the enumerations.
void bind_weights(nb::module_& module) {
  const auto none = nb::arg().none();
  module.def(
      "kernel_to_torch",
      [](nb::handle kernel, uint8_t kind, nb::handle bias) {
        return to_numpy(weights::to_torch(Given(kernel).view, Kernel{kind}, Given(bias).if_any()));
      },
      nb::arg(), nb::arg(), none);
  module.def(
      "kernel_to_tensorflow",
      [](nb::handle kernel, uint8_t kind, nb::handle bias, int64_t multiplier) {
        return to_numpy(weights::to_tensorflow(Given(kernel).view, Kernel{kind}, Given(bias).if_any(), multiplier));
      },
      nb::arg(), nb::arg(), none, nb::arg());
  module.def("flat_dense_to_torch", [](nb::handle kernel, const Sizes& shape) {
    return to_numpy(weights::flat_dense_to_torch(Given(kernel).view, shape));
  });
  module.def("flat_dense_to_tensorflow", [](nb::handle kernel, const Sizes& shape) {
    return to_numpy(weights::flat_dense_to_tensorflow(Given(kernel).view, shape));
  });
  module.def(
      "recurrent_to_torch",
      [](uint8_t cell, nb::handle kernel, nb::handle recurrent, nb::handle bias) {
        const auto [weight_ih, weight_hh, bias_ih, bias_hh] =
            weights::recurrent_to_torch(Cell{cell}, Given(kernel).view, Given(recurrent).view, Given(bias).if_any());
        return nb::make_tuple(to_numpy(weight_ih), to_numpy(weight_hh), to_numpy(bias_ih), to_numpy(bias_hh));
      },
      nb::arg(), nb::arg(), nb::arg(), none);
  module.def("recurrent_to_tensorflow",
             [](uint8_t cell, nb::handle weight_ih, nb::handle weight_hh, nb::handle bias_ih, nb::handle bias_hh) {
               const auto [kernel, recurrent, bias] = weights::recurrent_to_tensorflow(
                   Cell{cell}, Given(weight_ih).view, Given(weight_hh).view, Given(bias_ih).view, Given(bias_hh).view);
               return nb::make_tuple(to_numpy(kernel), to_numpy(recurrent), to_numpy(bias));
             });
  module.def(
      "move_channels",
      [](nb::handle images, bool first, std::optional<bool> is_batch) {
        return to_numpy((first ? weights::channels_first : weights::channels_last)(Given(images).view, is_batch));
      },
      nb::arg(), nb::arg(), none);
  module.def("kernel_order_advice", [](const Sizes& shape) { return kernel_order_advice(shape); });
  module.def("is_in_tensorflow_order",
             [](const Sizes& shape, const Sizes& window) { return is_in_tensorflow_order(shape, window); });
}

}  // namespace camshaft::python
