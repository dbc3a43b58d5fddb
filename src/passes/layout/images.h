// Wraps a graph in the transposes and elementwise maths that `ImageOptions` asks for. The passes then fuse them away.
#pragma once

#include <optional>

#include "camshaft/images.h"
#include "ir/builder.h"

namespace camshaft::core {

/// By name.
struct PortShapes {
  std::map<std::string, Shape> inputs;
  std::map<std::string, Shape> outputs;
};

bool changes_nothing(const ImageOptions& images);

/// The one that applies to an input or output, or null.
template <class Setting>
const Setting* setting_for(const PerImage<Setting>& settings, const std::string& name, size_t rank) {
  auto entry = settings.find(name);
  if (entry == settings.end() && rank >= 4) entry = settings.find("");
  return entry != settings.end() ? &entry->second : nullptr;
}

/// Throws if a setting applies to none of the ports.
void require_image_ports(const ImageOptions& images, const PortShapes& ports);

/// Where no layer shows a port's own layout, its shape may. That is taken from `declared`, or else from the graph.
GraphBuilder with_images(const Graph& graph, const ImageOptions& images,
                         const std::optional<PortShapes>& declared = std::nullopt);

/// For each input that has a layout in `images`: the caller's axes, as the graph's.
std::map<std::string, Ints> input_axis_orders(const Graph& graph, const ImageOptions& images);

}  // namespace camshaft::core
