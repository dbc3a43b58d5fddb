#include "c_api/options.h"

#include <algorithm>
#include <cstring>

#include "c_api/status.h"
#include "c_api/tensors.h"
#include "camshaft/allocator.h"
#include "compiler/profiles.h"

namespace camshaft::c_api {
namespace {

using core::fail;

class CallersAllocator final : public DeviceAllocator {
 public:
  explicit CallersAllocator(const CamshaftOptions& options) : options_(options) {}
  void* allocate(int gpu, size_t bytes) override { return options_.allocate(options_.user_data, gpu, bytes); }
  void deallocate(int gpu, void* data) noexcept override { options_.deallocate(options_.user_data, gpu, data); }

 private:
  CamshaftOptions options_;
};

/// The caller's struct may be from an older header, or from a newer one if it leaves the new fields zero.
CamshaftOptions at_our_size(const CamshaftOptions& theirs) {
  constexpr size_t kLargest = 4096;
  const size_t size = theirs.size;
  if (size < sizeof(size_t) || size % sizeof(size_t) != 0 || size > kLargest)
    fail("the options' size is {}; start them from CAMSHAFT_OPTIONS_INIT", size);
  CamshaftOptions ours = {};
  const size_t shared = std::min(size, sizeof(ours));
  std::memcpy(&ours, &theirs, shared);
  const auto* bytes = reinterpret_cast<const char*>(&theirs);
  if (std::any_of(bytes + shared, bytes + size, [](char byte) { return byte != 0; }))
    fail("the options set a field that Camshaft {} does not have; use a newer library", camshaft_version());
  return ours;
}

Sample read_sample(const CamshaftSample& given_sample, size_t position) {
  Sample sample{{}, std::to_string(position)};
  for (size_t i = 0; i < given_sample.count; ++i) {
    TensorView view;
    read_tensor(given(given_sample.tensors, "sample->tensors")[i], view);
    if (view.memory != Memory::host) fail("sample {} is on the device, but samples must be on the host", position);
    if (std::ranges::find(view.shape, 0) == view.shape.end()) given(view.data, "sample->tensors[]->data");
    sample.inputs[given(given(given_sample.names, "sample->names")[i], "sample->names[]")] = Tensor::copy_of(view);
  }
  return sample;
}

Samples reader_of(std::span<const CamshaftSample> samples) {
  return [samples, next = size_t{0}]() mutable -> std::optional<Sample> {
    if (next == samples.size()) return std::nullopt;
    const size_t position = next++;
    return read_sample(samples[position], position);
  };
}

void read_callbacks(const CamshaftOptions& c, BuildOptions& options) {
  if (c.log != nullptr) {
    options.log = [c](Severity severity, std::string_view message) {
      c.log(c.user_data, static_cast<CamshaftSeverity>(severity), std::string(message).c_str());
    };
  }
  if (c.progress != nullptr) {
    options.progress = [c](const Progress& step) {
      return c.progress(c.user_data, std::string(step.phase).c_str(), step.done, step.total) != 0;
    };
  }
  if ((c.allocate == nullptr) != (c.deallocate == nullptr)) fail("give both allocate and deallocate, or neither");
  if (c.allocate != nullptr) options.allocator = std::make_shared<CallersAllocator>(c);
}

}  // namespace

BuildOptions read_options(const CamshaftOptions* given_options, Purpose purpose) {
  BuildOptions options;
  if (given_options == nullptr) return options;
  const CamshaftOptions c = at_our_size(*given_options);
  for (size_t i = 0; i < c.setting_count; ++i) {
    const CamshaftSetting& setting = given(c.settings, "options->settings")[i];
    apply_setting(given(setting.name, "setting->name"), given(setting.value, "setting->value"), purpose, options);
  }
  if (c.sample_count > 0) {
    if (purpose == Purpose::load) fail("samples are for building, and a plan is already built");
    options.samples = reader_of({given(c.samples, "options->samples"), c.sample_count});
  }
  read_callbacks(c, options);
  return options;
}

}  // namespace camshaft::c_api

CamshaftStatus* camshaft_check_options(const CamshaftOptions* options) noexcept {
  using namespace camshaft::c_api;
  return guarded([&] { camshaft::core::profiles_of(read_options(options, Purpose::build)); });
}
