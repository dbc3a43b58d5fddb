#include "bindings.h"

namespace camshaft::trt::python {
namespace {

int export_buffer(PyObject* self, Py_buffer* view, int flags) {
  const IHostMemory& memory = *nb::inst_ptr<IHostMemory>(self);
  return PyBuffer_FillInfo(view, self, memory.data(), static_cast<Py_ssize_t>(memory.size()), 0, flags);
}

void bind_engine(nb::module_& module) {
  using E = ICudaEngine;
  using S = ISerializationConfig;
  nb::class_<S>(module, "ISerializationConfig")
      .def_prop_rw("flags", &S::getFlags, &S::setFlags)
      .def("get_flag", &S::getFlag, "flag"_a)
      .def("set_flag", &S::setFlag, "flag"_a)
      .def("clear_flag", &S::clearFlag, "flag"_a);
  using R = IRuntimeConfig;
  nb::class_<R>(module, "IRuntimeConfig")
      .def("set_execution_context_allocation_strategy", &R::setExecutionContextAllocationStrategy,
           "strategy"_a = ExecutionContextAllocationStrategy::kSTATIC)
      .def("get_execution_context_allocation_strategy", &R::getExecutionContextAllocationStrategy);
  nb::class_<E> type(module, "ICudaEngine", nb::dynamic_attr());
  bind_reporter(type);
  type.def_prop_ro("name", &E::getName)
      .def_prop_ro("engine_capability", &E::getEngineCapability)
      .def_prop_ro("hardware_compatibility_level", &E::getHardwareCompatibilityLevel)
      .def_prop_ro("tactic_sources", &E::getTacticSources)
      .def_prop_ro("num_aux_streams", &E::getNbAuxStreams)
      .def_prop_ro("streamable_weights_size", &E::getStreamableWeightsSize)
      .def("create_serialization_config", &E::createSerializationConfig, kOwned)
      .def("serialize_with_config", &E::serializeWithConfig, kOwned, WithoutGil())
      .def_prop_ro("num_layers", &E::getNbLayers)
      .def_prop_ro("num_io_tensors", &E::getNbIOTensors)
      .def_prop_ro("num_bindings", &E::getNbBindings)
      .def_prop_ro("num_optimization_profiles", &E::getNbOptimizationProfiles)
      .def_prop_ro("max_batch_size", &E::getMaxBatchSize)
      .def_prop_ro("has_implicit_batch_dimension", &E::hasImplicitBatchDimension)
      .def_prop_ro("refittable", &E::isRefittable)
      .def_prop_ro("runs_on_host", &E::runsOnHost)
      .def_prop_ro("profiling_verbosity", &E::getProfilingVerbosity)
      .def_prop_ro("device_memory_size_v2", &E::getDeviceMemorySizeV2)
      .def("get_device_memory_size_for_profile_v2", &E::getDeviceMemorySizeForProfileV2, "profile_index"_a)
      .def("serialize", &E::serialize, kOwned, WithoutGil())
      .def("create_execution_context",
           nb::overload_cast<ExecutionContextAllocationStrategy>(&E::createExecutionContext),
           "strategy"_a = ExecutionContextAllocationStrategy::kSTATIC, kOwned)
      .def("create_execution_context", nb::overload_cast<R*>(&E::createExecutionContext), "runtime_config"_a.none(),
           kOwned)
      .def("create_runtime_config", &E::createRuntimeConfig, kOwned)
      .def("get_engine_stat", &E::getEngineStat, "stat"_a)
      .def("is_debug_tensor", &E::isDebugTensor, "name"_a)
      .def("get_aliased_input_tensor", &E::getAliasedInputTensor, "name"_a)
      .def("create_engine_inspector", &E::createEngineInspector, kOwned)
      .def("get_tensor_name", &E::getIOTensorName, "index"_a)
      .def("get_binding_name", &E::getBindingName, "index"_a)
      .def("_tensor_at", &E::tensorAt, "index"_a)
      .def("get_binding_index", &E::getBindingIndex, "name"_a)
      .def("get_tensor_mode", &E::getTensorIOMode, "name"_a)
      .def("get_tensor_dtype", &E::getTensorDataType, "name"_a)
      .def("get_tensor_shape", &E::getTensorShape, "name"_a)
      .def("get_tensor_location", &E::getTensorLocation, "name"_a)
      .def("is_shape_inference_io", &E::isShapeInferenceIO, "name"_a)
      .def("get_tensor_format", &E::getTensorFormat, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_format_desc", &E::getTensorFormatDesc, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_vectorized_dim", &E::getTensorVectorizedDim, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_components_per_element", &E::getTensorComponentsPerElement, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_bytes_per_component", &E::getTensorBytesPerComponent, "name"_a, "profile_index"_a = 0)
      .def("_profile_shape", &E::getProfileShape)
      .def("_profile_values", [](E& e, const char* name, int32_t profile, OptProfileSelector which) {
        return Address{const_cast<int64_t*>(e.getProfileTensorValuesV2(name, profile, which))};
      });
}

void bind_context(nb::module_& module) {
  using C = IExecutionContext;
  nb::class_<C> type(module, "IExecutionContext", nb::dynamic_attr());
  bind_reporter(type);
  CAMSHAFT_TRT_IGNORED_BY_CONTEXT(CAMSHAFT_TRT_BIND_SETTING)
  type.def_prop_ro("engine", &C::getEngine)
      .def(
          "_set_memory", [](C& c, Address memory) { c.setDeviceMemory(memory); }, "memory"_a.none())
      .def("_get_shape", [](C& c, int32_t binding, Address values) { return c.getShapeBinding(binding, values); })
      .def(
          "set_input_consumed_event", [](C& c, Address event) { return c.setInputConsumedEvent(event); },
          "event"_a.none())
      .def("get_input_consumed_event", [](C& c) { return Address{c.getInputConsumedEvent()}; })
      .def_prop_rw("name", &C::getName, &C::setName)
      .def_prop_rw("active_optimization_profile", &C::getOptimizationProfile, &C::setOptimizationProfile)
      .def_prop_rw("enqueue_emits_profile", &C::getEnqueueEmitsProfile, &C::setEnqueueEmitsProfile)
      .def_prop_rw(
          "profiler", [](C& c) { return target_of(c.getProfiler()); },
          [](C& c, nb::handle target) { c.setProfiler(profiler_for(nb::find(c), target)); },
          nb::for_setter(nb::arg().none()))
      .def_prop_ro("all_binding_shapes_specified", &C::allInputDimensionsSpecified)
      .def_prop_ro("all_shape_inputs_specified", &C::allInputShapesSpecified)
      .def(
          "set_debug_listener",
          [](C& c, nb::handle target) { return c.setDebugListener(listener_for(nb::find(c), target)); },
          "listener"_a.none())
      .def("get_debug_listener", [](C& c) { return target_of(c.getDebugListener()); })
      .def("set_tensor_debug_state", &C::setTensorDebugState, "name"_a, "flag"_a)
      .def("get_debug_state", &C::getDebugState, "name"_a)
      .def("set_all_tensors_debug_state", &C::setAllTensorsDebugState, "flag"_a)
      .def_prop_rw("unfused_tensors_debug_state", &C::getUnfusedTensorsDebugState, &C::setUnfusedTensorsDebugState)
      .def("get_runtime_config", &C::getRuntimeConfig, kPart)
      .def("report_to_profiler", &C::reportToProfiler, WithoutGil())
      .def("update_device_memory_size_for_shapes", &C::updateDeviceMemorySizeForShapes)
      .def("set_input_shape", &C::setInputShape, "name"_a, "shape"_a)
      .def("get_tensor_shape", &C::getTensorShape, "name"_a)
      .def("get_tensor_strides", &C::getTensorStrides, "name"_a)
      .def("get_max_output_size", &C::getMaxOutputSize, "name"_a)
      .def(
          "set_optimization_profile_async",
          [](C& c, int32_t profile, Address s) { return c.setOptimizationProfileAsync(profile, s); }, "profile_index"_a,
          "stream_handle"_a.none())
      .def(
          "set_tensor_address", [](C& c, const char* name, Address data) { return c.setTensorAddress(name, data); },
          "name"_a, "memory"_a.none())
      .def(
          "get_tensor_address", [](C& c, const char* name) { return Address{c.getOutputTensorAddress(name)}; },
          "name"_a)
      .def(
          "set_device_memory", [](C& c, Address memory, int64_t size) { c.setDeviceMemoryV2(memory, size); },
          "memory"_a.none(), "size"_a)
      .def(
          "set_output_allocator",
          [](C& c, const char* name, nb::handle target) {
            return c.setOutputAllocator(name, allocator_for(nb::find(c), name, target));
          },
          "name"_a, "output_allocator"_a.none())
      .def(
          "get_output_allocator", [](C& c, const char* name) { return target_of(c.getOutputAllocator(name)); },
          "name"_a)
      .def(
          "execute_async_v3", [](C& c, Address stream) { return c.enqueueV3(stream); }, "stream_handle"_a.none(),
          WithoutGil())
      .def("_set_shape_input",
           [](C& c, int32_t binding, Address values) { return c.setInputShapeBinding(binding, values); })
      .def("infer_shapes",
           [](C& c) {
             std::vector<const char*> names(c.getEngine().getNbIOTensors());
             const int32_t count = c.inferShapes(static_cast<int32_t>(names.size()), names.data());
             if (count < 0) throw std::runtime_error("the input shapes do not fit the network; the log says why");
             nb::list missing;
             for (int32_t i = 0; i < count; ++i) missing.append(names[i]);
             return missing;
           })
      .def("_run", [](C& c, int32_t batch, nb::handle bindings, Address stream, bool waits) {
        std::vector<void*> addresses;
        for (const nb::handle address : bindings) addresses.push_back(nb::cast<Address>(address).value);
        addresses.resize(std::max<size_t>(addresses.size(), c.getEngine().getNbBindings()));
        const nb::gil_scoped_release released;
        cudaEvent_t finished = nullptr;
        return c.enqueue(batch, addresses.data(), stream, waits ? &finished : nullptr);
      });
}

}  // namespace

void bind_runtime(nb::module_& module) {
  static const PyType_Slot kBufferSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(export_buffer)}, {0, nullptr}};
  nb::class_<IHostMemory>(module, "IHostMemory", nb::type_slots(kBufferSlots))
      .def_prop_ro("nbytes", &IHostMemory::size)
      .def_prop_ro("dtype", &IHostMemory::type);
  bind_engine(module);
  bind_context(module);
  using I = IEngineInspector;
  nb::class_<I> inspector_type(module, "EngineInspector", nb::dynamic_attr());
  bind_reporter(inspector_type);
  inspector_type
      .def_prop_rw(
          "execution_context", &I::getExecutionContext,
          [](I& inspector, const IExecutionContext* context) {
            nb::setattr(nb::find(inspector), "_context", nb::cast(context, nb::rv_policy::reference));
            inspector.setExecutionContext(context);
          },
          nb::for_setter(nb::arg().none()))
      .def("get_layer_information", &I::getLayerInformation, "layer_index"_a, "format"_a)
      .def("get_engine_information", &I::getEngineInformation, "format"_a);
  using C = IRuntime;
  nb::class_<C> type(module, "Runtime", nb::dynamic_attr());
  bind_reporter(type);
  bind_gpu_allocator(type);
  CAMSHAFT_TRT_IGNORED_BY_RUNTIME(CAMSHAFT_TRT_BIND_SETTING)
  type.def(
          "__init__", [](C* r, nb::handle logger) { new (r) C(logger_for(logger)); }, "logger"_a)
      .def_prop_ro("num_DLA_cores", &C::getNbDLACores)
      .def_prop_rw("DLA_core", &C::getDLACore, &C::setDLACore)
      .def_prop_rw("engine_host_code_allowed", &C::getEngineHostCodeAllowed, &C::setEngineHostCodeAllowed)
      .def(
          "deserialize_cuda_engine",
          [](C& r, nb::handle plan) {
            const Buffer buffer(helper("plan_bytes")(plan));
            const nb::gil_scoped_release released;
            return r.deserializeCudaEngine(buffer.data(), buffer.size());
          },
          "serialized_engine"_a, kOwned);
}

}  // namespace camshaft::trt::python
