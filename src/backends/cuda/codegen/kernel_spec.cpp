#include "backends/cuda/codegen/kernel_spec.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/driver/branches.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kMostParameterBytes = 4096;
constexpr int64_t kSectionAlignment = 256;
/// More than this would push activations, and its own start, out of L2.
constexpr uint64_t kMostPrefetchedBytes = 12 << 20;

}  // namespace

void append(Bytes& packed, const Tensor& tensor) {
  const auto* const bytes = static_cast<const std::byte*>(tensor.data());
  packed.insert(packed.end(), bytes, bytes + tensor.bytes());
}

KernelSpec::KernelSpec(std::string skeleton, std::string_view header) : skeleton_(std::move(skeleton)) {
  include(header);
}

void KernelSpec::define(std::string_view name, int64_t value) {
  declare_global(fmt::format("constexpr int {} = {};\n", name, value));
}

void KernelSpec::define_real(std::string_view name, double value) {
  declare_global(fmt::format("constexpr f32 {} = {:a}f;\n", name, static_cast<float>(value)));
}

void KernelSpec::define_type(std::string_view name, DType type) {
  declare_global(fmt::format("using {} = {};\n", name, type_name(type)));
}

void KernelSpec::include(std::string_view header) { declare_global(fmt::format("#include \"{}\"\n", header)); }

BufferRef KernelSpec::pack(Packer packer) {
  packers_.push_back(std::move(packer));
  return {BufferRef::Kind::packed, packers_.size() - 1};
}

BufferRef KernelSpec::pack_shared(Packer packer) {
  shared_sections_.insert(packers_.size());
  return pack(std::move(packer));
}

std::string KernelSpec::source() const {
  if (bytes() > kMostParameterBytes) {
    fail(
        "a layer has so many operands and axes that they take {} bytes to describe, and a GPU kernel takes {}; build "
        "with the fusion passes off",
        bytes(), kMostParameterBytes);
  }
  return fmt::format("{}{}static_assert(sizeof(Parameters) == {});\n#include \"{}\"\n", declarations_,
                     definition("Parameters"), bytes(), skeleton_);
}

void add_prefetching(KernelSpec& spec) {
  spec.take_part_in_prefetching();
  spec.structure<ByteRange>("next_weights", "ByteRange", [](const LaunchContext& at) { return at.next_weights; });
}

class SpecKernel final : public WeightedKernel, public ProblemKernel {
 public:
  SpecKernel(KernelSpecs specs, const KernelRequest& request, const Device& device) : problem_(request.problem) {
    if (request.code.size() != specs.size()) fail("the code of tactic \"{}\" is incomplete", request.tactic.name());
    for (size_t i = 0; i < specs.size(); ++i) {
      Part& part = parts_.emplace_back(Part{std::move(specs[i])});
      load_functions(part, request.code[i], device);
      pack_constants(part, request, device);
    }
    for (size_t input = 0; input < request.problem.inputs.size(); ++input) {
      const auto reads = [&](const Part& part) { return part.spec.is_reading(input); };
      packs_.push_back(request.problem.inputs[input].constant && std::ranges::none_of(parts_, reads));
    }
  }

  void launch(const Launch& launch) const override {
    for (auto part = parts_.begin(); part != parts_.end(); ++part) {
      const KernelSpec& spec = part->spec;
      if (spec.condition_(launch.symbols) == 0) continue;
      const ByteRange next = first_weights({part + 1, parts_.end()}, launch).value_or(next_weights(launch));
      alignas(64) char parameters[kMostParameterBytes];
      spec.write({launch, launch.symbols, part->sections, next}, parameters);
      for (size_t i = 0; i < spec.stages_.size(); ++i) {
        const KernelSpec::Stage& stage = spec.stages_[i];
        const Geometry geometry{stage.blocks(launch.symbols), stage.threads, stage.shared_bytes, stage.is_cooperative};
        enqueue(launch, part->functions[i], geometry, parameters);
      }
    }
  }

  size_t workspace_bytes(Symbols symbols) const override {
    int64_t most = 0;
    for (const Part& part : parts_) {
      if (part.spec.condition_(symbols) != 0) most = std::max(most, part.spec.workspace_bytes_(symbols));
    }
    return static_cast<size_t>(most);
  }

  const Problem& problem() const override { return problem_; }
  bool packs(size_t input) const override { return packs_[input]; }
  std::optional<ByteRange> weights(const Launch& launch) const override { return first_weights(parts_, launch); }

 private:
  struct Part {
    KernelSpec spec;
    std::vector<Function> functions = {};
    std::shared_ptr<void> packed = {};
    size_t packed_bytes = 0;
    std::vector<std::shared_ptr<void>> shared = {};
    std::vector<char*> sections = {};
  };

  static void load_functions(Part& part, std::string_view code, const Device& device) {
    for (const KernelSpec::Stage& stage : part.spec.stages_) {
      part.functions.push_back(device.function(code, stage.function.c_str()));
      if (stage.on_load) stage.on_load(device, part.functions.back());
    }
  }

  static void pack_constants(Part& part, const KernelRequest& request, const Device& device) {
    std::vector<const Tensor*> constants(request.constants.begin(), request.constants.end());
    const std::vector<Tensor> derived = part.spec.deriver_ ? part.spec.deriver_(constants) : std::vector<Tensor>();
    for (const Tensor& tensor : derived) constants.push_back(&tensor);
    const std::vector<KernelSpec::Packer>& packers = part.spec.packers_;
    Bytes packed;
    std::map<size_t, size_t> starts;
    part.sections.resize(packers.size());
    for (size_t i = 0; i < packers.size(); ++i) {
      if (part.spec.shared_sections_.contains(i)) {
        Bytes own;
        packers[i](constants, request.symbols, own);
        part.shared.push_back(device.upload(own.data(), own.size()));
        part.sections[i] = static_cast<char*>(part.shared.back().get());
        continue;
      }
      packed.resize(round_up(std::ssize(packed), kSectionAlignment));
      starts[i] = packed.size();
      packers[i](constants, request.symbols, packed);
    }
    if (!packed.empty()) part.packed = device.upload(packed.data(), packed.size());
    part.packed_bytes = packed.size();
    for (const auto& [i, start] : starts) part.sections[i] = static_cast<char*>(part.packed.get()) + start;
  }

  static std::optional<ByteRange> first_weights(std::span<const Part> parts, const Launch& launch) {
    const auto first = std::ranges::find_if(parts, [](const Part& part) { return part.spec.prefetches_; });
    if (first == parts.end()) return std::nullopt;
    ByteRange range{first->packed.get(), first->packed_bytes};
    if (const auto& named = first->spec.weights_) {
      const LaunchContext context{launch, launch.symbols, first->sections, {}};
      range = {context.address(named->first), static_cast<uint64_t>(named->second)};
    }
    range.bytes = std::min(range.bytes, kMostPrefetchedBytes);
    return range;
  }

  Problem problem_;
  std::vector<Part> parts_;
  std::vector<bool> packs_;
};

std::unique_ptr<Kernel> make_kernel(KernelSpecs specs, const KernelRequest& request, const Device& device) {
  return std::make_unique<SpecKernel>(std::move(specs), request, device);
}

}  // namespace camshaft::core::cuda
