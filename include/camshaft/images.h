// The layout in which an engine takes and gives images, and preprocessing as part of its plan.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "camshaft/engine.h"
#include "camshaft/graph.h"

namespace camshaft {

/// Whether channels follow the batch axis or come last, with any number of axes for the size.
enum class Layout : uint8_t { nchw, nhwc };

/// Makes an input uint8. The model sees (pixels * scale - mean) / std, after any reversal of the channels.
struct Pixels {
  double scale = 1;
  /// One number, or one for each channel in the model's order.
  std::vector<double> mean = {0}, std = {1};
  bool reverse_channels = false;
};

/// A setting by the name of an input or output. A bare one, or the name "", is for all that have four or more axes.
template <class Setting>
struct PerImage : std::map<std::string, Setting> {
  using std::map<std::string, Setting>::map;
  PerImage(const Setting& all) { this->emplace("", all); }  // NOLINT(google-explicit-constructor)
};

struct ImageOptions {
  PerImage<Layout> input_layout = {}, output_layout = {};
  PerImage<Pixels> pixels = {};
  /// The model's own layout. It is needed only where neither its layers nor a size of 1 to 4 shows the channels.
  PerImage<Layout> model_layout = {};
};

/// The same model, taking and giving images as `images` says.
CAMSHAFT_API Graph with_images(const Graph& graph, const ImageOptions& images);

/// As `build` in engine.h. The shapes and samples in `options` are those of the new inputs.
CAMSHAFT_API Engine build(const std::string& path, const BuildOptions& options, const ImageOptions& images);
CAMSHAFT_API Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder,
                          const ImageOptions& images);
CAMSHAFT_API Engine build(const Graph& graph, const BuildOptions& options, const ImageOptions& images);

}  // namespace camshaft
