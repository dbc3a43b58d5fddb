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
const Setting* setting_for(const PerImage<Setting>& settings, const std::string& name, size_t rank) {
  auto entry = settings.find(name);
  if (entry == settings.end() && rank >= 4) entry = settings.find("");
  return entry != settings.end() ? &entry->second : nullptr;
}

template <class Setting>
void check_names(const Graph& graph, const std::vector<NamedValue>& ports, const PerImage<Setting>& settings,
                 std::string_view option, std::string_view role) {
  std::vector<std::string> listed;
  for (const auto& [name, value] : ports)
    listed.push_back(fmt::format("\"{}\" {}", name, to_string(graph.type(value).shape)));
  for (const auto& entry : settings) {
    const std::string& name = entry.first;
    const auto is_meant = [&](const NamedValue& port) {
      return name.empty() ? graph.type(port.value).rank() >= 4 : port.name == name;
    };
    if (std::any_of(ports.begin(), ports.end(), is_meant)) continue;
    if (name.empty())
      fail("{} finds no {} of four or more axes among {}. Give it by name for one of three", option, role,
           join(listed));
    fail("{} names \"{}\", which is no {}; the model has {}", option, name, role, join(listed));
  }
}

class Interface {
 public:
  Interface(const Graph& graph, const ImageOptions& images, bool sizes_are_guessed = false)
      : graph_(graph), images_(images), channel_axes_(channel_axes(graph)), sizes_are_guessed_(sizes_are_guessed) {
    std::vector<NamedValue> ports = graph.inputs();
    ports.insert(ports.end(), graph.outputs().begin(), graph.outputs().end());
    check_names(graph, graph.inputs(), images.input_layout, "the input layout", "input");
    check_names(graph, graph.inputs(), images.pixels, "the preprocessing", "input");
    check_names(graph, graph.outputs(), images.output_layout, "the output layout", "output");
    check_names(graph, ports, images.model_layout, "the model layout", "input or output");
  }

  Image input(const NamedValue& port) const {
    return image(port, images_.input_layout, setting_for(images_.pixels, port.name, graph_.type(port.value).rank()));
  }
  Image output(const NamedValue& port) const { return image(port, images_.output_layout, nullptr); }

 private:
  Image image(const NamedValue& port, const PerImage<Layout>& layouts, const Pixels* pixels) const {
    const size_t rank = graph_.type(port.value).rank();
    Image image{passes::identity_order(rank), 0, pixels};
    const Layout* wanted = setting_for(layouts, port.name, rank);
    const bool is_by_channel =
        pixels != nullptr && (pixels->reverse_channels || pixels->mean.size() != 1 || pixels->std.size() != 1);
    if (wanted == nullptr && !is_by_channel) return image;
    const Layout own = model_layout(port);
    image.channel_axis = own == Layout::nchw ? 1 : rank - 1;
    if (wanted != nullptr && *wanted != own) {
      Ints& order = image.order;
      std::rotate(order.begin() + 1, own == Layout::nchw ? order.begin() + 2 : order.end() - 1, order.end());
    }
    return image;
  }

  Layout model_layout(const NamedValue& port) const {
    const Shape& shape = graph_.type(port.value).shape;
    if (shape.size() < 3) fail("\"{}\" has shape {}, too few axes for a batch of images", port.name, to_string(shape));
    if (const Layout* given = setting_for(images_.model_layout, port.name, shape.size())) return *given;
    const std::optional<size_t> axis = channel_axes_[port.value.index()];
    if (axis == 1 || axis == shape.size() - 1) return axis == 1 ? Layout::nchw : Layout::nhwc;
    const auto is_few = [](const Dim& size) { return size.is_static() && size.value() <= 4; };
    if (!axis && !sizes_are_guessed_ && shape.size() >= 4 && is_few(shape[1]) != is_few(shape.back()))
      return is_few(shape[1]) ? Layout::nchw : Layout::nhwc;
    fail(
        "neither the layers nor the shape {} show whether \"{}\" has its channels first or last. Give the model "
        "layout, or if it is no image, name those that are",
        to_string(shape), port.name);
  }

  const Graph& graph_;
  const ImageOptions& images_;
  std::vector<std::optional<size_t>> channel_axes_;
  bool sizes_are_guessed_;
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

GraphBuilder with_images(const Graph& graph, const ImageOptions& images) {
  const Interface interface(graph, images);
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

std::map<std::string, Ints> in_model_layout(std::map<std::string, Ints> sizes, const Graph& graph,
                                            const ImageOptions& images, bool sizes_are_guessed) {
  const Interface interface(graph, images, sizes_are_guessed);
  for (const NamedValue& port : graph.inputs()) {
    const Ints order = interface.input(port).order;
    const auto entry = sizes.find(port.name);
    if (entry != sizes.end() && entry->second.size() == order.size())
      entry->second = passes::permuted(entry->second, ops::inverse_order(order));
  }
  return sizes;
}

}  // namespace camshaft::core
