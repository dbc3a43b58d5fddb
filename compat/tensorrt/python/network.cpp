#include <algorithm>

#include "bindings.h"

namespace camshaft::trt::python {
namespace {

// How a field's value crosses to Python and back.
template <class Value>
nb::object to_python(const Value& value) {
  return nb::cast(value);
}
nb::object to_python(ITensor* tensor) { return nb::cast(tensor, nb::rv_policy::reference); }
nb::object to_python(const DimsHW& size) { return helper("DimsHW")(size.h(), size.w()); }
nb::object to_python(const Permutation& permutation) {
  Dims dims{Dims::MAX_DIMS, {}};
  std::copy_n(permutation.order, Dims::MAX_DIMS, dims.d);
  return helper("Permutation")(dims);
}
nb::object to_python(const std::vector<float>& values) {
  nb::list list;
  for (const float value : values) list.append(value);
  return list;
}

template <class Value>
Value from_python(nb::handle source) {
  Value value{};
  if (!nb::try_cast(source, value))
    throw nb::type_error((std::string("this field cannot be set to ") + nb::repr(source).c_str()).c_str());
  return value;
}
template <>
bool from_python(nb::handle source) {
  return static_cast<bool>(nb::bool_(source));
}
template <>
Text from_python(nb::handle source) {
  return nb::cast<nb::str>(source).c_str();
}
template <>
DimsHW from_python(nb::handle source) {
  const auto dims = from_python<Dims>(source);
  if (dims.nbDims != 2) throw nb::value_error("this field takes a height and a width");
  return {dims.d[0], dims.d[1]};
}
template <>
Permutation from_python(nb::handle source) {
  const auto dims = from_python<Dims>(source);
  Permutation permutation{{0, 1, 2, 3, 4, 5, 6, 7}};
  std::copy_n(dims.d, dims.nbDims, permutation.order);
  return permutation;
}
template <>
std::vector<float> from_python(nb::handle source) {
  std::vector<float> values;
  for (const nb::handle item : source) values.push_back(from_python<float>(item));
  return values;
}

struct Field {
  nb::object (*get)(ILayer&);
  void (*set)(ILayer&, nb::handle);
};

template <class Layer>
Layer& as(ILayer& layer) {
  auto* typed = dynamic_cast<Layer*>(&layer);
  if (typed == nullptr) throw nb::attribute_error("the layer is of another type");
  return *typed;
}

/// {class name: (layer type or None, base's name, {property: field})}.
nb::dict layer_classes() {
  nb::dict classes;
#define CAMSHAFT_TRT_BIND_FIELD(Kind, Type, Name, python, ...)                           \
  fields[#python] = Field{[](ILayer& l) { return to_python(as<Layer>(l).get##Name()); }, \
                          [](ILayer& l, nb::handle value) { as<Layer>(l).set##Name(from_python<Type>(value)); }};
#define CAMSHAFT_TRT_BIND_CLASS(Class, type, Base, LIST)   \
  {                                                        \
    using Layer [[maybe_unused]] = Class;                  \
    const nb::dict fields;                                 \
    LIST(CAMSHAFT_TRT_BIND_FIELD)                          \
    classes[#Class] = nb::make_tuple(type, #Base, fields); \
  }
#define CAMSHAFT_TRT_BIND_LAYER(Name, kind, Base, LIST) \
  CAMSHAFT_TRT_BIND_CLASS(I##Name##Layer, LayerType::kind, Base, LIST)
  CAMSHAFT_TRT_BIND_CLASS(WindowLayer, nb::none(), ILayer, CAMSHAFT_TRT_WINDOW)
  CAMSHAFT_TRT_BIND_CLASS(FilterLayer, nb::none(), WindowLayer, CAMSHAFT_TRT_FILTER)
  CAMSHAFT_TRT_BIND_CLASS(RegionLayer, nb::none(), ILayer, CAMSHAFT_TRT_REGION)
  CAMSHAFT_TRT_BIND_CLASS(QuantizingLayer, nb::none(), ILayer, CAMSHAFT_TRT_QUANTIZE)
  CAMSHAFT_TRT_LAYERS(CAMSHAFT_TRT_BIND_LAYER)
  return classes;
}

void bind_tensor(nb::module_& module) {
  using T = ITensor;
  nb::class_<T>(module, "ITensor", nb::dynamic_attr())
      .def_prop_rw("name", &T::getName, &T::setName)
      .def_prop_rw("shape", &T::getDimensions, &T::setDimensions)
      .def_prop_rw("dtype", &T::getType, &T::setType)
      .def_prop_rw("allowed_formats", &T::getAllowedFormats, &T::setAllowedFormats)
      .def_prop_ro("is_network_input", &T::isNetworkInput)
      .def_prop_ro("is_network_output", &T::isNetworkOutput)
      .def_prop_ro("is_shape_tensor", &T::isShapeTensor)
      .def_prop_ro("is_execution_tensor", &T::isExecutionTensor)
      .def_prop_rw("location", &T::getLocation, &T::setLocation)
      .def_prop_rw("broadcast_across_batch", &T::getBroadcastAcrossBatch, &T::setBroadcastAcrossBatch)
      .def("_dynamic_range",
           [](T& t) -> nb::object {
             if (!t.dynamicRangeIsSet()) return nb::none();
             return nb::make_tuple(t.getDynamicRangeMin(), t.getDynamicRangeMax());
           })
      .def("set_dynamic_range", &T::setDynamicRange, "min"_a, "max"_a)
      .def("reset_dynamic_range", &T::resetDynamicRange)
      .def("get_dimension_name", &T::getDimensionName, "index"_a)
      .def("set_dimension_name", &T::setDimensionName, "index"_a, "name"_a);
}

void bind_layer(nb::module_& module) {
  using L = ILayer;
  nb::class_<Field>(module, "_Field")
      .def("get", [](const Field& field, L& layer) { return field.get(layer); })
      .def(
          "set", [](const Field& field, L& layer, nb::handle value) { field.set(layer, value); }, "layer"_a,
          "value"_a.none());
  nb::class_<L>(module, "_Layer")
      .def_prop_rw("name", &L::getName, &L::setName)
      .def_prop_rw("metadata", &L::getMetadata, &L::setMetadata)
      .def_prop_rw("precision", &L::getPrecision, &L::setPrecision)
      .def_prop_ro("type", &L::getType)
      .def_prop_ro("num_inputs", &L::getNbInputs)
      .def_prop_ro("num_outputs", &L::getNbOutputs)
      .def_prop_ro("precision_is_set", &L::precisionIsSet)
      .def("reset_precision", &L::resetPrecision)
      .def("get_input", &L::getInput, "index"_a, kPart)
      .def("get_output", &L::getOutput, "index"_a, kPart)
      .def("set_input", &L::setInput, "index"_a, "tensor"_a)
      .def("get_output_type", &L::getOutputType, "index"_a)
      .def("set_output_type", &L::setOutputType, "index"_a, "dtype"_a)
      .def("output_type_is_set", &L::outputTypeIsSet, "index"_a)
      .def("reset_output_type", &L::resetOutputType, "index"_a);
  module.def("set_gate", [](L& layer, bool is_bias, int32_t index, RNNGateType gate, bool is_w, Weights weights) {
    const auto set = is_bias ? &IRNNv2Layer::setBiasForGate : &IRNNv2Layer::setWeightsForGate;
    (as<IRNNv2Layer>(layer).*set)(index, gate, is_w, weights);
  });
  module.def("get_gate", [](L& layer, bool is_bias, int32_t index, RNNGateType gate, bool is_w) {
    const auto get = is_bias ? &IRNNv2Layer::getBiasForGate : &IRNNv2Layer::getWeightsForGate;
    return (as<IRNNv2Layer>(layer).*get)(index, gate, is_w);
  });
  module.def("is_normalization_v2", [](L& layer) { return as<INormalizationLayer>(layer).isV2(); });
  module.def(
      "loop_of", [](L& layer) { return as<BoundaryLayer>(layer).getLoop(); }, kPart);
  module.def(
      "conditional_of", [](L& layer) { return as<BoundaryLayer>(layer).getConditional(); }, kPart);
  module.attr("LAYER_CLASSES") = layer_classes();
}

using N = INetworkDefinition;

template <class Argument>
decltype(auto) argument(nb::handle source) {
  if constexpr (std::is_same_v<Argument, ITensor&>) {
    if (!nb::isinstance<ITensor>(source)) throw nb::type_error("expected an ITensor, such as layer.get_output(0)");
    return *nb::inst_ptr<ITensor>(source);
  } else {
    return from_python<std::remove_cvref_t<Argument>>(source);
  }
}

template <class Owner, class Layer, class... Arguments>
ILayer* call(Owner& owner, Layer* (Owner::*add)(Arguments...) noexcept, const nb::tuple& given) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return (owner.*add)(argument<Arguments>(given[kIndex])...);
  }
  (std::index_sequence_for<Arguments...>());
}

/// Python has put the arguments in order, so one bound function serves all the layers, and compiles quickly.
ILayer* add_layer(N& network, const char* kind, const nb::tuple& given) {
  const std::string_view name = kind;
  if (name == "Concatenation" || name == "Einsum") {
    const std::vector<ITensor*> inputs = tensors_in(given[0]);
    const auto count = static_cast<int32_t>(inputs.size());
    if (name == "Einsum") return network.addEinsum(inputs.data(), count, from_python<Text>(given[1]));
    return network.addConcatenation(inputs.data(), count);
  }
#define ADD(Name) \
  if (name == #Name) return call(network, &N::add##Name, given);
  // clang-format off
  ADD(Activation) ADD(Cast) ADD(Constant) ADD(ConvolutionNd) ADD(Cumulative) ADD(DeconvolutionNd) ADD(Dequantize)
  ADD(ElementWise) ADD(Fill) ADD(FullyConnected) ADD(Gather) ADD(GatherV2) ADD(GridSample) ADD(Identity) ADD(LRN)
  ADD(MatrixMultiply) ADD(NMS) ADD(NonZero) ADD(Normalization) ADD(OneHot) ADD(PaddingNd) ADD(ParametricReLU)
  ADD(PoolingNd) ADD(Quantize) ADD(RaggedSoftMax) ADD(Reduce) ADD(Resize) ADD(ReverseSequence) ADD(Scale) ADD(ScaleNd)
  ADD(Scatter) ADD(Select) ADD(Shape) ADD(Shuffle) ADD(Slice) ADD(SliceAssign) ADD(SoftMax) ADD(Squeeze) ADD(TopK)
  ADD(Unary) ADD(Unsqueeze) ADD(Assertion) ADD(DynamicQuantize) ADD(DynamicQuantizeV2) ADD(NormalizationV2) ADD(RNNv2)
  ADD(Attention) ADD(AttentionV2) ADD(RotaryEmbedding) ADD(KVCacheUpdate)
  throw nb::key_error(kind);
  // clang-format on
#undef ADD
}

ILayer* add_to_loop(ILoop& loop, const char* kind, const nb::tuple& given) {
  const std::string_view name = kind;
  if (name == "TripLimit") return call(loop, &ILoop::addTripLimit, given);
  if (name == "Recurrence") return call(loop, &ILoop::addRecurrence, given);
  return name == "Iterator" ? call(loop, &ILoop::addIterator, given) : call(loop, &ILoop::addLoopOutput, given);
}

ILayer* add_to_conditional(IIfConditional& conditional, const char* kind, const nb::tuple& given) {
  const std::string_view name = kind;
  if (name == "Condition") return call(conditional, &IIfConditional::setCondition, given);
  return name == "Input" ? call(conditional, &IIfConditional::addInput, given)
                         : call(conditional, &IIfConditional::addOutput, given);
}

}  // namespace

std::vector<ITensor*> tensors_in(nb::handle list) {
  std::vector<ITensor*> tensors;
  for (const nb::handle item : list) tensors.push_back(&argument<ITensor&>(item));
  return tensors;
}

void bind_network(nb::module_& module) {
  bind_tensor(module);
  bind_layer(module);
  nb::class_<ControlFlow>(module, "_ControlFlow").def_prop_rw("name", &ControlFlow::getName, &ControlFlow::setName);
  nb::class_<ILoop, ControlFlow>(module, "ILoop").def("_add", add_to_loop, kPart);
  nb::class_<IIfConditional, ControlFlow>(module, "IIfConditional").def("_add", add_to_conditional, kPart);
  nb::class_<N> network(module, "INetworkDefinition", nb::dynamic_attr());
  bind_reporter(network);
  network.def_prop_rw("name", &N::getName, &N::setName)
      .def_prop_ro("has_explicit_precision", &N::hasExplicitPrecision)
      .def("_name_weights", &N::setWeightsName)
      .def("mark_weights_refittable", &N::markWeightsRefittable, "name"_a)
      .def("unmark_weights_refittable", &N::unmarkWeightsRefittable, "name"_a)
      .def("are_weights_marked_refittable", &N::areWeightsMarkedRefittable, "name"_a)
      .def_prop_ro("flags", &N::getFlags)
      .def_prop_ro("num_inputs", &N::getNbInputs)
      .def_prop_ro("num_outputs", &N::getNbOutputs)
      .def_prop_ro("num_layers", &N::getNbLayers)
      .def_prop_ro("has_implicit_batch_dimension", &N::hasImplicitBatchDimension)
      .def("get_flag", &N::getFlag, "flag"_a)
      .def("add_input", &N::addInput, "name"_a, "dtype"_a, "shape"_a, kPart)
      .def("mark_output", &N::markOutput, "tensor"_a)
      .def("unmark_output", &N::unmarkOutput, "tensor"_a)
      .def("mark_output_for_shapes", &N::markOutputForShapes, "tensor"_a)
      .def("unmark_output_for_shapes", &N::unmarkOutputForShapes, "tensor"_a)
      .def("remove_tensor", &N::removeTensor, "tensor"_a)
      .def("mark_debug", &N::markDebug, "tensor"_a)
      .def("unmark_debug", &N::unmarkDebug, "tensor"_a)
      .def("is_debug_tensor", &N::isDebugTensor, "tensor"_a)
      .def("mark_unfused_tensors_as_debug_tensors", &N::markUnfusedTensorsAsDebugTensors)
      .def("unmark_unfused_tensors_as_debug_tensors", &N::unmarkUnfusedTensorsAsDebugTensors)
      .def("get_input", &N::getInput, "index"_a, kPart)
      .def("get_output", &N::getOutput, "index"_a, kPart)
      .def("add_loop", &N::addLoop, kPart)
      .def("add_if_conditional", &N::addIfConditional, kPart)
      .def("_layer", &N::getLayer, kPart)
      .def("_add", add_layer, kPart);
}

}  // namespace camshaft::trt::python
