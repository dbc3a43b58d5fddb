#include "triton/server.h"

namespace camshaft::hosts::triton {
namespace {

constexpr ElementType kTypes[] = {
    {CAMSHAFT_FLOAT32, DataType::f32, "TYPE_FP32"},   {CAMSHAFT_FLOAT16, DataType::f16, "TYPE_FP16"},
    {CAMSHAFT_BFLOAT16, DataType::bf16, "TYPE_BF16"}, {CAMSHAFT_FLOAT64, DataType::f64, "TYPE_FP64"},
    {CAMSHAFT_INT8, DataType::i8, "TYPE_INT8"},       {CAMSHAFT_UINT8, DataType::u8, "TYPE_UINT8"},
    {CAMSHAFT_INT16, DataType::i16, "TYPE_INT16"},    {CAMSHAFT_UINT16, DataType::u16, "TYPE_UINT16"},
    {CAMSHAFT_INT32, DataType::i32, "TYPE_INT32"},    {CAMSHAFT_UINT32, DataType::u32, "TYPE_UINT32"},
    {CAMSHAFT_INT64, DataType::i64, "TYPE_INT64"},    {CAMSHAFT_UINT64, DataType::u64, "TYPE_UINT64"},
    {CAMSHAFT_BOOL, DataType::boolean, "TYPE_BOOL"}};

ErrorCode code_of(CamshaftCode code) {
  if (code == CAMSHAFT_INVALID || code == CAMSHAFT_OVERFLOW) return ErrorCode::invalid_argument;
  return code == CAMSHAFT_OUT_OF_MEMORY ? ErrorCode::unavailable : ErrorCode::internal;
}

}  // namespace

void check(Error* error) {
  const std::unique_ptr<Error, void (*)(Error*)> owned(error, TRITONSERVER_ErrorDelete);
  if (owned) throw Failure(TRITONSERVER_ErrorMessage(error));
}

void report(Error* error) noexcept {
  if (error == nullptr) return;
  Error* unlogged = TRITONSERVER_LogMessage(LogLevel::error, "camshaft", 0, TRITONSERVER_ErrorMessage(error));
  if (unlogged != nullptr) TRITONSERVER_ErrorDelete(unlogged);
  TRITONSERVER_ErrorDelete(error);
}

Error* current_error() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return TRITONSERVER_ErrorNew(code_of(failure.code()), failure.what());
  } catch (const std::bad_alloc&) {
    return TRITONSERVER_ErrorNew(ErrorCode::unavailable, "out of host memory");
  } catch (const std::exception& error) {
    return TRITONSERVER_ErrorNew(ErrorCode::internal, error.what());
  }
}

void log(LogLevel level, const std::string& message) {
  report(TRITONSERVER_LogMessage(level, "camshaft", 0, message.c_str()));
}

const ElementType& element_type(const CamshaftTensorInfo& tensor) {
  for (const ElementType& type : kTypes) {
    if (type.ours == tensor.type) return type;
  }
  throw Failure(in_quotes(tensor.name) + " holds 8-bit floats, which Triton has no type for");
}

}  // namespace camshaft::hosts::triton
