#include "passes/layout/images.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/make.h"
#include "ops/views.h"
#include "passes/analysis/strides.h"
#include "passes/layout/channel_axes.h"

namespace camshaft::core {
namespace {

/// What is asked of one input or output.
struct Image {
  /// The caller's axes, as the model's.
  Ints order;
  /// In the model's layout.
  size_t channel_axis = 0;
  const Pixels* pixels = nullptr;
};

template <class Setting>
void require_ports(const std::map<std::string, Shape>& ports, const PerImage<Setting>& settings,
                   std::string_view option, std::string_view role) {
  std::vector<std::string> listed;
  for (const auto& [name, shape] : ports) listed.push_back(fmt::format("\"{}\" {}", name, to_string(shape)));
  const bool has_image = std::ranges::any_of(ports, [](const auto& port) { return port.second.size() >= 4; });
  for (const auto& [name, setting] : settings) {
    if (name.empty() && !has_image) {
      fail("{} finds no {} of four or more axes among {}. Give it by name for one of three", option, role,
           join(listed));
    }
    if (!name.empty() && !ports.contains(name))
      fail("{} names \"{}\", which is no {}; the model has {}", option, name, role, join(listed));
  }
}

PortShapes shapes_of(const Graph& graph) {
  PortShapes shapes;
  for (const auto& [name, value] : graph.inputs()) shapes.inputs[name] = graph.type(value).shape;
  for (const auto& [name, value] : graph.outputs()) shapes.outputs[name] = graph.type(value).shape;
  return shapes;
}

/// Works out what the options ask of each of a graph's ports.
class Interface {
 public:
  Interface(const Graph& graph, const ImageOptions& images, PortShapes shapes)
      : graph_(graph), images_(images), channel_axes_(channel_axes(graph)), shapes_(std::move(shapes)) {}

  Image input(const NamedValue& port) const {
    const Pixels* pixels = setting_for(images_.pixels, port.name, graph_.type(port.value).rank());
    return image(port, shapes_.inputs.at(port.name), images_.input_layout, pixels);
  }
  Image output(const NamedValue& port) const {
    return image(port, shapes_.outputs.at(port.name), images_.output_layout, nullptr);
  }

 private:
  Image image(const NamedValue& port, const Shape& shape, const PerImage<Layout>& layouts, const Pixels* pixels) const {
    const size_t rank = graph_.type(port.value).rank();
    Image image{passes::identity_order(rank), 0, pixels};
    const Layout* wanted = setting_for(layouts, port.name, rank);
    const bool is_by_channel =
        pixels != nullptr && (pixels->reverse_channels || pixels->mean.size() != 1 || pixels->std.size() != 1);
    if (wanted == nullptr && !is_by_channel) return image;
    const Layout own = model_layout(port, shape);
    image.channel_axis = own == Layout::nchw ? 1 : rank - 1;
    if (wanted != nullptr && *wanted != own) {
      Ints& order = image.order;
      std::rotate(order.begin() + 1, own == Layout::nchw ? order.begin() + 2 : order.end() - 1, order.end());
    }
    return image;
  }

  Layout model_layout(const NamedValue& port, const Shape& shape) const {
    const Type& type = graph_.type(port.value);
    if (type.rank() < 3)
      fail("\"{}\" has shape {}, too few axes for a batch of images", port.name, to_string(type.shape));
    if (const Layout* given = setting_for(images_.model_layout, port.name, type.rank())) return *given;
    const std::optional<size_t> axis = channel_axes_[port.value.index()];
    if (axis == 1 || axis == type.rank() - 1) return axis == 1 ? Layout::nchw : Layout::nhwc;
    const auto is_few = [](const Dim& size) { return size.is_static() && size.value() <= 4; };
    if (!axis && shape.size() >= 4 && is_few(shape[1]) != is_few(shape.back()))
      return is_few(shape[1]) ? Layout::nchw : Layout::nhwc;
    fail(
        "neither the layers nor the shape {} show whether \"{}\" has its channels first or last. Give the model "
        "layout, or if it is no image, name those that are",
        to_string(shape), port.name);
  }

