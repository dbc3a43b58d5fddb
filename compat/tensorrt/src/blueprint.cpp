#include "blueprint.h"

#include <bit>

#include "camshaft/calibration.h"
#include "camshaft/refit.h"
#include "plan.h"

namespace camshaft::trt {
namespace {

NamedWeights read_weights(Reader& in) {
  const DType dtype = dtype_named(in.text());
  const std::string_view bytes = in.take(in.number());
  const auto count = static_cast<int64_t>(bytes.size() / size_of(dtype));
  NamedWeights weights{Tensor(dtype, {count})};
  bytes.copy(static_cast<char*>(weights.values.data()), weights.values.bytes());
  for (int64_t left = in.number(); left > 0; --left) weights.uses.push_back({in.text(), in.number<WeightsRole>()});
  return weights;
}

}  // namespace

std::string weights_input_name(const std::string& name) { return "(weights) " + name; }

Graph filled_in(const Graph& graph, const WeightsTable& weights) {
  std::map<std::string, Tensor> values;
  for (const auto& [name, entry] : weights) values[weights_input_name(name)] = entry.values;
  return with_weights(graph, values);
}

Blueprint::Blueprint(const Graph& graph, WeightsTable weights, const BuildOptions& options, const Engine& engine)
    : weights(std::move(weights)), graph_(std::make_shared<std::string>(serialize_graph(graph))) {
  options_.tune = options.tune;
  options_.precision = options.precision;
  options_.io_precision = options.io_precision;
  options_.layer_precisions = options.layer_precisions;
  options_.ranges = ranges_of(engine);
  // No layer suited INT8, and a build with neither ranges nor samples would be refused.
  if (options_.precision == Precision::int8 && options_.ranges.empty())
    options_.precision = engine.device().id == "cpu" ? Precision::fp32 : Precision::fp16;
}

Blueprint::Blueprint(Reader& in) : graph_(std::make_shared<std::string>(in.text())) {
  options_.tune = in.number<bool>();
  options_.precision = precision_named(in.text());
  if (const std::string name = in.text(); !name.empty()) options_.io_precision = precision_named(name);
  for (int64_t left = in.number(); left > 0; --left) {
    Precision& precision = options_.layer_precisions[in.text()];
    precision = precision_named(in.text());
  }
  for (int64_t left = in.number(); left > 0; --left) {
    double& range = options_.ranges[in.text()];
    range = std::bit_cast<double>(in.number());
  }
  for (int64_t left = in.number(); left > 0; --left) {
    NamedWeights& entry = weights[in.text()];
    entry = read_weights(in);
  }
}

void Blueprint::write(Writer& out) const {
  out.text(*graph_), out.number(options_.tune), out.text(name_of(options_.precision));
  out.text(options_.io_precision ? name_of(*options_.io_precision) : "");
  out.number(options_.layer_precisions.size());
  for (const auto& [layer, precision] : options_.layer_precisions) out.text(layer), out.text(name_of(precision));
  out.number(options_.ranges.size());
  for (const auto& [tensor, range] : options_.ranges) out.text(tensor), out.number(std::bit_cast<int64_t>(range));
  out.number(weights.size());
  for (const auto& [name, entry] : weights) {
    out.text(name), out.text(name_of(entry.values.dtype()));
    out.text({static_cast<const char*>(entry.values.data()), entry.values.bytes()});
    out.number(entry.uses.size());
    for (const auto& [layer, role] : entry.uses) out.text(layer), out.number(role);
  }
}

Engine Blueprint::rebuild(const Engine& earlier, const Reporter& reporter) const {
  BuildOptions options = options_;
  static_cast<LoadOptions&>(options) = load_options(reporter);
  options.tune = options_.tune;
  options.profiles = earlier.profiles();
  return camshaft::rebuild(earlier, filled_in(deserialize_graph(*graph_), weights), options);
}

}  // namespace camshaft::trt
