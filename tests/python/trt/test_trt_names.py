"""The names of TensorRT's releases 8, 10 and 11 exist, and those that cannot work say so when they are used."""

import numpy as np
import pytest

from camshaft import trt
from support import ROOT, call, parse, python, random, relu
from support.trt import Job, edit, run

# By owner. "" is the module itself.
NAMES = {
    "": """APILanguage ActivationType AllocatorFlag AttentionIOForm AttentionNormalizationOp BoundingBoxFormat Builder
        BuilderFlag CaffeParser CalibrationAlgoType CausalMaskKind CollectiveOperation CumulativeOperation DataType
        DeviceType DimensionOperation Dims Dims2 Dims3 Dims4 DimsExprs DimsHW DynamicPluginTensorDesc
        ElementWiseOperation EngineCapability EngineInspector EngineStat ErrorCode ErrorCodeTRT
        ExecutionContextAllocationStrategy FallbackString FillOperation GatherMode HardwareCompatibilityLevel
        IAlgorithm IAlgorithmContext IAlgorithmIOInfo IAlgorithmSelector IAlgorithmVariant IAttention IBuilderConfig
        ICudaEngine IDebugListener IDimensionExpr IErrorRecorder IExecutionContext IExprBuilder IGpuAllocator
        IGpuAsyncAllocator IHostMemory IIfConditional IInt8Calibrator IInt8EntropyCalibrator IInt8EntropyCalibrator2
        IInt8LegacyCalibrator IInt8MinMaxCalibrator ILayer ILogger ILoop INetworkDefinition IOptimizationProfile
        IOutputAllocator IPluginCapability IPluginCreator IPluginCreatorInterface IPluginCreatorV3One
        IPluginCreatorV3Quick IPluginRegistry IPluginResource IPluginResourceContext IPluginV2 IPluginV2DynamicExt
        IPluginV2DynamicExtBase IPluginV2Ext IPluginV3 IPluginV3OneBuild IPluginV3OneBuildV2 IPluginV3OneCore
        IPluginV3OneRuntime IPluginV3QuickAOTBuild IPluginV3QuickBuild IPluginV3QuickCore IPluginV3QuickRuntime
        IProfiler IProgressMonitor IRuntimeConfig ISerializationConfig IStreamReader IStreamReaderV2 IStreamWriter
        ISymExpr ISymExprs ITensor ITimingCache IVersionedInterface InterfaceInfo InterpolationMode KVCacheMode
        KernelLaunchParams LayerInformationFormat LayerType Logger LoopOutput MatrixOperation MemoryPoolType MoEActType
        NetworkDefinitionCreationFlag NodeIndices OnnxParser OnnxParserFlag OnnxParserRefitter PaddingMode ParserError
        Permutation PluginArgDataType PluginArgType PluginCapabilityType PluginCreatorVersion PluginField
        PluginFieldCollection PluginFieldCollection_ PluginFieldType PluginTensorDesc PoolingType PreviewFeature
        Profiler ProfilingVerbosity QuantizationFlag QuickPluginCreationRequest RNNDirection RNNGateType RNNInputMode
        RNNOperation ReduceOperation Refitter ResizeCoordinateTransformation ResizeMode ResizeRoundMode ResizeSelector
        Runtime RuntimePlatform SampleMode ScaleMode ScatterMode SeekPosition SerializationFlag SliceMode
        SubGraphCollection TacticSource TempfileControlFlag TensorFormat TensorIOMode TensorLocation TensorRTPhase
        TilingOptimizationLevel TimingCacheKey TimingCacheValue TopKOperation TripLimit UffParser UnaryOperation Weights
        WeightsRole bfloat16 bool e8m0 float16 float32 fp4 fp8 get_builder_plugin_registry get_nv_onnx_parser_version
        get_plugin_registry init_libnvinfer_plugins int4 int8 int32 int64 nptype plugin tensorrt uint8 volume""",
    "Builder": """build_engine_with_config build_serialized_network build_serialized_network_to_stream
        create_builder_config create_network create_optimization_profile error_recorder get_plugin_registry
        gpu_allocator is_network_supported logger max_DLA_batch_size max_threads num_DLA_cores platform_has_fast_fp16
        platform_has_fast_int8 platform_has_tf32 reset""",
    "IBuilderConfig": """DLA_core add_optimization_profile algorithm_selector avg_timing_iterations
        builder_optimization_level can_run_on_DLA clear_flag clear_quantization_flag create_timing_cache
        default_device_type engine_capability flags get_calibration_profile get_device_type get_flag
        get_memory_pool_limit get_preview_feature get_quantization_flag get_tactic_sources get_timing_cache
        hardware_compatibility_level int8_calibrator is_device_type_set l2_limit_for_tiling max_aux_streams
        max_num_tactics num_optimization_profiles plugins_to_serialize profile_stream profiling_verbosity
        progress_monitor quantization_flags remote_auto_tuning_config reset reset_device_type runtime_platform
        set_calibration_profile set_device_type set_flag set_memory_pool_limit set_preview_feature
        set_quantization_flag set_tactic_sources set_timing_cache tiling_optimization_level""",
    "INetworkDefinition": """add_activation add_assertion add_attention add_attention_v2 add_cast add_concatenation
        add_constant add_convolution_nd add_cumulative add_deconvolution_nd add_dequantize add_dist_collective
        add_dynamic_quantize add_dynamic_quantize_v2 add_einsum add_elementwise add_fill add_gather add_gather_v2
        add_grid_sample add_identity add_if_conditional add_input add_kv_cache_update add_loop add_lrn
        add_matrix_multiply add_moe add_nms add_non_zero add_normalization add_normalization_v2 add_one_hot
        add_padding_nd add_parametric_relu add_plugin add_plugin_v2 add_plugin_v3 add_pooling_nd add_quantize
        add_ragged_softmax add_reduce add_resize add_reverse_sequence add_rnn_v2 add_rotary_embedding add_scale
        add_scale_nd add_scatter add_select add_shape add_shuffle add_slice add_softmax add_squeeze add_topk add_unary
        add_unsqueeze are_weights_marked_refittable error_recorder flags get_flag get_input get_layer get_output
        has_implicit_batch_dimension is_debug_tensor mark_debug mark_output mark_output_for_shapes
        mark_unfused_tensors_as_debug_tensors mark_weights_refittable name num_inputs num_layers num_outputs
        remove_tensor set_weights_name unmark_debug unmark_output unmark_output_for_shapes
        unmark_unfused_tensors_as_debug_tensors unmark_weights_refittable""",
    "ICudaEngine": """create_engine_inspector create_execution_context create_execution_context_without_device_memory
        create_runtime_config create_serialization_config device_memory_size device_memory_size_v2 engine_capability
        error_recorder get_aliased_input_tensor get_device_memory_size_for_profile
        get_device_memory_size_for_profile_v2 get_engine_stat get_tensor_bytes_per_component
        get_tensor_components_per_element get_tensor_dtype get_tensor_format get_tensor_format_desc get_tensor_location
        get_tensor_mode get_tensor_name get_tensor_profile_shape get_tensor_profile_values get_tensor_shape
        get_tensor_vectorized_dim get_weight_streaming_automatic_budget hardware_compatibility_level
        has_implicit_batch_dimension is_debug_tensor is_shape_inference_io minimum_weight_streaming_budget name
        num_aux_streams num_io_tensors num_layers num_optimization_profiles profiling_verbosity refittable serialize
        serialize_with_config streamable_weights_size tactic_sources weight_streaming_budget weight_streaming_budget_v2
        weight_streaming_scratch_memory_size""",
    "IExecutionContext": """active_optimization_profile all_binding_shapes_specified all_shape_inputs_specified
        debug_sync device_memory engine enqueue_emits_profile error_recorder execute_async_v3 execute_v2
        get_debug_listener get_debug_state get_input_consumed_event get_max_output_size get_output_allocator
        get_runtime_config get_tensor_address get_tensor_shape get_tensor_strides infer_shapes name nvtx_verbosity
        persistent_cache_limit profiler report_to_profiler set_all_tensors_debug_state set_aux_streams set_communicator
        set_debug_listener set_device_memory set_input_consumed_event set_input_shape set_optimization_profile_async
        set_output_allocator set_tensor_address set_tensor_debug_state temporary_allocator
        unfused_tensors_debug_state update_device_memory_size_for_shapes""",
    "Runtime": """DLA_core deserialize_cuda_engine engine_host_code_allowed error_recorder get_plugin_registry
        gpu_allocator load_runtime logger max_threads num_DLA_cores tempfile_control_flags temporary_directory""",
    "Refitter": """error_recorder get_all get_all_weights get_dynamic_range get_missing get_missing_weights
        get_named_weights get_tensors_with_dynamic_range get_weights_prototype logger max_threads refit_cuda_engine
        refit_cuda_engine_async set_dynamic_range set_named_weights set_weights unset_named_weights
        weights_validation""",
    "OnnxParser": """clear_errors clear_flag flags get_error get_flag get_layer_output_tensor get_subgraph_nodes
        get_used_vc_plugin_libraries is_subgraph_supported load_initializer load_model_proto num_errors num_subgraphs
        parse parse_from_file parse_model_proto parse_with_weight_descriptors set_builder_config set_flag
        supports_model supports_model_v2 supports_operator""",
    "OnnxParserRefitter": "load_initializer load_model_proto refit_from_bytes refit_from_file refit_model_proto",
    "ParserError": "code desc file func line local_function_stack local_function_stack_size node node_name",
    "EngineInspector": "error_recorder execution_context get_engine_information get_layer_information",
    "ITimingCache": "combine query queryKeys reset serialize update",
    "IPluginRegistry": """acquire_plugin_resource all_creators all_creators_recursive deregister_creator
        deregister_library error_recorder get_creator get_plugin_creator load_library parent_search_enabled
        plugin_creator_list register_creator release_plugin_resource""",
    "IPluginCreator": "create_plugin deserialize_plugin interface_info tensorrt_version",
    "IPluginCreatorV3One": "api_language create_plugin interface_info",
    "plugin": """AutoTuneCombination KernelLaunchParams PluginDef Shape ShapeExpr ShapeExprs SizeTensorDesc SymExpr
        SymInt32 SymIntExprs Tensor TensorDesc aot_impl autotune cdiv from_shape_expr impl max min op register
        size_tensor""",
}
LAYERS = """Activation Assertion AttentionBoundary AttentionInput AttentionOutput Cast Concatenation Condition Constant
    Convolution Cumulative Deconvolution Dequantize DistCollective DynamicQuantize Einsum ElementWise Fill
    Gather GridSample Identity IfConditionalBoundary IfConditionalInput IfConditionalOutput Iterator KVCacheUpdate LRN
    LoopBoundary LoopOutput MatrixMultiply MoE NMS NonZero Normalization OneHot Padding ParametricReLU PluginV2 PluginV3
    Pooling Quantize RNNv2 RaggedSoftMax Recurrence Reduce Resize ReverseSequence RotaryEmbedding Scale Scatter Select
    Shape Shuffle Slice SoftMax Squeeze TopK TripLimit Unary Unsqueeze FullyConnected"""


