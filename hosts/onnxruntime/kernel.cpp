#include "onnxruntime/kernel.h"

#include <algorithm>

#include "onnxruntime/lane.h"
#include "onnxruntime/memory.h"

namespace camshaft::hosts::ort {
namespace {

/// The context that this thread's run has enqueued on its lane.
thread_local Owned<CamshaftContext> unchecked;

size_t position_of(const std::vector<Ort::ConstValueInfo>& values, std::string_view name) {
  const auto found = std::ranges::find_if(values, [&](auto value) { return value && value.GetName() == name; });
  if (found == values.end()) throw Failure("the fused node lacks " + in_quotes(name), CAMSHAFT_INTERNAL);
  return found - values.begin();
}

}  // namespace

Kernel::Kernel(Owned<CamshaftEngine> engine, Ort::ConstNode fused, int32_t whole_session_gpu)
    : OrtNodeComputeInfo{},
      engine_(std::move(engine)),
      gpu_(camshaft_engine_info(engine_.get())->gpu),
      is_whole_session_(gpu_ != CAMSHAFT_CPU && gpu_ == whole_session_gpu) {
  for (size_t i = 0; const CamshaftTensorInfo* input = camshaft_engine_input(engine_.get(), i); ++i)
    inputs_.push_back(position_of(fused.GetInputs(), input->name));
  for (size_t i = 0; const CamshaftTensorInfo* output = camshaft_engine_output(engine_.get(), i); ++i)
    outputs_.push_back(position_of(fused.GetOutputs(), output->name));

  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return guarded([&] { static_cast<Kernel*>(self)->run(Ort::KernelContext(call)); });
  };
}

Owned<CamshaftContext> Kernel::borrow_context() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return make<CamshaftContext>(camshaft_context_create, engine_.get());
  }
  Owned<CamshaftContext> context = std::move(idle_.back());
  idle_.pop_back();
  return context;
}

void Kernel::give_back(Owned<CamshaftContext> context) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(context));
}

void Kernel::run(Ort::KernelContext call) {
  // A run that fails takes its context with it.
  Owned<CamshaftContext> context = borrow_context();
  std::vector<Owned<CamshaftBuffer>> copies;
  bind_inputs(context.get(), call, copies);
  std::vector<size_t> unbound;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!bind_output(context.get(), call, i)) unbound.push_back(i);
  }
  // There is a stream only where another provider shares the GPU. Its work on our inputs is on that stream.
  void* const stream = gpu_ != CAMSHAFT_CPU ? call.GetGPUComputeStream() : nullptr;
  Lane* const lane = Lane::current();
  if (is_whole_session_ && lane != nullptr && lane->is_busy() && stream == nullptr && unbound.empty()) {
    lane->wait_for_default_stream();
    check(camshaft_context_enqueue(context.get(), lane->handle()));
    unchecked = std::move(context);
    return;
  }
  if (lane != nullptr) {
    Lane::leave();
  } else if (is_whole_session_) {
    Lane::wait_for_all();
  }
  if (stream != nullptr) {
    check(camshaft_context_enqueue(context.get(), stream));
    check(camshaft_context_check(context.get()));
  } else {
    check(camshaft_context_run(context.get()));
  }
  for (const size_t i : unbound) copy_output(context.get(), call, i);
  give_back(std::move(context));
}

void Kernel::begin_session_run() const {
  unchecked = nullptr;  // From a run that ONNX Runtime abandoned.
  Lane::enter(gpu_);
}

void Kernel::end_session_run() {
  Lane::leave();
  Owned<CamshaftContext> context = std::move(unchecked);
  if (!context) return;
  check(camshaft_context_check(context.get()));
  give_back(std::move(context));
}

void Kernel::bind_inputs(CamshaftContext* context, Ort::KernelContext call,
                         std::vector<Owned<CamshaftBuffer>>& copies) const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Ort::ConstValue value = call.GetInput(inputs_[i]);
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    CamshaftTensor tensor = {};
    Ort::ThrowOnError(
        Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &tensor.shape, &tensor.rank));
    const int32_t gpu = gpu_of(value);
    tensor.type = type;
    tensor.memory = memory_on(gpu);
    tensor.data = const_cast<void*>(value.GetTensorRawData());
    if (gpu != CAMSHAFT_CPU && gpu != gpu_) {
      const size_t bytes = value.GetTensorSizeInBytes();
      copies.push_back(make<CamshaftBuffer>(camshaft_buffer_create, CAMSHAFT_CPU, CAMSHAFT_ON_DEVICE, bytes));
      void* const on_host = camshaft_buffer_data(copies.back().get());
      copy_and_wait(gpu, on_host, tensor.data, bytes, call.GetGPUComputeStream());
      tensor.data = on_host;
      tensor.memory = CAMSHAFT_HOST;
    }
    check(camshaft_context_set_input(context, i, &tensor));
  }
}

bool Kernel::bind_output(CamshaftContext* context, Ort::KernelContext call, size_t index) const {
  const std::span<const int64_t> shape = output_shape(context, index);
  if (std::ranges::find(shape, -1) == shape.end()) {
    Ort::UnownedValue value = call.GetOutput(outputs_[index], shape.data(), shape.size());
    const int32_t gpu = gpu_of(value);
    if (gpu == CAMSHAFT_CPU || gpu == gpu_) {
      check(camshaft_context_set_output(context, index, value.GetTensorMutableRawData(), value.GetTensorSizeInBytes(),
                                        memory_on(gpu)));
      return true;
    }
  }
  check(camshaft_context_set_output(context, index, nullptr, 0, CAMSHAFT_HOST));
  return false;
}

void Kernel::copy_output(const CamshaftContext* context, Ort::KernelContext call, size_t index) const {
  CamshaftTensor result;
  check(camshaft_context_output(context, index, &result));
  Ort::UnownedValue value = call.GetOutput(outputs_[index], result.shape, result.rank);
  const int32_t gpu = gpu_of(value);
  copy_and_wait(gpu != CAMSHAFT_CPU ? gpu : gpu_, value.GetTensorMutableRawData(), result.data,
                value.GetTensorSizeInBytes(), call.GetGPUComputeStream());
}

}  // namespace camshaft::hosts::ort
