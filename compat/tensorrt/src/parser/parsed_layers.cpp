#include "parser/parsed_layers.h"

#include <algorithm>

namespace camshaft::trt {
namespace {

using Described = std::pair<std::unique_ptr<ILayer>, LayerType>;

std::optional<int32_t> position_in(std::initializer_list<std::string_view> names, std::string_view name) {
  const auto* found = std::find(names.begin(), names.end(), name);
  return found != names.end() ? std::optional(static_cast<int32_t>(found - names.begin())) : std::nullopt;
}

template <class Layer, class Fill>
Described described(LayerType type, const Fill& fill) {
  auto layer = std::make_unique<Layer>();
  fill(*layer);
  return {std::move(layer), type};
}

template <class Layer>
Described described(LayerType type) {
  return {std::make_unique<Layer>(), type};
}

class NodeDescriber {
 public:
  NodeDescriber(ParsedNode& parsed, const std::vector<ITensor*>& inputs) : parsed_(parsed), inputs_(inputs) {}

  /// Throws for a node that none of TensorRT's classes can describe.
  Described run() {
    using enum LayerType;
    if (!parsed_.index) return constant(parsed_.model.weight(parsed_.weight_name).value());
    const std::string type = parsed_.node().domain + parsed_.node().type;
    if (const auto op = position_in(
            {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", "", "And", "Or", "Xor", "Equal", "Greater", "Less"},
            type)) {
      return described<IElementWiseLayer>(kELEMENTWISE, [&](auto& l) { l.setOperation(ElementWiseOperation{*op}); });
    }
    if (const auto op = position_in(
            {"Exp",  "Log",  "Sqrt",  "Reciprocal", "Abs",   "Neg",  "Sin",   "Cos", "Tan", "Sinh", "Cosh", "Asin",
             "Acos", "Atan", "Asinh", "Acosh",      "Atanh", "Ceil", "Floor", "Erf", "Not", "Sign", "Round"},
            type)) {
      return described<IUnaryLayer>(kUNARY, [&](auto& l) { l.setOperation(UnaryOperation{*op}); });
    }
    if (const auto op =
            position_in({"Relu", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "", "Softsign", "Softplus"}, type)) {
      return described<IActivationLayer>(kACTIVATION, [&](auto& l) {
        l.setActivationType(ActivationType{*op});
        l.setAlpha(static_cast<float>(attribute<double>("alpha", {l.getAlpha()}).at(0)));
      });
    }
    if (type == "GlobalAveragePool" || type == "GlobalMaxPool") return global_pooling(type == "GlobalMaxPool");
    if (type == "Transpose" || type == "Reshape") return shuffle(type == "Reshape");
    if (type == "Cast") return cast();
    if (type == "QuantizeLinear") return quantizing<IQuantizeLayer>(kQUANTIZE, DataType::kINT8);
    if (type == "DequantizeLinear") return quantizing<IDequantizeLayer>(kDEQUANTIZE, DataType::kFLOAT);
    if (type == "Gather") {
      const auto axis = static_cast<int32_t>(attribute<int64_t>("axis", {0}).at(0));
      return described<IGatherLayer>(kGATHER, [&](auto& l) { l.setGatherAxis(axis); });
    }
    if (type == "Conv") return convolution();
    if (type == "MaxPool" || type == "AveragePool") return pooling(type == "MaxPool");
    if (type == "Constant" && parsed_.node().attributes.contains("value")) {
      return constant(std::get<Tensor>(parsed_.node().attributes.at("value")));
    }
    if (type == "Softmax") return described<ISoftMaxLayer>(kSOFTMAX, [&](auto& l) { l.setAxes(1U << axis()); });
    if (type == "Concat") return described<IConcatenationLayer>(kCONCATENATION, [&](auto& l) { l.setAxis(axis()); });
    if (const auto op = position_in({"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"}, type)) {
      return reduction(ReduceOperation{*op});
    }
    if (type == "LayerNormalization") return layer_norm();
    if (type == "MatMul") return described<IMatrixMultiplyLayer>(kMATRIX_MULTIPLY);
    if (type == "Identity") return described<IIdentityLayer>(kIDENTITY);
    if (type == "Where") return described<ISelectLayer>(kSELECT);
    if (type == "Shape") return described<IShapeLayer>(kSHAPE);
    return described<ILayer>(kONNX_NODE);
  }

 private:
  template <class Item>
  std::vector<Item> attribute(const std::string& name, std::vector<Item> otherwise) const {
    const auto found = parsed_.node().attributes.find(name);
    return found != parsed_.node().attributes.end() ? std::get<std::vector<Item>>(found->second) : otherwise;
  }

  Ints dims(size_t input) const {
    const ITensor* tensor = inputs_.at(input);
    if (tensor == nullptr) fail("input {} is missing", input);
    return info_of(*tensor).shape;
  }

  int32_t axis() const {
    const int64_t given = attribute<int64_t>("axis", {-1}).at(0);
    return static_cast<int32_t>(
        std::clamp<int64_t>(given < 0 ? given + std::ssize(dims(0)) : given, 0, Dims::MAX_DIMS));
  }

  Weights weights_of(const Tensor& tensor) {
    parsed_.weights.push_back(tensor);
    return {to_data_type(tensor.dtype()), tensor.data(), tensor.size()};
  }

  /// Empty unless the input is a constant.
  Weights weights_at(size_t input) const {
    const ILayer* producer =
        input < inputs_.size() && inputs_[input] != nullptr ? inputs_[input]->record.producer : nullptr;
    const auto* constant = dynamic_cast<const IConstantLayer*>(producer);
    return constant != nullptr ? constant->getWeights() : Weights{};
  }

  Described constant(const Tensor& tensor) {
    return described<IConstantLayer>(LayerType::kCONSTANT, [&](auto& l) {
      l.setDimensions(to_dims(tensor.shape()));
      l.setWeights(weights_of(tensor));
    });
  }

  void set_window(WindowLayer& layer, size_t rank) const {
    const Ints pads = attribute("pads", Ints(2 * rank, 0));
    if (pads.size() != 2 * rank) fail("its pads do not fit");
    layer.setStrideNd(to_dims(attribute("strides", Ints(rank, 1))));
    layer.setPrePadding(to_dims(std::span(pads).first(rank)));
    layer.setPostPadding(to_dims(std::span(pads).last(rank)));
    const std::string automatic = attribute<std::string>("auto_pad", {""}).at(0);
    if (attribute<int64_t>("ceil_mode", {0}).at(0) != 0) layer.setPaddingMode(PaddingMode::kCAFFE_ROUND_UP);
    if (automatic == "SAME_UPPER") layer.setPaddingMode(PaddingMode::kSAME_UPPER);
    if (automatic == "SAME_LOWER") layer.setPaddingMode(PaddingMode::kSAME_LOWER);
  }

  Described global_pooling(bool is_max) const {
    return described<IReduceLayer>(LayerType::kREDUCE, [&](auto& l) {
      l.setOperation(is_max ? ReduceOperation::kMAX : ReduceOperation::kAVG);
      l.setKeepDimensions(true);
      l.setReduceAxes(((1U << to_dims(dims(0)).nbDims) - 1) & ~3U);
    });
  }

  Described shuffle(bool reshapes) const {
    return described<IShuffleLayer>(LayerType::kSHUFFLE, [&](auto& l) {
      if (reshapes) return l.setZeroIsPlaceholder(attribute<int64_t>("allowzero", {0}).at(0) == 0);
      const Ints forwards = range(0, std::ssize(dims(0)));
      const Dims order = to_dims(attribute("perm", Ints(forwards.rbegin(), forwards.rend())));
      Permutation permutation = l.getFirstTranspose();
      std::copy_n(order.d, order.nbDims, permutation.order);
      l.setFirstTranspose(permutation);
    });
  }

  /// Its type only describes the usual case, so it cannot be edited.
  template <class Layer>
  Described quantizing(LayerType type, DataType to) const {
    const auto axis = static_cast<int32_t>(attribute<int64_t>("axis", {1}).at(0));
    return described<Layer>(type, [&](auto& l) {
      l.setAxis(axis);
      l.setToType(to);
    });
  }

  Described cast() const {
    using enum DataType;
    static const std::map<int64_t, DataType> kTypes = {{1, kFLOAT}, {2, kUINT8}, {3, kINT8},  {6, kINT32},
                                                       {7, kINT64}, {9, kBOOL},  {10, kHALF}, {16, kBF16}};
    return described<ICastLayer>(LayerType::kCAST,
                                 [&](auto& l) { l.setToType(kTypes.at(attribute<int64_t>("to", {}).at(0))); });
  }

  Described convolution() const {
    const Ints kernel = dims(1);
    if (kernel.size() < 3) fail("its kernel has no spatial axes");
    return described<IConvolutionLayer>(LayerType::kCONVOLUTION, [&](auto& l) {
      set_window(l, kernel.size() - 2);
      l.setKernelSizeNd(to_dims(std::span(kernel).subspan(2)));
      l.setNbOutputMaps(kernel[0]);
      l.setDilationNd(to_dims(attribute("dilations", Ints(kernel.size() - 2, 1))));
      l.setNbGroups(attribute<int64_t>("group", {1}).at(0));
      l.setKernelWeights(weights_at(1));
      l.setBiasWeights(weights_at(2));
    });
  }

  Described reduction(ReduceOperation op) const {
    const int64_t rank = to_dims(dims(0)).nbDims;
    Ints axes = attribute("axes", range(0, rank));
    if (inputs_.size() > 1 && inputs_[1] != nullptr) {
      Lowering& preview = inputs_[1]->record.network->state().preview(*inputs_[1]->record.network);
      axes = known_integers(preview.graph, preview.value(*inputs_[1])).value();
    }
    uint32_t mask = 0;
    for (const int64_t axis : axes) mask |= 1U << std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    if (mask == 0) fail("it names no axes");
    return described<IReduceLayer>(LayerType::kREDUCE, [&](auto& l) {
      l.setOperation(op);
      l.setReduceAxes(mask);
      l.setKeepDimensions(attribute<int64_t>("keepdims", {1}).at(0) != 0);
    });
  }

  Described layer_norm() const {
    return described<INormalizationLayer>(LayerType::kNORMALIZATION, [&](auto& l) {
      l.setAxes((1U << to_dims(dims(0)).nbDims) - (1U << axis()));
      l.setEpsilon(static_cast<float>(attribute<double>("epsilon", {1e-5}).at(0)));
    });
  }

  Described pooling(bool is_max) const {
    return described<IPoolingLayer>(LayerType::kPOOLING, [&](auto& l) {
      const Ints window = attribute("kernel_shape", Ints());
      if (volume(attribute("dilations", Ints())) != 1) fail("TensorRT's pooling has no dilation");
      set_window(l, window.size());
      l.setWindowSizeNd(to_dims(window));
      l.setPoolingType(is_max ? PoolingType::kMAX : PoolingType::kAVERAGE);
      l.setAverageCountExcludesPadding(attribute<int64_t>("count_include_pad", {0}).at(0) == 0);
    });
  }

  ParsedNode& parsed_;
  const std::vector<ITensor*>& inputs_;
};

/// Gives the inputs one rank, as ONNX's broadcasting does.
void align_ranks(const Ops& ops, Operands& inputs) {
  int64_t rank = 0;
  for (const std::optional<Value>& x : inputs) rank = std::max(rank, x ? ops.rank(*x) : 0);
  for (std::optional<Value>& x : inputs) {
    if (x) x = ops.unsqueeze(*x, range(0, rank - ops.rank(*x)));
  }
}

}  // namespace

Values lower_by_fields(Lowering& lowering, const ILayer& layer, Operands inputs) {
  using enum LayerType;
  const Ops ops(lowering.graph, layer.getName());
  const LayerType type = layer.getType();
  if (type == kQUANTIZE || type == kDEQUANTIZE)
    fail("its types come from its node. Add a new layer, and use set_input");
  if (type == kELEMENTWISE && inputs.size() != 2) fail("its node has {} inputs, but the layer takes 2", inputs.size());
  if (type == kNORMALIZATION) {
    inputs.resize(3);
    if (!inputs[2]) inputs[2] = ops.graph.scalar(DType::f32, 0);
  }
  const auto is_vector = [&](const std::optional<Value>& x) { return x && ops.rank(*x) < 2; };
  if (type == kMATRIX_MULTIPLY && std::any_of(inputs.begin(), inputs.end(), is_vector))
    fail("it multiplies a vector. Add a new layer, and use set_input");
  if (type == kELEMENTWISE || type == kMATRIX_MULTIPLY || type == kNORMALIZATION) align_ranks(ops, inputs);
  Values results = apply_rule(LayerContext(lowering, layer, std::move(inputs)));
  if (std::ssize(results) != layer.getNbOutputs())
    fail("its node has {} outputs, but TensorRT's layer has {}", layer.getNbOutputs(), results.size());
  return results;
}

ILayer& add_parsed_layer(INetworkDefinition& network, ParsedNode parsed, const std::vector<ITensor*>& inputs) {
  Described made;
  try {
    made = NodeDescriber(parsed, inputs).run();
  } catch (const std::exception&) {
    // If the node is at fault, importing it will say how.
    made = described<ILayer>(LayerType::kONNX_NODE);
  }
  const size_t outputs = parsed.index ? parsed.node().outputs.size() : 1;
  ILayer& layer = network.state().add(network, std::move(made.first), made.second, inputs, outputs);
  layer.record.parsed = std::make_shared<ParsedNode>(std::move(parsed));
  return layer;
}

}  // namespace camshaft::trt