@pytest.mark.parametrize("owner", NAMES)
def test_every_name_exists(owner):
    assert [name for name in NAMES[owner].split() if not hasattr(getattr(trt, owner) if owner else trt, name)] == []


def test_every_layer_class_exists():
    assert all(issubclass(getattr(trt, f"I{name}Layer"), trt.ILayer) for name in LAYERS.split())


def test_what_is_absent_names_itself_when_it_is_used():
    job = Job()
    assert job.parse(relu("1"))
    engine = job.engine()
    for name, use in {
        "add_moe": lambda: job.network.add_moe(None, None, None),
        "CaffeParser": trt.CaffeParser,
        "weight_streaming_budget_v2": lambda: edit(engine, weight_streaming_budget_v2=1),
        "load_runtime": lambda: trt.Runtime(job.log).load_runtime("lean.so"),
    }.items():
        with pytest.raises(NotImplementedError, match=name):
            use()
    assert not job.network.mark_unfused_tensors_as_debug_tensors()
    job.log.has_error("markUnfusedTensorsAsDebugTensors")


def test_every_attribute_of_a_layer_can_be_read():
    job = Job()
    body = "c = Conv(x, w)  s = Softmax(c)  y, a, b, d = EfficientNMS_TRT(boxes, scores)  z = Erf(s)"
    inputs = "float[1, 2, 4, 4] x, float[1, 3, 4] boxes, float[1, 3, 2] scores"
    assert job.parse(parse(f"({inputs}) => (int32[1, 1] y, float[1, 2, 4, 4] z) {{ {body} }}", w=random(2, 2, 1, 1)))
    x, loop = job.network.get_input(0), job.network.add_loop()
    typed = [
        loop.add_iterator(x),
        job.network.add_if_conditional().add_input(x),
        job.network.add_resize(x),
        job.network.add_fill((2,), trt.FillOperation.LINSPACE),
        job.network.add_rnn_v2(x, 1, 2, 4, trt.RNNOperation.GRU),
        job.network.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, True),
        job.network.add_normalization_v2(x, x, x, 8),
    ]
    for layer in [*job.network, *typed]:
        if layer.type == trt.LayerType.PLUGIN_V2:
            layer.__class__ = trt.IPluginV2Layer
        assert all(hasattr(layer, name) for name in dir(layer))
    assert (typed[0].loop, typed[-1].is_v2) == (loop, True)


