#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "camshaft/onnx.h"
#include "support/common.h"

namespace camshaft::trt {

class Lowering;
using Tensors = std::vector<ITensor*>;

struct ParsedNode {
  OnnxModel model;
  /// Its place in the model's nodes, unless it is a weight.
  std::optional<size_t> index;
  std::string weight_name;
  /// The weights that the layer's getters point to.
  std::vector<Tensor> weights = {};
  /// Its fields have been set since, so they give it its meaning in place of the node.
  bool edited = false;

  const OnnxNode& node() const { return model.nodes()[*index]; }
};

/// Throws if a layer that the tensor depends on is not valid.
TensorInfo info_of(const ITensor& tensor);
/// Whether it is a cast to INT8 with a dynamic range. The layers see the real numbers that its steps stand for.
bool is_scaled_cast(const ITensor& tensor);

/// The tensors whose values decide shapes.
std::set<const ITensor*> shape_tensors(const INetworkDefinition& network);
/// Those, and small tensors of real numbers, such as a resize's scales, that may do so too.
std::set<const ITensor*> structural_tensors(const INetworkDefinition& network);

}  // namespace camshaft::trt

struct nvinfer1::INetworkDefinition::State {
  ~State();

  /// Takes a layer into the network, and gives it its outputs and its default names.
  ILayer& add(INetworkDefinition& network, std::unique_ptr<ILayer> layer, LayerType type,
              std::vector<ITensor*> layer_inputs, size_t output_count);
  /// Knows the types and shapes of the layers as they now are. It holds no large weights.
  camshaft::trt::Lowering& preview(const INetworkDefinition& network);
  /// Drops what was worked out from a layer that has changed, or with null from an input.
  void forget(const ILayer* layer);

  std::deque<ITensor> tensors;
  std::vector<std::unique_ptr<ILayer>> layers;
  std::deque<ILoop> loops;
  std::deque<IIfConditional> conditionals;
  std::vector<ITensor*> inputs, outputs;
  /// The builder's. Zero if it is not set.
  std::shared_ptr<const int32_t> max_batch;
  bool is_parsed = false;
  /// By address and count.
  std::map<std::pair<const void*, int64_t>, std::string> weights_names;
  std::set<std::string> marked_refittable;
  std::optional<std::set<const ITensor*>> known_shape_tensors;

 private:
  std::shared_ptr<camshaft::trt::Lowering> preview_;
};
