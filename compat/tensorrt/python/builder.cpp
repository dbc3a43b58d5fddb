#include <cstring>

#include "bindings.h"

namespace camshaft::trt::python {
namespace {

nb::list corners(const IOptimizationProfile::Ranges& ranges, const char* input) {
  nb::list list;
  for (size_t i = 0; ranges.contains(input) && i < 3; ++i) list.append(ranges.at(input)[i]);
  return list;
}

void bind_profile(nb::module_& module) {
  using P = IOptimizationProfile;
  nb::class_<P>(module, "IOptimizationProfile", nb::dynamic_attr())
      .def("__bool__", &P::isValid)
      .def_prop_rw("extra_memory_target", &P::getExtraMemoryTarget, &P::setExtraMemoryTarget)
      .def(
          "get_shape", [](P& p, const char* input) { return corners(p.shapes, input); }, "input"_a)
      .def("_values", [](P& p, const char* input) { return corners(p.values, input); })
      .def("_set", [](P& p, bool is_values, const char* input, OptProfileSelector which, const Dims& dims) {
        return is_values ? p.setShapeValuesV2(input, which, dims.d, dims.nbDims) : p.setDimensions(input, which, dims);
      });
}

TimingCacheKey key_of(const nb::bytes& bytes) {
  TimingCacheKey key{};
  if (bytes.size() != sizeof key) throw nb::value_error("a timing cache's key has 16 bytes");
  std::memcpy(key.data, bytes.data(), sizeof key);
  return key;
}

void bind_tuning(nb::module_& module) {
  nb::class_<ITimingCache>(module, "ITimingCache")
      .def("serialize", &ITimingCache::serialize, kOwned)
      .def("combine", &ITimingCache::combine, "input_cache"_a, "ignore_mismatch"_a)
      .def("reset", &ITimingCache::reset)
      .def("_keys",
           [](ITimingCache& cache) {
             std::vector<TimingCacheKey> keys(cache.queryKeys(nullptr, 0));
             cache.queryKeys(keys.data(), std::ssize(keys));
             nb::list list;
             for (const TimingCacheKey& key : keys) list.append(nb::bytes(key.data, sizeof key));
             return list;
           })
      .def("_query",
           [](ITimingCache& cache, const nb::bytes& key) {
             const TimingCacheValue value = cache.query(key_of(key));
             return nb::make_tuple(value.tacticHash, value.timingMSec);
           })
      .def("_update", [](ITimingCache& cache, const nb::bytes& key, uint64_t tactic, float milliseconds) {
        return cache.update(key_of(key), {tactic, milliseconds});
      });
  nb::class_<IAlgorithmIOInfo>(module, "IAlgorithmIOInfo")
      .def_prop_ro("dtype", &IAlgorithmIOInfo::getDataType)
      .def_prop_ro("strides", &IAlgorithmIOInfo::getStrides)
      .def_prop_ro("tensor_format", &IAlgorithmIOInfo::getTensorFormat)
      .def_prop_ro("vectorized_dim", &IAlgorithmIOInfo::getVectorizedDim)
      .def_prop_ro("components_per_element", &IAlgorithmIOInfo::getComponentsPerElement);
  nb::class_<IAlgorithmVariant>(module, "IAlgorithmVariant")
      .def_prop_ro("implementation", &IAlgorithmVariant::getImplementation)
      .def_prop_ro("tactic", &IAlgorithmVariant::getTactic);
  nb::class_<IAlgorithmContext>(module, "IAlgorithmContext")
      .def_prop_ro("name", &IAlgorithmContext::getName)
      .def_prop_ro("num_inputs", &IAlgorithmContext::getNbInputs)
      .def_prop_ro("num_outputs", &IAlgorithmContext::getNbOutputs)
      .def("_dimensions", &IAlgorithmContext::getDimensions);
  nb::class_<IAlgorithm>(module, "IAlgorithm")
      .def_prop_ro("algorithm_variant", &IAlgorithm::getAlgorithmVariant)
      .def_prop_ro("timing_msec", &IAlgorithm::getTimingMSec)
      .def_prop_ro("workspace_size", &IAlgorithm::getWorkspaceSize)
      .def("get_algorithm_io_info", &IAlgorithm::getAlgorithmIOInfoByIndex, "index"_a, kPart);
}

void bind_config(nb::module_& module) {
  using C = IBuilderConfig;
  nb::class_<C> type(module, "IBuilderConfig", nb::dynamic_attr());
  CAMSHAFT_TRT_CONFIG(CAMSHAFT_TRT_BIND_SETTING)
#define CAMSHAFT_TRT_BIND_CALLBACK(python, Name, adapter_for)                         \
  type.def_prop_rw(                                                                   \
      python, [](C& c) { return target_of(c.get##Name()); },                          \
      [](C& c, nb::handle target) { c.set##Name(adapter_for(nb::find(c), target)); }, \
      nb::for_setter(nb::arg().none()))
  CAMSHAFT_TRT_BIND_CALLBACK("int8_calibrator", Int8Calibrator, calibrator_for);
  CAMSHAFT_TRT_BIND_CALLBACK("algorithm_selector", AlgorithmSelector, selector_for);
  CAMSHAFT_TRT_BIND_CALLBACK("progress_monitor", ProgressMonitor, monitor_for);
  type.def_prop_rw("flags", &C::getFlags, &C::setFlags)
      .def_prop_rw("quantization_flags", &C::getQuantizationFlags, &C::setQuantizationFlags)
      .def_prop_rw(
          "profile_stream", [](C& c) { return Address{c.getProfileStream()}; },
          [](C& c, Address s) { c.setProfileStream(s); })
      .def_prop_ro("num_optimization_profiles", &C::getNbOptimizationProfiles)
      .def("reset", &C::reset)
      .def("_set_plugins",
           [](C& c, nb::handle paths) {
             c.pluginLibraries.clear();
             for (const nb::handle path : paths) c.pluginLibraries.emplace_back(nb::str(path).c_str());
           })
      .def("_set_device", &C::setDeviceType)
      .def("_get_device", &C::getDeviceType)
      .def("_reset_device", &C::resetDeviceType)
      .def("_is_device_set", &C::isDeviceTypeSet)
      .def("get_flag", &C::getFlag, "flag"_a)
      .def("set_flag", &C::setFlag, "flag"_a)
      .def("clear_flag", &C::clearFlag, "flag"_a)
      .def("get_quantization_flag", &C::getQuantizationFlag, "flag"_a)
      .def("set_quantization_flag", &C::setQuantizationFlag, "flag"_a)
      .def("clear_quantization_flag", &C::clearQuantizationFlag, "flag"_a)
      .def("get_memory_pool_limit", &C::getMemoryPoolLimit, "pool"_a)
      .def("set_memory_pool_limit", &C::setMemoryPoolLimit, "pool"_a, "pool_size"_a)
      .def("get_tactic_sources", &C::getTacticSources)
      .def("set_tactic_sources", &C::setTacticSources, "tactic_sources"_a)
      .def("get_preview_feature", &C::getPreviewFeature, "feature"_a)
      .def("set_preview_feature", &C::setPreviewFeature, "feature"_a, "enable"_a)
      .def("add_optimization_profile", &C::addOptimizationProfile, "profile"_a)
      .def("get_calibration_profile", &C::getCalibrationProfile, kPart)
      .def("set_calibration_profile", &C::setCalibrationProfile, "profile"_a)
      .def("get_timing_cache", &C::getTimingCache, nb::rv_policy::copy)
      .def("set_timing_cache", &C::setTimingCache, "cache"_a, "ignore_mismatch"_a)
      .def(
          "create_timing_cache",
          [](C& c, nb::handle bytes) {
            const Buffer buffer(bytes);
            return c.createTimingCache(buffer.data(), buffer.size());
          },
          "serialized_timing_cache"_a, kOwned);
}

void bind_parser(nb::module_& module) {
  using L = nvonnxparser::ModelReader;
  using E = nvonnxparser::IParserError;
  using P = nvonnxparser::IParser;
  nb::class_<E>(module, "ParserError")
      .def("code", &E::code)
      .def("desc", &E::desc)
      .def("file", &E::file)
      .def("line", &E::line)
      .def("func", &E::func)
      .def("node", &E::node)
      .def("node_name", &E::nodeName)
      .def("node_operator", &E::nodeOperator);
  nb::class_<L>(module, "_ModelReader")
      .def("load_model_proto", taking_model(&L::loadModelProto), "model"_a, "path"_a = nb::none())
      .def(
          "load_initializer",
          [](L& reader, const char* name, Address data, size_t size) {
            return reader.loadInitializer(name, data.value, size);
          },
          "name"_a, "data"_a, "size"_a)
      .def_prop_ro("num_errors", &L::getNbErrors)
      .def("get_error", &L::getError, "index"_a, nb::rv_policy::copy)
      .def("clear_errors", &L::clearErrors);
  nb::class_<P, L>(module, "OnnxParser")
      .def(
          "__init__",
          [](P* p, INetworkDefinition& network, nb::handle logger) { new (p) P(network, logger_for(logger)); },
          "network"_a, "logger"_a, nb::keep_alive<1, 2>())
      .def("parse", taking_model(&P::parse), "model"_a, "path"_a = nb::none())
      .def(
          "parse_from_file", [](P& p, nb::handle model) { return p.parseFromFile(nb::str(model).c_str(), 0); },
          "model"_a)
      .def_prop_rw("flags", &P::getFlags, &P::setFlags)
      .def("get_layer_output_tensor", &P::getLayerOutputTensor, "name"_a, "i"_a, kPart)
      .def("parse_model_proto", &P::parseModelProto)
      .def("set_builder_config", &P::setBuilderConfig, "builder_config"_a)
      .def("supports_model_v2", taking_model(&P::supportsModelV2), "model"_a, "path"_a = nb::none())
      .def_prop_ro("num_subgraphs", &P::getNbSubgraphs)
      .def("is_subgraph_supported", &P::isSubgraphSupported, "index"_a)
      .def(
          "get_subgraph_nodes",
          [](P& p, int64_t index) {
            int64_t count = 0;
            const int64_t* nodes = p.getSubgraphNodes(index, count);
            nb::list list;
            for (int64_t i = 0; i < count; ++i) list.append(nodes[i]);
            return list;
          },
          "index"_a)
      .def("supports_operator", &P::supportsOperator, "op_name"_a)
      .def("get_flag", &P::getFlag, "flag"_a)
      .def("set_flag", &P::setFlag, "flag"_a)
      .def("clear_flag", &P::clearFlag, "flag"_a);
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_profile(module);
  bind_tuning(module);
  bind_config(module);
  bind_parser(module);
  using C = IBuilder;
  nb::class_<C> type(module, "Builder", nb::dynamic_attr());
  bind_reporter(type);
  bind_gpu_allocator(type);
  CAMSHAFT_TRT_IGNORED_BY_BUILDER(CAMSHAFT_TRT_BIND_SETTING)
  type.def(
          "__init__", [](C* b, nb::handle logger) { new (b) C(logger_for(logger)); }, "logger"_a)
      .def("_reset", &C::reset)
      .def_prop_ro("platform_has_fast_fp16", &C::platformHasFastFp16)
      .def_prop_ro("platform_has_fast_int8", &C::platformHasFastInt8)
      .def_prop_ro("platform_has_tf32", &C::platformHasTf32)
      .def_prop_ro("num_DLA_cores", &C::getNbDLACores)
      .def_prop_ro("max_DLA_batch_size", &C::getMaxDLABatchSize)
      .def_prop_rw("max_batch_size", &C::getMaxBatchSize, &C::setMaxBatchSize)
      .def("_create_network", &C::createNetworkV2, kOwned)
      .def("create_builder_config", &C::createBuilderConfig, kOwned)
      .def("create_optimization_profile", &C::createOptimizationProfile, kPart)
      .def("is_network_supported", &C::isNetworkSupported, "network"_a, "config"_a)
      .def("build_engine_with_config", &C::buildEngineWithConfig, "network"_a, "config"_a, kOwned, WithoutGil())
      .def("build_serialized_network",
           nb::overload_cast<INetworkDefinition&, IBuilderConfig&>(&C::buildSerializedNetwork), "network"_a, "config"_a,
           kOwned, WithoutGil());
}

}  // namespace camshaft::trt::python
