#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "backends/cpu/cpu.h"
#include "backends/cpu/expr/program.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tactics/streaming/packed_matmul.h"
#include "backends/cpu/vendor/onednn.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/pool.h"
#include "base/weak_cache.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "runtime/host_backend.h"

namespace camshaft::core::cpu {

namespace {

#define CAMSHAFT_ADDRESS(name) &name##_family,
constexpr const Family* kFamilies[] = {CAMSHAFT_CPU_FAMILIES(CAMSHAFT_ADDRESS)};

/// Their kernels keep nothing of their weights, so a model's equal layers share one, which then stays in the cache.
constexpr const Family* kReadInPlace[] = {&packed_matmul_family, &few_rows_family, &normalise_family};

class SharedKernel : public Kernel {
 public:
  explicit SharedKernel(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {}

  void launch(const Launch& launch) const override { kernel_->launch(launch); }
  size_t workspace_bytes(Symbols symbols) const override { return kernel_->workspace_bytes(symbols); }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

/// Timings made by other code do not carry over. Raise this when kernels change speed.
constexpr int kKernelRevision = 4;

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

const Simd& choose_simd(std::string name) {
  const char* forced = std::getenv("CAMSHAFT_CPU_ISA");
  if (name.empty() && forced != nullptr) name = forced;
  for (const Simd& simd : supported_simd()) {
    if (name.empty() || name == simd.name) return simd;
  }
  if (supported_simd().empty()) fail("this processor lacks SSSE3, which the CPU back end needs");
  fail("this processor cannot run the instruction set \"{}\"; set CAMSHAFT_CPU_ISA to one of {}, or unset it", name,
       join(instruction_sets()));
}

/// Whether oneDNN is worth timing for a layer that our best tactic does in about `microseconds`.
bool libraries_compete(double microseconds) {
  // Calling it takes a few microseconds, and making its kernel many thousand.
  constexpr double kLeastMicroseconds = 30;
  const char* variable = std::getenv("CAMSHAFT_CPU_LIBRARIES");
  const std::string_view setting = variable != nullptr && *variable != 0 ? variable : "auto";
  if (setting == "all" || setting == "none") return setting == "all";
  if (setting != "auto") fail("CAMSHAFT_CPU_LIBRARIES is \"{}\", and must be auto, all or none", setting);
  return microseconds >= kLeastMicroseconds;
}

class CpuQueue : public HostQueue {
 public:
  void begin(std::optional<void*> /*stream*/) override { enter_pool(); }
  void end() noexcept override { leave_pool(); }
};

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(const Machine& machine) : machine_(machine) {
    static const std::string name = processor_name();
    const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
    device_ = {"cpu", name, std::string(machine.simd.name), machine.threads, memory, instruction_sets()};
  }

  const DeviceInfo& device() const override { return device_; }
  std::string fingerprint() const override {
    return fmt::format("cpu {} {} {} threads revision {}", device_.name, device_.architecture, machine_.threads,
                       kKernelRevision);
  }

  bool keeps_whole(const Op& op, std::span<const Type> inputs) const override {
    if (op.is<ops::Attention>() || op.is<ops::Rotary>()) return widened(inputs[0].dtype) == DType::f32;
    return takes_packed_matmul(op) || op.is<ops::Softmax>() || op.is<ops::Norm>();
  }

  std::vector<Tactic> tactics(const Problem& problem, Symbols symbols) const override {
    std::vector<Tactic> result;
    if (!interprets(problem)) return result;
    for (const Family* family : kFamilies) {
      for (const Offer& offer : family->offers(machine_, problem, symbols)) {
        const double cost = offer.work / machine_.threads;
        result.push_back({std::string(family->name), offer.variant, cost, offer.trusted, offer.knobs});
      }
    }
    double least = INFINITY;
    for (const Tactic& tactic : result) least = std::min(least, tactic.cost);
    if (result.empty() || !libraries_compete(least)) return result;
    // Just above our best, so that it is timed but never chosen untimed.
    for (const Offer& offer : onednn_family.offers(machine_, problem, symbols)) {
      result.push_back({std::string(onednn_family.name), offer.variant, least * 1.001 + 1e-6});
    }
    return result;
  }

  size_t shortlist() const override { return 5; }
  size_t longest_chain() const override { return 4; }

  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    reserve_threads(machine_.threads);
    if (request.tactic.implementation == onednn_family.name) {
      return onednn_family.kernel(machine_, request);
    }
    for (const Family* family : kFamilies) {
      if (family->name != request.tactic.implementation) continue;
      if (std::ranges::count(kReadInPlace, family) == 0) return family->kernel(machine_, request);
      const std::string key = request.problem.digest().hex() + request.tactic.name() + to_string(request.symbols);
      const auto make = [&] { return std::shared_ptr<Kernel>(family->kernel(machine_, request)); };
      return std::make_unique<SharedKernel>(std::static_pointer_cast<Kernel>(shared_kernels_.get(key, make)));
    }
    fail("the CPU back end has no tactic {}", request.tactic.name());
  }

  std::unique_ptr<Queue> queue() const override { return std::make_unique<CpuQueue>(); }

 private:
  bool interprets(const Problem& problem) const {
    return Program::fits(machine_.simd, problem.prologue) && Program::fits(machine_.simd, problem.epilogue) &&
           std::all_of(problem.links.begin(), problem.links.end(),
                       [&](const Link& link) { return interprets(link.problem); });
  }

  Machine machine_;
  DeviceInfo device_;
  mutable WeakCache shared_kernels_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Simd& simd : supported_simd()) names.emplace_back(simd.name);
  return names;
}

std::shared_ptr<Backend> make_backend(int threads, const std::string& instruction_set) {
  if (threads < 0) fail("threads must be positive, or 0 for all that the process may use, but it is {}", threads);
  const Machine machine{choose_simd(instruction_set), std::min(threads > 0 ? threads : usable_threads(), kMaxThreads)};
  return std::make_shared<CpuBackend>(machine);
}

}  // namespace camshaft::core::cpu
