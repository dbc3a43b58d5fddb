// The part of Triton's back-end interface, version 1.19, that is called here. The server defines these functions.
#pragma once

#include <cstddef>
#include <cstdint>

namespace camshaft::hosts::triton {

struct Error;
struct Message;
struct Backend;
struct BackendAttribute;
struct ModelHandle;
struct InstanceHandle;
struct RequestHandle;
struct InputHandle;
struct Response;
struct OutputHandle;

enum class ErrorCode : int { internal = 1, invalid_argument = 3, unavailable = 4 };
enum class LogLevel : int { info, warning, error, verbose };
enum class MemoryType : int { cpu, pinned, gpu };
enum class InstanceKind : int { automatic, cpu, gpu, model };
enum class DataType : int { invalid, boolean, u8, u16, u32, u64, i8, i16, i32, i64, f16, f32, f64, bytes, bf16 };

constexpr uint32_t kMajorVersion = 1, kConfigVersion = 1, kFinalResponse = 1, kReleaseAll = 1;

#pragma GCC visibility push(default)
extern "C" {
Error* TRITONSERVER_ErrorNew(ErrorCode, const char* message);
const char* TRITONSERVER_ErrorMessage(Error*);
void TRITONSERVER_ErrorDelete(Error*);
Error* TRITONSERVER_LogMessage(LogLevel, const char* file, int line, const char* message);
Error* TRITONSERVER_MessageNewFromSerializedJson(Message**, const char* text, size_t size);
Error* TRITONSERVER_MessageSerializeToJson(Message*, const char** text, size_t* size);
Error* TRITONSERVER_MessageDelete(Message*);

Error* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
Error* TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(BackendAttribute*, InstanceKind, uint64_t count,
                                                               const uint64_t* devices, uint64_t device_count);

Error* TRITONBACKEND_ModelName(ModelHandle*, const char** name);
Error* TRITONBACKEND_ModelVersion(ModelHandle*, uint64_t* version);
Error* TRITONBACKEND_ModelRepository(ModelHandle*, int* artifact_type, const char** folder);
Error* TRITONBACKEND_ModelConfig(ModelHandle*, uint32_t version, Message** config);
Error* TRITONBACKEND_ModelAutoCompleteConfig(ModelHandle*, bool* is_wanted);
Error* TRITONBACKEND_ModelSetConfig(ModelHandle*, uint32_t version, Message* config);
Error* TRITONBACKEND_ModelState(ModelHandle*, void** state);
Error* TRITONBACKEND_ModelSetState(ModelHandle*, void* state);

Error* TRITONBACKEND_ModelInstanceKind(InstanceHandle*, InstanceKind* kind);
Error* TRITONBACKEND_ModelInstanceDeviceId(InstanceHandle*, int32_t* device);
Error* TRITONBACKEND_ModelInstanceModel(InstanceHandle*, ModelHandle** model);
Error* TRITONBACKEND_ModelInstanceState(InstanceHandle*, void** state);
Error* TRITONBACKEND_ModelInstanceSetState(InstanceHandle*, void* state);
Error* TRITONBACKEND_ModelInstanceReportStatistics(InstanceHandle*, RequestHandle*, bool success, uint64_t start,
                                                   uint64_t compute_start, uint64_t compute_end, uint64_t end);
Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(InstanceHandle*, uint64_t rows, uint64_t start,
                                                        uint64_t compute_start, uint64_t compute_end, uint64_t end);

Error* TRITONBACKEND_RequestInput(RequestHandle*, const char* name, InputHandle** input);
Error* TRITONBACKEND_RequestOutputCount(RequestHandle*, uint32_t* count);
Error* TRITONBACKEND_RequestOutputName(RequestHandle*, uint32_t index, const char** name);
Error* TRITONBACKEND_RequestRelease(RequestHandle*, uint32_t flags);
Error* TRITONBACKEND_InputProperties(InputHandle*, const char** name, DataType* type, const int64_t** shape,
                                     uint32_t* rank, uint64_t* bytes, uint32_t* buffer_count);
Error* TRITONBACKEND_InputBuffer(InputHandle*, uint32_t index, const void** data, uint64_t* bytes, MemoryType* memory,
                                 int64_t* device);

Error* TRITONBACKEND_ResponseNew(Response** response, RequestHandle*);
Error* TRITONBACKEND_ResponseOutput(Response*, OutputHandle** output, const char* name, DataType, const int64_t* shape,
                                    uint32_t rank);
Error* TRITONBACKEND_ResponseSend(Response*, uint32_t flags, Error*);
Error* TRITONBACKEND_OutputBuffer(OutputHandle*, void** data, uint64_t bytes, MemoryType* memory, int64_t* device);

// A back end defines these.
Error* TRITONBACKEND_Initialize(Backend*);
Error* TRITONBACKEND_GetBackendAttribute(Backend*, BackendAttribute*);
Error* TRITONBACKEND_ModelInitialize(ModelHandle*);
Error* TRITONBACKEND_ModelFinalize(ModelHandle*);
Error* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle*);
Error* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle*);
Error* TRITONBACKEND_ModelInstanceExecute(InstanceHandle*, RequestHandle** requests, uint32_t count);
}
#pragma GCC visibility pop

}  // namespace camshaft::hosts::triton