@pytest.mark.parametrize(
    ("given", "kind", "wanted"),
    [(b"ab", "CHAR", np.int8([97, 98])), ("ab", "CHAR", np.int8([97, 98])), ([1.5], "FLOAT32", np.float32([1.5]))],
)
def test_a_fields_data_is_an_array(given, kind, wanted):
    np.testing.assert_array_equal(
        trt.PluginField("f", given, getattr(trt.PluginFieldType, kind)).data, wanted, strict=True
    )


def test_a_resize_at_its_defaults_keeps_the_shape():
    job, x = Job(), random(1, 2, 3)
    np.testing.assert_array_equal(run(job.engine(job.network.add_resize(job.input(x))), x)[0], x)


def test_a_fill_takes_lists():
    job = Job()
    layer = edit(job.network.add_fill((2, 2), trt.FillOperation.LINSPACE), alpha=[1000], beta=[10, 1])
    assert run(job.engine(layer))[0].tolist() == [[1000, 1001], [1010, 1011]]


def test_tensorrts_libraries_load_by_name_once_it_is_installed():
    program = """import ctypes, camshaft.trt
camshaft.trt.install()
import tensorrt.plugin
assert ctypes.CDLL("libnvinfer_plugin.so").initLibNvInferPlugins(None, b"")
assert ctypes.CDLL("libnvinfer.so").getPluginRegistry and ctypes.CDLL("libnvonnxparser.so")
print(tensorrt.get_plugin_registry().get_creator("EfficientNMS_TRT", "1").name)"""
    assert python("-c", program).stdout == "EfficientNMS_TRT\n"


def test_the_headers_compile_together_as_cpp11():
    folder = ROOT / "compat/tensorrt/include"
    source = "".join(f"#include <{header.name}>\n" for header in sorted(folder.glob("*.h")))
    call("c++", "-std=c++11", "-Wall", "-Werror", "-fsyntax-only", "-I", folder, "-x", "c++", "-", input=source)
