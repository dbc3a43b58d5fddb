// Every enumeration, in one list from which the declarations, the names in messages and Python's enums all come.
#pragma once

#include <cstdint>

// An alias follows the enumerator that it stands for.
// clang-format off
#define CAMSHAFT_TRT_ENUMS(E) \
  E(DataType, kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0) \
  E(BuilderFlag, kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32, kSPARSE_WEIGHTS, \
    kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO, kREJECT_EMPTY_ALGORITHMS, \
    kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS, kBF16, kDISABLE_COMPILATION_CACHE, \
    kSTRIP_PLAN, kWEIGHTLESS = kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, \
    kSTRICT_NANS, kMONITOR_MEMORY, kFP4, kEDITABLE_TIMING_CACHE, kDISTRIBUTIVE_INDEPENDENCE, kSTRICT_TYPES, \
    kENABLE_TACTIC_HEURISTIC) \
  E(NetworkDefinitionCreationFlag, kEXPLICIT_BATCH, kSTRONGLY_TYPED, kPREFER_JIT_PYTHON_PLUGINS, \
    kPREFER_AOT_PYTHON_PLUGINS, kEXPLICIT_PRECISION) \
  E(MemoryPoolType, kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM, \
    kTACTIC_SHARED_MEMORY) \
  E(TensorIOMode, kNONE, kINPUT, kOUTPUT) \
  E(TensorLocation, kDEVICE, kHOST) \
  E(DeviceType, kGPU, kDLA) \
  E(TensorFormat, kLINEAR, kNCHW = kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC, kDLA_LINEAR, \
    kDLA_HWC4, kHWC16, kDHWC) \
  E(ProfilingVerbosity, kLAYER_NAMES_ONLY, kDEFAULT = kLAYER_NAMES_ONLY, kNONE, kDETAILED, kVERBOSE = kDETAILED) \
  E(TacticSource, kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS) \
  E(PreviewFeature, kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03, kRUNTIME_ACTIVATION_RESIZE_10_10, \
    kFASTER_DYNAMIC_SHAPES_0805, kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805, kMULTIDEVICE_RUNTIME_10_16) \
  E(LayerType, kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION, kCONCATENATION, \
    kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY, kRAGGED_SOFTMAX, \
    kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT, kRECURRENCE, kITERATOR, \
    kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION, kCONDITIONAL_INPUT, kCONDITIONAL_OUTPUT, \
    kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE, kNORMALIZATION, \
    kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE, kCUMULATIVE, kDYNAMIC_QUANTIZE, kFULLY_CONNECTED, kRNN_V2, kSLICE_ASSIGN, \
    kONNX_NODE, kATTENTION_INPUT, kATTENTION_OUTPUT, kROTARY_EMBEDDING, kKVCACHE_UPDATE, kMOE, kDIST_COLLECTIVE) \
  E(ActivationType, kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP, kHARD_SIGMOID, \
    kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH) \
  E(ElementWiseOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR, kEQUAL, kGREATER, \
    kLESS) \
  E(UnaryOperation, kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN, kACOS, kATAN, \
    kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN) \
  E(ReduceOperation, kSUM, kPROD, kMAX, kMIN, kAVG, kNONE) \
  E(TopKOperation, kMAX, kMIN) \
  E(MatrixOperation, kNONE, kTRANSPOSE, kVECTOR) \
  E(PoolingType, kMAX, kAVERAGE, kMAX_AVERAGE_BLEND) \
  E(ScaleMode, kUNIFORM, kCHANNEL, kELEMENTWISE) \
  E(PaddingMode, kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER, kCAFFE_ROUND_DOWN, \
    kCAFFE_ROUND_UP) \
  E(SampleMode, kSTRICT_BOUNDS, kDEFAULT = kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT) \
  E(InterpolationMode, kNEAREST, kLINEAR, kCUBIC) \
  E(ResizeCoordinateTransformation, kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL) \
  E(ResizeSelector, kFORMULA, kUPPER) \
  E(ResizeRoundMode, kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL) \
  E(GatherMode, kDEFAULT, kELEMENT, kND) \
  E(ScatterMode, kELEMENT, kND) \
  E(FillOperation, kLINSPACE, kRANDOM_UNIFORM, kRANDOM_NORMAL) \
  E(LoopOutput, kLAST_VALUE, kCONCATENATE, kREVERSE) \
  E(TripLimit, kCOUNT, kWHILE) \
  E(BoundingBoxFormat, kCORNER_PAIRS, kCENTER_SIZES) \
  E(CumulativeOperation, kSUM) \
  E(RNNOperation, kRELU, kTANH, kLSTM, kGRU) \
  E(RNNDirection, kUNIDIRECTION, kBIDIRECTION) \
  E(RNNInputMode, kLINEAR, kSKIP) \
  E(RNNGateType, kINPUT, kOUTPUT, kFORGET, kUPDATE, kRESET, kCELL, kHIDDEN) \
  E(AttentionNormalizationOp, kNONE, kSOFTMAX) \
  E(AttentionIOForm, kPADDED_BHND, kPACKED_NHD) \
  E(CausalMaskKind, kNONE, kUPPER_LEFT, kLOWER_RIGHT) \
  E(KVCacheMode, kLINEAR) \
  E(MoEActType, kNONE, kSILU) \
  E(CollectiveOperation, kALL_REDUCE, kALL_GATHER, kBROADCAST, kREDUCE, kREDUCE_SCATTER, kALL_TO_ALL, kGATHER, \
    kSCATTER) \
  E(APILanguage, kCPP, kPYTHON) \
  E(EngineStat, kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE) \
  E(PluginVersion, kV2, kV2_EXT, kV2_IOEXT, kV2_DYNAMICEXT, kV2_DYNAMICEXT_PYTHON) \
  E(PluginCreatorVersion, kV1, kV1_PYTHON) \
  E(QuickPluginCreationRequest, kUNKNOWN, kPREFER_JIT, kPREFER_AOT, kSTRICT_JIT, kSTRICT_AOT) \
  E(PluginArgType, kINT) \
  E(PluginArgDataType, kINT8, kINT16, kINT32) \
  E(CalibrationAlgoType, kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2, kMINMAX_CALIBRATION) \
  E(QuantizationFlag, kCALIBRATE_BEFORE_FUSION) \
  E(PluginFieldType, kFLOAT16, kFLOAT32, kFLOAT64, kINT8, kINT16, kINT32, kCHAR, kDIMS, kUNKNOWN, kBF16, kINT64, \
    kFP8, kINT4, kFP4) \
  E(DimensionOperation, kSUM, kPROD, kMAX, kMIN, kSUB, kEQUAL, kLESS, kFLOOR_DIV, kCEIL_DIV) \
  E(PluginCapabilityType, kCORE, kBUILD, kRUNTIME) \
  E(TensorRTPhase, kBUILD, kRUNTIME) \
  E(WeightsRole, kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY) \
  E(SerializationFlag, kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT) \
  E(TempfileControlFlag, kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES) \
  E(SeekPosition, kSET, kCUR, kEND) \
  E(AllocatorFlag, kRESIZABLE) \
  E(LayerInformationFormat, kONELINE, kJSON) \
  E(OptProfileSelector, kMIN, kOPT, kMAX) \
  E(ExecutionContextAllocationStrategy, kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED) \
  E(EngineCapability, kSTANDARD, kDEFAULT = kSTANDARD, kSAFETY, kSAFE_GPU = kSAFETY, kDLA_STANDALONE, \
    kSAFE_DLA = kDLA_STANDALONE) \
  E(HardwareCompatibilityLevel, kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY) \
  E(RuntimePlatform, kSAME_AS_BUILD, kWINDOWS_AMD64) \
  E(TilingOptimizationLevel, kNONE, kFAST, kMODERATE, kFULL) \
  E(ErrorCode, kSUCCESS, kUNSPECIFIED_ERROR, kINTERNAL_ERROR, kINVALID_ARGUMENT, kINVALID_CONFIG, kFAILED_ALLOCATION, \
    kFAILED_INITIALIZATION, kFAILED_EXECUTION, kFAILED_COMPUTATION, kINVALID_STATE, kUNSUPPORTED_STATE)
// clang-format on

namespace nvinfer1 {

template <class Enum>
struct EnumTraits;

#define CAMSHAFT_TRT_DECLARE_ENUM(Name, ...)                  \
  enum class Name : int32_t { __VA_ARGS__ };                  \
  template <>                                                 \
  struct EnumTraits<Name> {                                   \
    enum { __VA_ARGS__, kCount };                             \
    static char const* enumerators() { return #__VA_ARGS__; } \
  };
CAMSHAFT_TRT_ENUMS(CAMSHAFT_TRT_DECLARE_ENUM)
#undef CAMSHAFT_TRT_DECLARE_ENUM

template <class Enum>
constexpr int32_t EnumMax() noexcept {
  return EnumTraits<Enum>::kCount;
}

using PluginFormat = TensorFormat;
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;

using AllocatorFlags = uint32_t;
using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using QuantizationFlags = uint32_t;
using SerializationFlags = uint32_t;
using TacticSources = uint32_t;
using TempfileControlFlags = uint32_t;
using TensorFormats = uint32_t;

}  // namespace nvinfer1
