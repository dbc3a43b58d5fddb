#include "backends/cuda/cuda.h"

#include <algorithm>

#include "backends/cuda/codegen/compiler.h"
#include "backends/cuda/codegen/embedded.h"
#include "backends/cuda/driver/queue.h"
#include "backends/cuda/family.h"
#include "backends/cuda/vendor/vendor.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

const Family& family_of(const Tactic& tactic) {
  for (const auto group : {families(), vendor_families()}) {
    for (const Family* family : group) {
      if (family->name == tactic.implementation) return *family;
    }
  }
  fail("the GPU back end has no tactic \"{}\"", tactic.name());
}

const std::string& kernels_digest() {
  static const std::string digest = [] {
    Hasher hasher;
    for (const EmbeddedFile& file : embedded_files()) hasher.add(file.text);
    return hasher.digest().hex();
  }();
  return digest;
}

class GpuBackend final : public Backend {
 public:
  /// Without `device`, it only lists tactics and compiles.
  GpuBackend(DeviceInfo info, const Target& target, std::shared_ptr<const Device> device)
      : info_(std::move(info)), target_(target), device_(std::move(device)) {}

  const DeviceInfo& device() const override { return info_; }
  std::string fingerprint() const override {
    return fmt::format("{} {} x{} {}{}", info_.name, info_.architecture, target_.multiprocessors, kernels_digest(),
                       is_portable_forced() ? " portable" : "");
  }
  bool is_host() const override { return false; }
  size_t alignment() const override { return kBufferAlignment; }

  bool keeps_whole(const Op& op, std::span<const Type> inputs) const override {
    return std::any_of(families().begin(), families().end(), [&](const Family* family) {
      return family->keeps_whole != nullptr && family->keeps_whole(op, inputs, target_);
    });
  }

  std::vector<Tactic> tactics(const Problem& problem, Symbols symbols) const override {
    std::vector<Tactic> all = own_tactics(problem, symbols);
    add_vendor_tactics(problem, symbols, target_, all);
    return all;
  }
  std::string advice(const Problem& problem, Symbols symbols) const override {
    if (!target_.chip.has(Chip::kTcgen)) return "";
    return library_advice(problem, symbols, target_, own_tactics(problem, symbols));
  }

  size_t shortlist() const override { return 6; }

  size_t longest_chain() const override {
    size_t longest = 1;
    for (const Family* family : families()) longest = std::max(longest, family->longest_chain);
    return longest;
  }

  std::vector<std::string> sources(const Problem& problem, const Tactic& tactic) const override {
    std::vector<std::string> texts;
    for (const KernelSpec& spec : family_of(tactic).specs(problem, tactic, target_)) texts.push_back(spec.source());
    return texts;
  }
  std::string compile(const std::string& source) const override { return cuda::compile(source, target_); }
  std::string compiler() const override { return compiler_name(target_); }
  std::string why_unloadable(std::string_view code) const override { return cuda::why_unloadable(code); }

  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    const Device::Scope scope(gpu());
    const Family& family = family_of(request.tactic);
    return family.kernel(family.specs(request.problem, request.tactic, target_), request, gpu());
  }
  std::shared_ptr<void> allocate(size_t bytes) const override { return gpu().allocate(bytes); }
  std::unique_ptr<Queue> queue() const override { return std::make_unique<GpuQueue>(gpu()); }

 private:
  std::vector<Tactic> own_tactics(const Problem& problem, Symbols symbols) const {
    std::vector<Tactic> all;
    for (const Family* family : families()) {
      for (Tactic& tactic : family->tactics(problem, symbols, target_)) {
        tactic.implementation = family->name;
        all.push_back(std::move(tactic));
      }
    }
    return all;
  }

  const Device& gpu() const {
    if (device_ == nullptr) fail("this back end compiles for {} and has no GPU to run on", info_.architecture);
    return *device_;
  }

  DeviceInfo info_;
  Target target_;
  std::shared_ptr<const Device> device_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (int ordinal = 0; ordinal < driver().device_count; ++ordinal) all.push_back(Device::describe(ordinal));
  return all;
}

std::string why_no_device() { return driver().problem; }

std::map<std::string, double> peak_flops(const std::string& device) {
  if (!device.starts_with("cuda")) return {};
  for (int ordinal = 0; ordinal < driver().device_count; ++ordinal) {
    if (device == fmt::format("cuda:{}", ordinal)) return Device::peak_flops(ordinal);
  }
  fail("there is no device \"{}\"; give the id of one of the devices, such as \"cuda:0\"", device);
}

std::shared_ptr<Backend> make_backend(int ordinal, const std::shared_ptr<DeviceAllocator>& allocator) {
  const Device& device = Device::open(ordinal);
  const std::shared_ptr<const Device> unowned(std::shared_ptr<void>(), &device);
  return std::make_shared<GpuBackend>(device.info(), device.target(),
                                      allocator ? device.with_allocator(allocator) : unowned);
}

std::shared_ptr<Backend> make_compile_only_backend(int capability) {
  const Target target(capability);
  DeviceInfo info{"cuda", "no GPU", fmt::format("sm_{}", target.chip.capability), target.multiprocessors};
  return std::make_shared<GpuBackend>(std::move(info), target, nullptr);
}

}  // namespace camshaft::core::cuda
