#include "api/source/onnx_source.h"

#include <algorithm>
#include <filesystem>

#include "api/describe.h"
#include "import/onnx/outline.h"
#include "ops/views.h"
#include "passes/layout/images.h"

namespace camshaft::core {
namespace {

/// The working directory may change before a file is read again, or a plan is saved.
std::string anchored(const std::string& path) {
  std::error_code no_directory;
  return path.empty() ? path : std::filesystem::absolute(path, no_directory).string();
}

template <class T>
std::vector<T> reordered(const std::vector<T>& items, const Ints& order) {
  std::vector<T> result;
  for (const int64_t axis : order) result.push_back(items[axis]);
  return result;
}

PortShapes shapes_of(const onnx::Interface& interface) {
  PortShapes shapes;
  for (const TensorInfo& input : interface.inputs) shapes.inputs[input.name] = type_of(input).shape;
  for (const TensorInfo& output : interface.outputs) shapes.outputs[output.name] = type_of(output).shape;
  return shapes;
}

/// Which nodes a deferred model runs is not known yet, so any node that it has will do.
void require_nodes(const std::map<std::string, Precision>& pins, const std::vector<std::string>& nodes) {
  for (const auto& pin : pins) {
    const std::string& name = pin.first;
    const auto holds_it = [&](const std::string& node) { return name == node || name.starts_with(node + "/"); };
    if (std::ranges::none_of(nodes, holds_it))
      fail("a precision is given for \"{}\", but no node of the model has that name", name);
  }
}

}  // namespace

OnnxSource::OnnxSource(Blob bytes, std::string path, onnx::ImportOptions options, ImageOptions images)
    : bytes_(std::move(bytes)), path_(std::move(path)), options_(std::move(options)), images_(std::move(images)) {
  if (begins_as_plan(bytes_.bytes())) fail("{} is a plan, not a model: load it", options_.name);
}

OnnxSource OnnxSource::from_file(const std::string& path, const ImageOptions& images) {
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  return {Blob::map(path), path, {fmt::format("\"{}\"", path), folder}, images};
}

OnnxSource OnnxSource::from_bytes(std::string_view bytes, const std::string& folder, const ImageOptions& images) {
  return {Blob::borrow(bytes), "", {"the model", folder}, images};
}

OnnxSource OnnxSource::from_plan(const DeferredModel& model) {
  return {Blob::borrow(model.onnx), "", {.name = "the model", .external_data = &model.external_data}, model.images};
}

// The caller's sizes cannot be given to the importer until the model's own layout is known, and only its layers show
// that. So the images' sizes are left out of a first import, which need not get to the end.
std::map<std::string, Ints> OnnxSource::axis_orders(const Specialization& known) const {
  if (images_.input_layout.empty()) return {};
  onnx::ImportOptions options = options_;
  options.fixed_sizes = known.sizes;
  for (auto& [name, sizes] : options.fixed_sizes) {
    if (!sizes.empty() && setting_for(images_.input_layout, name, sizes.size()) != nullptr)
      std::fill(sizes.begin() + 1, sizes.end(), -1);
  }
  return input_axis_orders(onnx::import_known_part(bytes_, options), images_);
}

onnx::ImportOptions OnnxSource::options_for(const Specialization& known,
                                            const std::map<std::string, Ints>& orders) const {
  onnx::ImportOptions options = options_;
  options.fixed_sizes = known.sizes;
  for (auto& [name, sizes] : options.fixed_sizes) {
    const auto order = orders.find(name);
    if (order != orders.end() && order->second.size() == sizes.size())
      sizes = reordered(sizes, ops::inverse_order(order->second));
  }
  options.shares_sizes = known.shares_sizes;
  options.guards_squeezes = known.guards_squeezes;
  options.known_values = known.values;
  for (const auto& [name, value] : known.values) {
    if (orders.contains(name) || setting_for(images_.pixels, name, value.shape().size()) != nullptr)
      fail("the values of input \"{}\" decide the model's structure, so it can have no layout or preprocessing", name);
  }
  return options;
}

Graph OnnxSource::import_graph(const Specialization& known, const Monitor& monitor) const {
  const bool needs_layouts = !known.sizes.empty() || !known.values.empty();
  onnx::ImportOptions options = options_for(known, needs_layouts ? axis_orders(known) : std::map<std::string, Ints>());
  options.tick = [&](size_t done, size_t total) { monitor.tick("import", done, total); };
  Graph graph = onnx::import_model(bytes_, options);
  if (changes_nothing(images_)) return graph;
  if (!known.is_for_one_run) return with_images(graph, images_).finish();
  // One run's sizes do not show a layout: the width of a narrow image would be taken for its channels.
  for (auto& [name, sizes] : options.fixed_sizes) std::ranges::fill(sizes, -1);
  return with_images(graph, images_, shapes_of(onnx::declared_interface(bytes_, options))).finish();
}

WrittenModel OnnxSource::written(const Specialization& known, const Graph& /*imported*/) const {
  const bool is_file = !path_.empty();
  if (!is_file && !WrittenModel::keeps(bytes_.bytes().size())) return WrittenModel::too_large();
  const auto kept = std::make_shared<const std::string>(is_file ? "" : bytes_.bytes());
  const onnx::ImportOptions options{options_.name, anchored(options_.folder)};
  const auto reopen = [kept, options, path = anchored(path_), images = images_] {
    return OnnxSource(path.empty() ? Blob::borrow(*kept) : Blob::map(path), path, options, images);
  };
  return {files(), [reopen, known] { return reopen().import_graph(known, Monitor(LoadOptions{})); },
          [reopen] { return reopen().with_bytes({}); }};
}

Metadata OnnxSource::metadata() const { return onnx::declared_metadata(bytes_, options_); }

ResultNames OnnxSource::result_names() const { return onnx::result_names(bytes_, options_); }

std::vector<std::string> OnnxSource::files() const {
  const std::set<std::string> weights = onnx::external_files(bytes_, {options_.name, anchored(options_.folder)});
  std::vector<std::string> files(weights.begin(), weights.end());
  if (!path_.empty()) files.push_back(anchored(path_));
  return files;
}

DeferredModel OnnxSource::defer(const BuildOptions& options) const {
  require_nodes(options.layer_precisions, onnx::node_names(bytes_, options_));
  return with_bytes(settings_of(options));
}

std::optional<DeferredModel> OnnxSource::size_fallback(const BuildOptions& options, size_t most_bytes) const {
  size_t bytes = path_.empty() ? bytes_.bytes().size() : 0;
  for (const std::string& file : files()) {
    // A missing file held only weights that nothing reads, but they could not be copied.
    std::error_code missing;
    bytes += std::filesystem::file_size(file, missing);
    if (missing) return settings_of(options);
  }
  return bytes <= most_bytes ? with_bytes(settings_of(options)) : settings_of(options);
}

DeferredModel OnnxSource::with_bytes(DeferredModel model) const {
  model.onnx = bytes_.bytes();
  model.external_data = onnx::copy_external_data(bytes_, options_);
  return model;
}

DeferredModel OnnxSource::settings_of(const BuildOptions& options) const {
  return {.io_precision = options.io_precision,
          .images = images_,
          .ranges = options.ranges,
          .layer_precisions = options.layer_precisions,
          .weight_precision = options.weight_precision,
          .skip_padding = options.skip_padding};
}

onnx::Interface OnnxSource::interface(const std::map<std::string, Ints>& sizes) const {
  const std::map<std::string, Ints> orders = axis_orders({sizes});
  onnx::Interface interface = onnx::declared_interface(bytes_, options_for({sizes}, orders));
  require_image_ports(images_, shapes_of(interface));
  for (TensorInfo& input : interface.inputs) {
    if (setting_for(images_.pixels, input.name, input.shape.size()) != nullptr) input.dtype = DType::u8;
    if (const auto order = orders.find(input.name); order != orders.end()) {
      input.shape = reordered(input.shape, order->second);
      input.dim_names = reordered(input.dim_names, order->second);
    }
  }
  // An output's own layout shows only once the layers before it are imported, so its sizes are not known yet.
  for (TensorInfo& output : interface.outputs) {
    if (setting_for(images_.output_layout, output.name, output.shape.size()) == nullptr) continue;
    for (size_t axis = 1; axis < output.shape.size(); ++axis) {
      output.shape[axis] = -1;
      output.dim_names[axis] = fmt::format("{}.{}", output.name, axis);
    }
  }
  return interface;
}

}  // namespace camshaft::core
