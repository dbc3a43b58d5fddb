#include "triton/request.h"

#include <cstring>
#include <utility>

namespace camshaft::hosts::triton {
namespace {

int32_t gpu_of(MemoryType memory, int64_t device) {
  return memory == MemoryType::gpu ? static_cast<int32_t>(device) : CAMSHAFT_CPU;
}

/// Nothing if the sizes are negative, or their product overflows.
std::optional<size_t> checked_bytes(CamshaftType type, std::span<const int64_t> shape) {
  size_t bytes = camshaft_type_size(type);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

}  // namespace

Input Request::read_input(const CamshaftTensorInfo& info) const {
  InputHandle* handle = nullptr;
  DataType type = DataType::invalid;
  const int64_t* shape = nullptr;
  uint32_t rank = 0, piece_count = 0;
  check(TRITONBACKEND_RequestInput(handle_, info.name, &handle));
  check(TRITONBACKEND_InputProperties(handle, nullptr, &type, &shape, &rank, nullptr, &piece_count));
  if (type != element_type(info).theirs)
    throw Failure("input " + in_quotes(info.name) + " must be " + element_type(info).name);

  const bool is_scalar = info.rank == 0 && rank == 1 && shape[0] == 1;
  Input input{{shape, is_scalar ? 0 : rank}};
  for (uint32_t i = 0; i < piece_count; ++i) {
    const void* data = nullptr;
    uint64_t bytes = 0;
    MemoryType memory = MemoryType::cpu;
    int64_t device = 0;
    check(TRITONBACKEND_InputBuffer(handle, i, &data, &bytes, &memory, &device));
    input.pieces.push_back({static_cast<std::byte*>(const_cast<void*>(data)), bytes, gpu_of(memory, device)});
    input.bytes += bytes;
  }
  if (checked_bytes(info.type, input.shape) != input.bytes)
    throw Failure("input " + in_quotes(info.name) + " has " + std::to_string(input.bytes) + " bytes, unlike its shape");
  return input;
}

void Request::read() {
  const CamshaftEngineInfo& engine = *camshaft_engine_info(engine_);
  for (size_t i = 0; i < engine.input_count; ++i) inputs_.push_back(read_input(*camshaft_engine_input(engine_, i)));
  outputs_.resize(engine.output_count);
  uint32_t wanted = 0;
  check(TRITONBACKEND_RequestOutputCount(handle_, &wanted));
  for (uint32_t k = 0; k < wanted; ++k) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(handle_, k, &name));
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (std::strcmp(name, camshaft_engine_output(engine_, i)->name) == 0) outputs_[i].is_wanted = true;
    }
  }
}

const Piece& Request::place(size_t output, std::span<const int64_t> shape) {
  std::optional<Piece>& place = outputs_[output].place;
  if (place) return *place;
  if (response_ == nullptr) check(TRITONBACKEND_ResponseNew(&response_, handle_));
  const CamshaftTensorInfo& info = *camshaft_engine_output(engine_, output);
  const std::optional<size_t> bytes = checked_bytes(info.type, shape);
  if (!bytes) throw Failure("output " + in_quotes(info.name) + " would be too large");
  static constexpr int64_t kScalar[] = {1};
  if (shape.empty()) shape = kScalar;
  OutputHandle* handle = nullptr;
  check(TRITONBACKEND_ResponseOutput(response_, &handle, info.name, element_type(info).theirs, shape.data(),
                                     static_cast<uint32_t>(shape.size())));
  // An ensemble's next step heeds this wish. A client's response is on the host, unless it names CUDA shared memory.
  const int32_t gpu = camshaft_engine_info(engine_)->gpu;
  MemoryType memory = gpu == CAMSHAFT_CPU ? MemoryType::cpu : MemoryType::gpu;
  int64_t device = gpu == CAMSHAFT_CPU ? 0 : gpu;
  void* data = nullptr;
  check(TRITONBACKEND_OutputBuffer(handle, &data, *bytes, &memory, &device));
  if (data == nullptr && *bytes > 0)
    throw Failure("there is no memory for output " + in_quotes(info.name), CAMSHAFT_OUT_OF_MEMORY);
  return place.emplace(Piece{static_cast<std::byte*>(data), *bytes, gpu_of(memory, device)});
}

void Request::finish(Error* error, const Times& times) noexcept {
  report(TRITONBACKEND_ModelInstanceReportStatistics(instance_, handle_, error == nullptr, times.start,
                                                     times.compute_start, times.compute_end, times.end));
  if (response_ == nullptr) report(TRITONBACKEND_ResponseNew(&response_, handle_));
  if (response_ != nullptr) report(TRITONBACKEND_ResponseSend(response_, kFinalResponse, error));
  if (error != nullptr) TRITONSERVER_ErrorDelete(error);
  report(TRITONBACKEND_RequestRelease(std::exchange(handle_, nullptr), kReleaseAll));
}

}  // namespace camshaft::hosts::triton