  const Graph& graph_;
  const ImageOptions& images_;
  std::vector<std::optional<size_t>> channel_axes_;
  PortShapes shapes_;
};

/// What the pixels of each channel are multiplied by, and what is then added.
std::array<std::vector<double>, 2> factors_and_terms(const Pixels& pixels, const Dim& channels) {
  std::array<std::vector<double>, 2> result;
  for (const size_t count : {pixels.mean.size(), pixels.std.size()}) {
    if (count == 1 || (count > 1 && channels == static_cast<int64_t>(count))) continue;
    fail("the mean and std must each be one number or {}, one for each channel, but one has {}", channels.str(), count);
  }
  for (size_t c = 0; c < std::max(pixels.mean.size(), pixels.std.size()); ++c) {
    const double mean = pixels.mean[c % pixels.mean.size()], deviation = pixels.std[c % pixels.std.size()];
    result[0].push_back(pixels.scale / deviation);
    result[1].push_back(-mean / deviation);
    if (std::isfinite(deviation) && std::abs(result[0][c]) < 1e30 && std::abs(result[1][c]) < 1e30) continue;
    fail("the scale {}, mean {} and std {} must be finite, and the std not zero", pixels.scale, mean, deviation);
  }
  return result;
}

/// The model's input of `type`, from uint8 pixels in its layout.
Value preprocessed(GraphBuilder& b, Value x, const Image& image, const Type& type) {
  const Dim channels = type.rank() > 0 ? type.shape[image.channel_axis] : 1;
  if (image.pixels->reverse_channels)
    x = ops::slice_axis(b, x, static_cast<int64_t>(image.channel_axis), channels - 1, channels, -1);
  const DType exact = type.dtype == DType::f64 ? DType::f64 : DType::f32;
  const auto apply = [&](Opcode opcode, std::vector<double> values, double neutral) {
    if (std::count(values.begin(), values.end(), values[0]) == std::ssize(values)) values.resize(1);
    if (values == std::vector{neutral}) return;
    if (!is_float(type.dtype)) fail("the model takes it as {}, so it cannot be scaled", name_of(type.dtype));
    Ints shape(values.size() > 1 ? type.rank() : 0, 1);
    if (values.size() > 1) shape[image.channel_axis] = std::ssize(values);
    x = ops::apply(b, opcode, {ops::cast(b, x, exact), b.constant(tensor_of_doubles(exact, shape, values))});
  };
  const auto [factors, terms] = factors_and_terms(*image.pixels, channels);
  apply(Opcode::mul, factors, 1);
  apply(Opcode::add, terms, 0);
  return ops::cast(b, x, type.dtype);
}

}  // namespace

bool changes_nothing(const ImageOptions& images) {
  return images.input_layout.empty() && images.output_layout.empty() && images.pixels.empty();
}

void require_image_ports(const ImageOptions& images, const PortShapes& ports) {
  require_ports(ports.inputs, images.input_layout, "the input layout", "input");
  require_ports(ports.inputs, images.pixels, "the preprocessing", "input");
  require_ports(ports.outputs, images.output_layout, "the output layout", "output");
  std::map<std::string, Shape> both = ports.inputs;
  both.insert(ports.outputs.begin(), ports.outputs.end());
  require_ports(both, images.model_layout, "the model layout", "input or output");
}

GraphBuilder with_images(const Graph& graph, const ImageOptions& images, const std::optional<PortShapes>& declared) {
  const PortShapes shapes = declared.value_or(shapes_of(graph));
  require_image_ports(images, shapes);
  const Interface interface(graph, images, shapes);
  GraphBuilder b(graph.symbol_count());
  Values inputs;
  for (const NamedValue& port : graph.inputs()) {
    const Image image = interface.input(port);
    const Type& type = graph.type(port.value);
    const DType given = image.pixels != nullptr ? DType::u8 : type.dtype;
    b.set_origin({port.name + "/preprocessing"});
    const Value x = b.input(port.name, {given, passes::permuted(type.shape, image.order)});
    inputs.push_back(ops::transpose(b, x, ops::inverse_order(image.order)));
    try {
      if (image.pixels != nullptr) inputs.back() = preprocessed(b, inputs.back(), image, type);
    } catch (const Error& error) {
      fail("the preprocessing of input \"{}\": {}", port.name, error.what());
    }
  }
  b.set_origin({});
  const Values results = inline_graph(b, graph, inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const NamedValue& port = graph.outputs()[i];
    b.output(port.name, ops::transpose(b, results[i], interface.output(port).order));
  }
  return b;
}

std::map<std::string, Ints> input_axis_orders(const Graph& graph, const ImageOptions& images) {
  const Interface interface(graph, images, shapes_of(graph));
  std::map<std::string, Ints> orders;
  for (const NamedValue& port : graph.inputs()) {
    if (setting_for(images.input_layout, port.name, graph.type(port.value).rank()) != nullptr)
      orders[port.name] = interface.input(port).order;
  }
  return orders;
}

}  // namespace camshaft::core
