#include "camshaft/refit.h"

#include <algorithm>

#include "api/graph_state.h"
#include "base/error.h"
#include "ir/encode.h"
#include "ir/rewrite.h"
#include "ops/registry.h"

namespace camshaft {
namespace {

using core::fail;

Graph copy_of(const core::Graph& source, const std::map<std::string, Tensor>& weights) {
  Graph graph;
  core::GraphBuilder& builder = state_of(graph).builder;
  builder = core::GraphBuilder(source.symbol_count());
  core::Values inputs;
  for (const auto& [name, value] : source.inputs()) {
    const core::Type& wanted = source.type(value);
    const auto found = weights.find(name);
    if (found == weights.end()) {
      inputs.push_back(builder.input(name, wanted));
      continue;
    }
    const core::Type given{found->second.dtype(), core::shape_of(found->second.shape())};
    if (given != wanted) fail("the weights \"{}\" must be {}, not {}", name, wanted.str(), given.str());
    inputs.push_back(builder.constant(Tensor::copy_of(found->second.view())));
  }
  const core::Values outputs = core::inline_graph(builder, source, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) builder.output(source.outputs()[i].name, outputs[i]);
  return graph;
}

}  // namespace

Graph with_weights(const Graph& graph, const std::map<std::string, Tensor>& weights) {
  const core::Graph source = graph.state().builder.finish();
  for (const auto& weight : weights) {
    const auto is_named = [&](const core::NamedValue& input) { return input.name == weight.first; };
    if (std::none_of(source.inputs().begin(), source.inputs().end(), is_named)) {
      fail("the graph has no input \"{}\" to take weights", weight.first);
    }
  }
  return copy_of(source, weights);
}

std::string serialize_graph(const Graph& graph) {
  core::ByteWriter body, out;
  core::Encoder(body, true, [&](const Tensor& tensor) {
    body.text({static_cast<const char*>(tensor.data()), tensor.bytes()});
  }).graph(graph.state().builder.finish());
  out.digest(core::digest_of(body.bytes()));
  out.text(body.bytes());
  return out.bytes();
}

Graph deserialize_graph(std::string_view bytes) try {
  core::ByteReader whole(bytes);
  const core::Digest digest = whole.digest();
  const std::string_view body = whole.text();
  if (!whole.done() || digest != core::digest_of(body)) fail("its checksum does not match");
  core::ByteReader in(body);
  const auto elements = [&](DType dtype, core::Ints shape) {
    const std::string_view stored = in.text();
    if (stored.size() != core::product(shape) * size_of(dtype)) fail("a constant has the wrong size");
    Tensor tensor(dtype, std::move(shape));
    stored.copy(static_cast<char*>(tensor.data()), stored.size());
    return tensor;
  };
  return copy_of(core::decode_graph(in, {core::ops::find_op, elements}), {});
} catch (const Error& error) {
  fail("the stored graph is damaged: {}", error.what());
}

}  // namespace camshaft
