// Turning a network's records into a graph: on demand for shapes and types, and afresh for each build.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "engine/refit_source.h"
#include "lowering/formats.h"
#include "network/network_state.h"

namespace camshaft::trt {

/// What a build knows beyond the network.
struct BuildSettings {
  const IBuilderConfig* config = nullptr;
  /// Zero unless the batch is implicit.
  int32_t max_batch = 0;
  /// By input name, with the implicit batch. A shape tensor's entry holds its values.
  std::vector<Profile> profiles;
  std::set<const ITensor*> shape_inputs;
  /// The core converts all floating-point inputs and outputs to FP16, so they are left as they are.
  bool core_converts_io = false;
  /// Set for an engine that can be refitted, to the tensors that must stay constants.
  std::optional<std::set<const ITensor*>> unrefittable;
};

/// One of a profile's three shapes.
using ProfileShape = std::pair<size_t, OptProfileSelector>;

inline const Ints& selected(const ShapeRange& range, OptProfileSelector which) {
  return which == OptProfileSelector::kMIN ? range.min : which == OptProfileSelector::kOPT ? range.opt : range.max;
}

/// The tensors that have been lowered in one graph or body.
using Scope = std::unordered_map<const ITensor*, std::optional<Value>>;

class Lowering {
 public:
  /// `settings` is null for a preview, which takes the inputs as they are declared.
  /// With `at`, it is a preview whose inputs have those shapes.
  explicit Lowering(const INetworkDefinition& network, const BuildSettings* settings = nullptr,
                    std::optional<ProfileShape> at = {});
  ~Lowering();

  Graph graph;
  const INetworkDefinition& network;
  const BuildSettings* const settings;
  /// Objects that the graph needs until it has been built.
  std::vector<std::shared_ptr<void>> keep_alive;
  /// The weights that are inputs of the graph.
  WeightsTable refittable;

  bool is_preview() const { return settings == nullptr || at_; }
  /// 1 where every value has the implicit batch as a first axis that the layers do not count, else 0.
  int64_t batch_axes() const { return batch_ ? 1 : 0; }
  /// `x`, repeated for each item of the implicit batch if it is shared by all.
  Value for_each_item(const Ops& ops, Value x) const;

  /// Lowers whatever the tensor needs. Errors name the layer.
  Value value(const ITensor& tensor);
  /// Nothing for what the ONNX importer keeps to itself, such as a sequence.
  std::optional<Value> find(const ITensor& tensor);
  /// What must be lowered before a layer. For an output of a loop or conditional, all that it reads from outside.
  Tensors needs(const ILayer& layer);
  /// Lowers tensors afresh in a body, which begins with `scope`.
  Values values_in(Scope scope, const std::vector<const ITensor*>& wanted);
  bool is_in_body() const { return depth_ > 0; }
  void set(const ITensor& tensor, Value value) { values_[&tensor] = value; }
  bool has(const ITensor& tensor) const { return values_.contains(&tensor); }
  /// A tensor's least and greatest shapes over all profiles, and its optimum in the first.
  ShapeRange range_of(const ITensor& tensor);
  /// For a preview: a tensor of which only the type is known.
  Value placeholder(DType dtype, const std::vector<Dimension>& dims);
  /// Drops a layer's results. False if others have been made from them.
  bool forget(const ILayer& layer);

  /// The name under which a layer's weights can be refitted, if they can.
  std::optional<std::string> refit_name(const ILayer& layer, const Weights& weights, WeightsRole role) const;
  /// A flat input that stands for them.
  Value refittable_input(const std::string& name, const ILayer& layer, const Weights& weights, WeightsRole role);

  /// How a network input or output is bound.
  Storage storage(const ITensor& tensor, DType computed, const Ints& dims) const;
  void add_outputs();

 private:
  Value add_input(const ITensor& input);
  Value add_shape_input(const ITensor& input);
  void add_shape_output(const Ops& ops, Value x);
  std::vector<Dimension> input_dims(const ITensor& input) const;
  void lower_layer(const ILayer& layer);
  Operands lower_parsed(const ILayer& layer, const Operands& inputs);

  std::optional<ProfileShape> at_;
  std::optional<Value> batch_;
  size_t placeholders_ = 0;
  Scope values_;
  int depth_ = 0;
  std::map<const ControlFlow*, Tensors> captures_;
  std::map<std::string, std::pair<const void*, Value>> weights_inputs_;
  std::unordered_set<const ITensor*> read_;
  /// By the model's list of nodes.
  std::unordered_map<const void*, std::unique_ptr<OnnxImporter>> importers_;
  std::map<ProfileShape, std::unique_ptr<Lowering>> previews_;
};

/// The graph input or output that carries element `index` of a shape tensor: it is empty, of shape (0, the value).
std::string shape_element_name(const std::string& tensor, size_t index);
/// The graph output that holds a debug tensor.
std::string debug_output_name(const std::string& tensor);

/// What one layer's rule works with.
class LayerContext : public Ops {
 public:
  LayerContext(Lowering& lowering, const ILayer& layer, Operands inputs);

  Lowering& lowering;
  const ILayer& layer;
  /// As `Lowering::batch_axes`.
  const int64_t batch_axes;

  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Value operator[](size_t input) const;
  std::optional<Value> optional(size_t input) const { return has(input) ? inputs_[input] : std::nullopt; }
  Values inputs() const;
  /// An input that holds sizes or positions, as int64.
  Value sizes(size_t input) const;
  void require_explicit_batch() const;
  /// TensorRT broadcasts only between tensors of one rank.
  void require_broadcast(const Values& values, int64_t spared_axes = 0) const;

  /// The shape that the layer's author sees.
  Ints seen_dims(Value x) const;
  /// The graph's axis for one that the author gave.
  int64_t axis(Value x, int64_t given) const;
  Ints axes(Value x, uint32_t mask) const;
  int64_t single_axis(Value x, uint32_t mask) const;

  /// Weights in the role ANY, such as a scale layer's power, cannot be refitted.
  Value weights(const Weights& weights, const Ints& shape, WeightsRole role) const;

 private:
  Operands inputs_;
};

#define CAMSHAFT_TRT_DECLARE_RULE(Name, ...) Values lower(const LayerContext& s, const I##Name##Layer& layer);
CAMSHAFT_TRT_LAYERS(CAMSHAFT_TRT_DECLARE_RULE)
#undef CAMSHAFT_TRT_DECLARE_RULE

/// The rule of the layer's own type.
Values apply_rule(const LayerContext& step);

}  // namespace camshaft::trt
