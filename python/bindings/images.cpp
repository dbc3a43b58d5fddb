#include "images.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace camshaft::python {

ImageOptions images_of(nb::handle given) {
  const auto layouts = [&](const char* field) {
    PerImage<Layout> by_name;
    for (const auto& [name, layout] : nb::cast<nb::dict>(given.attr(field)))
      by_name[nb::cast<std::string>(name)] = Layout{nb::cast<uint8_t>(layout)};
    return by_name;
  };
  ImageOptions images{layouts("input_layout"), layouts("output_layout"), {}, layouts("model_layout")};
  for (const auto& [name, p] : nb::cast<nb::dict>(given.attr("pixels"))) {
    using Numbers = std::vector<double>;
    images.pixels[nb::cast<std::string>(name)] = {nb::cast<double>(p[0]), nb::cast<Numbers>(p[1]),
                                                  nb::cast<Numbers>(p[2]), nb::cast<bool>(p[3])};
  }
  return images;
}

void bind_images(nb::module_& module) {
  module.def("with_images",
             [](const Graph& graph, nb::handle images) { return with_images(graph, images_of(images)); });
}

}  // namespace camshaft::python
