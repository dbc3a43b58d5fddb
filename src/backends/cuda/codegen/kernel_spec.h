// The kernel generator. A family describes each kernel of a tactic as a `KernelSpec`, from which both its source and
// its launches follow. The source is the spec's declarations, then the struct `Parameters`, then a hand-written
// skeleton, whose functions take `Parameters` as their one argument.
#pragma once

#include <cstddef>

#include "backends/cuda/codegen/record.h"

namespace camshaft::core::cuda {

using Bytes = std::vector<std::byte>;
/// Adds a tensor's bytes to the end.
void append(Bytes& packed, const Tensor& tensor);

/// The members of `Parameters` are those of the `Record`.
class KernelSpec : public Record {
 public:
  /// One launch of one of the skeleton's functions. With no blocks, it is left out.
  struct Stage {
    std::string function;
    Number blocks;
    int threads = 0, shared_bytes = 0;
    /// Optional. It is called once, when the function has been loaded.
    std::function<void(const Device&, const Function&)> on_load = {};
    /// As in `Geometry`.
    bool is_cooperative = false;
  };
  /// Appends a section to the kernel's own copy of its constants. The symbols are those of the tuning shape.
  using Packer = std::function<void(Constants, Symbols, Bytes& packed)>;
  /// Gives tensors that are worked out from the constants. Packers find them after the layer's inputs.
  using Deriver = std::function<std::vector<Tensor>(Constants)>;

  /// Files are named by their paths from src/backends/cuda. The declarations may use what `header` has.
  KernelSpec(std::string skeleton, std::string_view header);

  // Declarations at namespace scope.
  void define(std::string_view name, int64_t value);
  void define_real(std::string_view name, double value);
  void define_type(std::string_view name, DType type);
  void include(std::string_view header);
  void declare_global(std::string_view text) { declarations_ += text; }

  /// A constant input that no member reads is left off the device, since the kernel has packed what it needs of it.
  BufferRef pack(Packer packer);
  /// The same, in an allocation of its own, which it shares with every kernel that packs the same bytes.
  BufferRef pack_shared(Packer packer);
  void derive_constants(Deriver deriver) { deriver_ = std::move(deriver); }
  /// Says that the kernel prefetches `LaunchContext::next_weights`, and would like the same done for its own.
  void take_part_in_prefetching() { prefetches_ = true; }
  /// Has those constants prefetched, in place of the ones that `pack` made.
  void name_weights(const BufferRef& buffer, int64_t bytes) { weights_ = {buffer, bytes}; }
  /// How much of the workspace's start it uses.
  void use_workspace(Number bytes) { workspace_bytes_ = std::move(bytes); }

  void add_stage(Stage stage) { stages_.push_back(std::move(stage)); }
  /// Where `condition` is zero, the kernel is not launched and takes no workspace.
  void launch_only_if(Number condition) { condition_ = std::move(condition); }

  std::string source() const;

 private:
  friend class SpecKernel;

  std::string skeleton_, declarations_;
  std::vector<Packer> packers_;
  std::set<size_t> shared_sections_;
  std::optional<std::pair<BufferRef, int64_t>> weights_;
  Deriver deriver_;
  bool prefetches_ = false;
  Number workspace_bytes_ = 0, condition_ = 1;
  std::vector<Stage> stages_;
};

/// Adds the member `next_weights`, which the kernel must pass to `prefetch_to_l2`.
void add_prefetching(KernelSpec& spec);

using KernelSpecs = std::vector<KernelSpec>;

/// The kernel that launches `specs` in order. The request has the compiled source of each.
std::unique_ptr<Kernel> make_kernel(KernelSpecs specs, const KernelRequest& request, const Device& device);

}  // namespace camshaft::core::cuda
