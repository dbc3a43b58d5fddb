#include "c_api/engine.h"

#include <algorithm>

#include "api/state.h"
#include "c_api/options.h"
#include "c_api/status.h"
#include "camshaft/batching.h"
#include "camshaft/state.h"

namespace camshaft::c_api {
namespace {

std::vector<int64_t> largest_input(const Engine& engine, const TensorInfo& input) {
  std::vector<int64_t> largest = input.shape;
  for (const Profile& profile : engine.profiles()) {
    const auto range = profile.find(input.name);
    if (range == profile.end() || range->second.max.size() != largest.size()) return input.shape;
    for (size_t axis = 0; axis < largest.size(); ++axis)
      largest[axis] = std::max(largest[axis], range->second.max[axis]);
  }
  return largest;
}

bool checks_overflow(const core::Compiled& compiled) {
  if (!compiled.plan) return true;  // Any form that it builds later may.
  const auto is_guarded = [](const core::ProfilePlan& plan) { return !plan.guard.checkpoints.empty(); };
  return std::ranges::any_of(compiled.plan->profile_plans, is_guarded);
}

int32_t gpu_of(const DeviceInfo& device) {
  constexpr std::string_view kPrefix = "cuda:";
  return device.id.starts_with(kPrefix) ? std::stoi(device.id.substr(kPrefix.size())) : CAMSHAFT_CPU;
}

template <class Make>
CamshaftStatus* create_engine(CamshaftEngine** engine, const Make& make) {
  return create(engine, "engine", [&] { return new CamshaftEngine{std::make_shared<DescribedEngine>(make())}; });
}

}  // namespace

DescribedEngine::DescribedEngine(Engine made) : engine(std::move(made)) {
  for (const TensorInfo& input : engine.inputs()) inputs.add(input, largest_input(engine, input));
  for (const TensorInfo& output : engine.outputs()) outputs.add(output, engine.largest_shape(output.name));
  for (const StateInfo& tensor : engine.state_tensors()) state.add(tensor, tensor.shape);
  const DeviceInfo& device = engine.device();
  const bool checks = checks_overflow(*engine.impl().compiled);
  info = {gpu_of(device), device.name.c_str(), inputs.size(), outputs.size(), state.size(), checks};
}

}  // namespace camshaft::c_api

using namespace camshaft::c_api;

CamshaftStatus* camshaft_build_file(const char* path, const CamshaftOptions* options,
                                    CamshaftEngine** engine) noexcept {
  return create_engine(
      engine, [&] { return camshaft::build(std::string(given(path, "path")), read_options(options, Purpose::build)); });
}

CamshaftStatus* camshaft_build_bytes(const void* onnx, size_t bytes, const char* folder, const CamshaftOptions* options,
                                     CamshaftEngine** engine) noexcept {
  return create_engine(engine, [&] {
    return camshaft::build(bytes_of(onnx, bytes, "onnx"), read_options(options, Purpose::build), folder ? folder : "");
  });
}

CamshaftStatus* camshaft_load_file(const char* path, const CamshaftOptions* options, CamshaftEngine** engine) noexcept {
  return create_engine(
      engine, [&] { return camshaft::load(std::string(given(path, "path")), read_options(options, Purpose::load)); });
}

CamshaftStatus* camshaft_load_bytes(const void* plan, size_t bytes, const CamshaftOptions* options,
                                    CamshaftEngine** engine) noexcept {
  return create_engine(
      engine, [&] { return camshaft::load(bytes_of(plan, bytes, "plan"), read_options(options, Purpose::load)); });
}

CamshaftStatus* camshaft_engine_save(const CamshaftEngine* engine, const char* path) noexcept {
  return guarded([&] { given(engine, "engine")->described->engine.save(given(path, "path")); });
}

void camshaft_engine_release(CamshaftEngine* engine) noexcept { delete engine; }

const CamshaftEngineInfo* camshaft_engine_info(const CamshaftEngine* engine) noexcept {
  return engine != nullptr ? &engine->described->info : nullptr;
}

const CamshaftTensorInfo* camshaft_engine_input(const CamshaftEngine* engine, size_t index) noexcept {
  return engine != nullptr ? engine->described->inputs.find(index) : nullptr;
}

const CamshaftTensorInfo* camshaft_engine_output(const CamshaftEngine* engine, size_t index) noexcept {
  return engine != nullptr ? engine->described->outputs.find(index) : nullptr;
}

const CamshaftTensorInfo* camshaft_engine_state(const CamshaftEngine* engine, size_t index) noexcept {
  return engine != nullptr ? engine->described->state.find(index) : nullptr;
}

CamshaftStatus* camshaft_engine_check_batchable(const CamshaftEngine* engine) noexcept {
  return guarded([&] {
    const std::string why = camshaft::why_not_batchable(given(engine, "engine")->described->engine);
    if (!why.empty()) throw camshaft::Error(why);
  });
}
