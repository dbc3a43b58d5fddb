/* Camshaft for C99 and for other languages. A program built against this header runs with every later library of the
 * same CAMSHAFT_ABI_VERSION.
 *
 * A function that can fail returns a status: null for success, else one that the caller releases. Handles may be
 * released in any order, and releasing null does nothing. What a function returns by const pointer belongs to the
 * handle that was asked, and later versions may add fields at its end. */
#ifndef CAMSHAFT_C_API_H
#define CAMSHAFT_C_API_H

#include <stddef.h>
#include <stdint.h>

#define CAMSHAFT_ABI_VERSION 1

#ifdef __cplusplus
#define CAMSHAFT_NOEXCEPT noexcept
extern "C" {
#else
#define CAMSHAFT_NOEXCEPT
#endif
#pragma GCC visibility push(default)

typedef struct CamshaftStatus CamshaftStatus;
typedef struct CamshaftEngine CamshaftEngine;
typedef struct CamshaftContext CamshaftContext;
typedef struct CamshaftState CamshaftState;
typedef struct CamshaftSupport CamshaftSupport;
typedef struct CamshaftStream CamshaftStream;
typedef struct CamshaftBuffer CamshaftBuffer;

uint32_t camshaft_abi_version(void) CAMSHAFT_NOEXCEPT;
const char* camshaft_version(void) CAMSHAFT_NOEXCEPT;

/* Statuses */

typedef int32_t CamshaftCode;
enum {
  CAMSHAFT_OK = 0,
  CAMSHAFT_INVALID = 1,  /* An argument, model, plan or input is refused. */
  CAMSHAFT_OVERFLOW = 2, /* A value did not fit FP16 or BF16. The context still works. */
  CAMSHAFT_OUT_OF_MEMORY = 3,
  CAMSHAFT_DEVICE_FAILED = 4,
  CAMSHAFT_CANCELLED = 5,
  CAMSHAFT_INTERNAL = 6
};

CamshaftCode camshaft_status_code(const CamshaftStatus* status) CAMSHAFT_NOEXCEPT;
const char* camshaft_status_message(const CamshaftStatus* status) CAMSHAFT_NOEXCEPT;
void camshaft_status_release(CamshaftStatus* status) CAMSHAFT_NOEXCEPT;

/* Tensors */

/* The numbers are those of ONNX's TensorProto.DataType. */
typedef int32_t CamshaftType;
enum {
  CAMSHAFT_FLOAT32 = 1,
  CAMSHAFT_UINT8 = 2,
  CAMSHAFT_INT8 = 3,
  CAMSHAFT_UINT16 = 4,
  CAMSHAFT_INT16 = 5,
  CAMSHAFT_INT32 = 6,
  CAMSHAFT_INT64 = 7,
  CAMSHAFT_BOOL = 9,
  CAMSHAFT_FLOAT16 = 10,
  CAMSHAFT_FLOAT64 = 11,
  CAMSHAFT_UINT32 = 12,
  CAMSHAFT_UINT64 = 13,
  CAMSHAFT_BFLOAT16 = 16,
  CAMSHAFT_FLOAT8_E4M3 = 17,
  CAMSHAFT_FLOAT8_E5M2 = 19
};

/* An element's bytes, or zero for a number that is no type. */
size_t camshaft_type_size(CamshaftType type) CAMSHAFT_NOEXCEPT;

typedef int32_t CamshaftMemory;
enum { CAMSHAFT_HOST = 0, CAMSHAFT_DEVICE = 1 };

/* An array that somebody else owns. */
typedef struct CamshaftTensor {
  CamshaftType type;
  CamshaftMemory memory;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null means dense and row-major. */
  void* data;
} CamshaftTensor;

typedef struct CamshaftTensorInfo {
  const char* name;
  CamshaftType type;
  size_t rank;
  const int64_t* shape;         /* -1 where the size is dynamic. */
  const char* const* dim_names; /* A name or formula for each dynamic size, else "". */
  const int64_t* largest;       /* The most that each size can be, or -1 where no bound is known. */
} CamshaftTensorInfo;

/* Options */

/* One of the build options, as text: {"precision", "fp16"}. */
typedef struct CamshaftSetting {
  const char* name;
  const char* value;
} CamshaftSetting;

/* One set of inputs, on the host. */
typedef struct CamshaftSample {
  size_t count;
  const char* const* names;
  const CamshaftTensor* tensors;
} CamshaftSample;

typedef int32_t CamshaftSeverity;
enum { CAMSHAFT_VERBOSE = 0, CAMSHAFT_INFO = 1, CAMSHAFT_WARNING = 2 };

/* Start from CAMSHAFT_OPTIONS_INIT. A field that is zero, or lies beyond `size`, has its default. */
typedef struct CamshaftOptions {
  size_t size;
  const CamshaftSetting* settings;
  size_t setting_count;
  /* To calibrate on, and to measure the error on. */
  const CamshaftSample* samples;
  size_t sample_count;

  /* The callbacks' first argument. */
  void* user_data;
  /* By default, warnings go to standard error. */
  void (*log)(void* user_data, CamshaftSeverity severity, const char* message);
  /* Returning zero stops the build with CAMSHAFT_CANCELLED. `total` is zero where it is not known. */
  int32_t (*progress)(void* user_data, const char* phase, size_t done, size_t total);
  /* Both or neither. They give the engine its GPU memory, from any thread, until it and its contexts and states are
   * released. The memory is 256-byte aligned and ready for any stream; null means that there is no room. The GPU has
   * finished with what is given back. */
  void* (*allocate)(void* user_data, int32_t gpu, size_t bytes);
  void (*deallocate)(void* user_data, int32_t gpu, void* data);
} CamshaftOptions;

#define CAMSHAFT_OPTIONS_INIT \
  { sizeof(CamshaftOptions), 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Refuses what a build would refuse in the options alone. Wherever options are taken, null means the defaults. */
CamshaftStatus* camshaft_check_options(const CamshaftOptions* options) CAMSHAFT_NOEXCEPT;

/* Devices. A `gpu` is the N of "cuda:N", or CAMSHAFT_CPU. */

enum { CAMSHAFT_CPU = -1 };

int32_t camshaft_gpu_count(void) CAMSHAFT_NOEXCEPT;

typedef int32_t CamshaftBufferKind;
enum { CAMSHAFT_ON_DEVICE = 0, CAMSHAFT_PINNED = 1 };

/* 256-byte aligned, with any contents. For the CPU, both kinds are ordinary memory. */
CamshaftStatus* camshaft_buffer_create(int32_t gpu, CamshaftBufferKind kind, size_t bytes,
                                       CamshaftBuffer** buffer) CAMSHAFT_NOEXCEPT;
void* camshaft_buffer_data(const CamshaftBuffer* buffer) CAMSHAFT_NOEXCEPT;
void camshaft_buffer_release(CamshaftBuffer* buffer) CAMSHAFT_NOEXCEPT;

/* For callers with no CUDA runtime, and one thread at a time. It does not wait for the default stream. The CPU's does
 * its work at once. */
CamshaftStatus* camshaft_stream_create(int32_t gpu, CamshaftStream** stream) CAMSHAFT_NOEXCEPT;
/* Uses a cudaStream_t that stays the caller's. */
CamshaftStatus* camshaft_stream_borrow(int32_t gpu, void* handle, CamshaftStream** stream) CAMSHAFT_NOEXCEPT;
/* The cudaStream_t, or null for the CPU. */
void* camshaft_stream_handle(const CamshaftStream* stream) CAMSHAFT_NOEXCEPT;
/* Enqueues a copy. A GPU's stream copies between any two kinds of memory. */
CamshaftStatus* camshaft_stream_copy(CamshaftStream* stream, void* target, const void* source,
                                     size_t bytes) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_stream_wait(CamshaftStream* stream) CAMSHAFT_NOEXCEPT;
void camshaft_stream_release(CamshaftStream* stream) CAMSHAFT_NOEXCEPT;

/* Which nodes of an ONNX model Camshaft can build ahead of their first run. Each node is judged with its types and
 * attributes. After one that is refused, the types come from the model's value_info. */

/* External weights are looked for in `folder`, and refused if that is null. Of the options, it heeds "shapes". */
CamshaftStatus* camshaft_support_query(const void* onnx, size_t bytes, const char* folder,
                                       const CamshaftOptions* options, CamshaftSupport** support) CAMSHAFT_NOEXCEPT;
size_t camshaft_support_node_count(const CamshaftSupport* support) CAMSHAFT_NOEXCEPT;
/* For a node of the main graph, in the file's order: null if it is taken, else the reason. */
const char* camshaft_support_why_not(const CamshaftSupport* support, size_t node) CAMSHAFT_NOEXCEPT;
/* The type of an input or a node's result. Null unless it could be an engine's input or output. */
const CamshaftTensorInfo* camshaft_support_value(const CamshaftSupport* support, const char* name) CAMSHAFT_NOEXCEPT;
void camshaft_support_release(CamshaftSupport* support) CAMSHAFT_NOEXCEPT;

/* Engines. They are immutable, and threads may share one. */

typedef struct CamshaftEngineInfo {
  int32_t gpu;
  const char* device_name;
  size_t input_count, output_count, state_count;
  /* Whether runs are checked for an FP16 or BF16 overflow. An input that is not finite can hide one. */
  int32_t checks_overflow;
} CamshaftEngineInfo;

CamshaftStatus* camshaft_build_file(const char* path, const CamshaftOptions* options,
                                    CamshaftEngine** engine) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_build_bytes(const void* onnx, size_t bytes, const char* folder, const CamshaftOptions* options,
                                     CamshaftEngine** engine) CAMSHAFT_NOEXCEPT;
/* The file may be replaced or removed afterwards, but not written into. */
CamshaftStatus* camshaft_load_file(const char* path, const CamshaftOptions* options,
                                   CamshaftEngine** engine) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_load_bytes(const void* plan, size_t bytes, const CamshaftOptions* options,
                                    CamshaftEngine** engine) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_engine_save(const CamshaftEngine* engine, const char* path) CAMSHAFT_NOEXCEPT;
void camshaft_engine_release(CamshaftEngine* engine) CAMSHAFT_NOEXCEPT;

const CamshaftEngineInfo* camshaft_engine_info(const CamshaftEngine* engine) CAMSHAFT_NOEXCEPT;
/* Null for an index past the last. */
const CamshaftTensorInfo* camshaft_engine_input(const CamshaftEngine* engine, size_t index) CAMSHAFT_NOEXCEPT;
const CamshaftTensorInfo* camshaft_engine_output(const CamshaftEngine* engine, size_t index) CAMSHAFT_NOEXCEPT;
const CamshaftTensorInfo* camshaft_engine_state(const CamshaftEngine* engine, size_t index) CAMSHAFT_NOEXCEPT;
/* Succeeds where the graph proves that requests can be joined along their first axis. Else it names the obstacle. */
CamshaftStatus* camshaft_engine_check_batchable(const CamshaftEngine* engine) CAMSHAFT_NOEXCEPT;

/* State: the tensors that last from run to run, for one stream of runs. Use it in one run at a time. */

CamshaftStatus* camshaft_state_create(const CamshaftEngine* engine, CamshaftState** state) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_state_reset(CamshaftState* state) CAMSHAFT_NOEXCEPT;
/* The positions that its growing tensors hold. */
CamshaftStatus* camshaft_state_length(const CamshaftState* state, int64_t* length) CAMSHAFT_NOEXCEPT;
/* A copy on the host, which is valid until this is next called on the state. */
CamshaftStatus* camshaft_state_get(CamshaftState* state, size_t index, CamshaftTensor* tensor) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_state_set(CamshaftState* state, size_t index, const CamshaftTensor* tensor) CAMSHAFT_NOEXCEPT;
void camshaft_state_release(CamshaftState* state) CAMSHAFT_NOEXCEPT;

/* Contexts: one caller's bindings and activation memory. Use one from one thread at a time. */

CamshaftStatus* camshaft_context_create(const CamshaftEngine* engine, CamshaftContext** context) CAMSHAFT_NOEXCEPT;
void camshaft_context_release(CamshaftContext* context) CAMSHAFT_NOEXCEPT;

/* The data must stay valid until the run ends. The shape and strides are copied. */
CamshaftStatus* camshaft_context_set_input(CamshaftContext* context, size_t index,
                                           const CamshaftTensor* tensor) CAMSHAFT_NOEXCEPT;
/* Sends an output to a dense buffer. Null returns it to the context's own memory. */
CamshaftStatus* camshaft_context_set_output(CamshaftContext* context, size_t index, void* data, size_t bytes,
                                            CamshaftMemory memory) CAMSHAFT_NOEXCEPT;
CamshaftStatus* camshaft_context_set_state(CamshaftContext* context, CamshaftState* state) CAMSHAFT_NOEXCEPT;
/* For the inputs now bound, with -1 for a size that depends on data. It is valid until the next call on the context. */
CamshaftStatus* camshaft_context_output_shape(CamshaftContext* context, size_t index, const int64_t** shape,
                                              size_t* rank) CAMSHAFT_NOEXCEPT;

/* Runs and waits. */
CamshaftStatus* camshaft_context_run(CamshaftContext* context) CAMSHAFT_NOEXCEPT;
/* Enqueues a run on a cudaStream_t. The CPU ignores the stream and runs at once. */
CamshaftStatus* camshaft_context_enqueue(CamshaftContext* context, void* stream) CAMSHAFT_NOEXCEPT;
/* Waits for enqueued runs, and fails if one of them met a bad index or an overflow. */
CamshaftStatus* camshaft_context_check(CamshaftContext* context) CAMSHAFT_NOEXCEPT;
/* The result of the last run, or of one just enqueued. It is dense, and valid until the next run. */
CamshaftStatus* camshaft_context_output(const CamshaftContext* context, size_t index,
                                        CamshaftTensor* tensor) CAMSHAFT_NOEXCEPT;

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
