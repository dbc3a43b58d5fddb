#include "engine/refit_source.h"

#include "camshaft/calibration.h"
#include "camshaft/refit.h"
#include "camshaft/state.h"
#include "engine/plan.h"

namespace camshaft::trt {
namespace {

NamedWeights read_weights(ByteReader& in) {
  const DType dtype = dtype_named(in.text());
  const std::string_view bytes = in.text();
  NamedWeights weights{Tensor(dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))})};
  bytes.copy(static_cast<char*>(weights.values.data()), weights.values.bytes());
  weights.uses.resize(in.count());
  for (auto& [layer, role] : weights.uses) read_items(in, layer, role);
  return weights;
}

}  // namespace

std::string weights_input_name(const std::string& name) { return "(weights) " + name; }

Graph filled_in(const Graph& graph, const WeightsTable& weights) {
  std::map<std::string, Tensor> values;
  for (const auto& [name, entry] : weights) values[weights_input_name(name)] = entry.values;
  return with_weights(graph, values);
}

RefitSource::RefitSource(const Graph& graph, WeightsTable weights, const BuildOptions& options, const Engine& engine)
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

RefitSource::RefitSource(ByteReader& in) : graph_(std::make_shared<std::string>(in.text())) {
  read_items(in, options_.tune);
  options_.precision = precision_named(in.text());
  if (const std::string_view name = in.text(); !name.empty()) options_.io_precision = precision_named(name);
  for (size_t left = in.count(); left > 0; --left) {
    const std::string layer(in.text());
    options_.layer_precisions[layer] = precision_named(in.text());
  }
  for (size_t left = in.count(); left > 0; --left) {
    const std::string tensor(in.text());
    options_.ranges[tensor] = in.real();
  }
  for (size_t left = in.count(); left > 0; --left) {
    const std::string name(in.text());
    weights[name] = read_weights(in);
  }
}

void RefitSource::write(ByteWriter& out) const {
  const std::string_view io_precision = options_.io_precision ? name_of(*options_.io_precision) : "";
  write_items(out, *graph_, options_.tune, name_of(options_.precision), io_precision, options_.layer_precisions.size());
  for (const auto& [layer, precision] : options_.layer_precisions) write_items(out, layer, name_of(precision));
  out.count(options_.ranges.size());
  for (const auto& [tensor, range] : options_.ranges) {
    out.text(tensor);
    out.real(range);
  }
  out.count(weights.size());
  for (const auto& [name, entry] : weights) {
    const std::string_view bytes(static_cast<const char*>(entry.values.data()), entry.values.bytes());
    write_items(out, name, name_of(entry.values.dtype()), bytes, entry.uses.size());
    for (const auto& [layer, role] : entry.uses) write_items(out, layer, role);
  }
}

Engine RefitSource::rebuild(const Engine& earlier, const LoadOptions& loading) const {
  BuildOptions options = options_;
  static_cast<LoadOptions&>(options) = loading;
  options.tune = options_.tune;
  options.profiles = earlier.profiles();
  for (const StateInfo& cache : earlier.state_tensors()) options.state[cache.name] = cache.output;
  Graph graph = filled_in(deserialize_graph(*graph_), weights);
  for (const auto& [key, text] : earlier.metadata()) set_metadata(graph, key, text);
  return camshaft::rebuild(earlier, graph, options);
}

}  // namespace camshaft::trt
