// Kernels that are specialised on whatever is static in their problem. A family describes one as a `KernelSpec`, from
// which both its source and its launches follow.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/family.h"

namespace camshaft::core::cuda {

/// An operand as a skeleton addresses it, and the position of its buffer among the launch's inputs or outputs.
struct Bound : Operand {
  size_t buffer = 0;
};

/// A problem's inputs, and then its outputs.
std::vector<Bound> bound_operands(const Problem& problem);

/// Makes a link's `operands` name the chain's buffers. False unless only the last link's result is stored, and each
/// link reads of the others only the one before it: as its input 0 alone, and just as that was written.
bool bind_to_chain(std::vector<Bound>& operands, const Problem& chain, size_t index);

/// Neighbouring axes that a skeleton walks with `rank` indices.
struct AxisGroup {
  Ints axes;
  size_t rank = 1;
};

/// Re-expresses the chosen `operands` over `groups`, merging axes or adding leading ones of size 1. Each is first
/// broadcast to `shape`. False, with the operands left in any state, if some group needs more indices than it has.
bool regroup(std::vector<Bound>& operands, const Ints& chosen, const Shape& shape, std::span<const AxisGroup> groups);

/// The most neighbours on the last axis, a power of two, that can be moved as one aligned piece of up to 16 bytes.
int vector_width(const Operand& operand);
/// Whether it is a constant that varies along its last axis alone.
bool is_per_channel_constant(const Operand& operand);
/// The largest power of two, up to `most`, that provably divides `size`.
int dividing_power(const Dim& size, int most);

/// The declarations that a skeleton is compiled after, its one argument (`Parameters`), and its launches.
class KernelSpec {
 public:
  /// Gives the bytes of a packed constant from `KernelRequest::constants`.
  using Packer = std::function<Tensor(std::span<const Tensor* const> constants)>;

  struct Stage {
    const char* function = nullptr;
    Dim blocks;
    int threads = 0, shared_bytes = 0;
  };

  /// `skeleton` is a .cuh file's path from src/backends/cuda.
  explicit KernelSpec(std::string skeleton) : skeleton_(std::move(skeleton)) {}

  // Declarations at namespace scope.
  void define(std::string_view name, int64_t value);
  void define_real(std::string_view name, double value);
  void define_type(std::string_view name, DType type);
  void declare(std::string_view text) { declarations_ += text; }

  // Members of `Parameters`. Static sizes and strides become `static constexpr` members, and take no space.
  /// An `int`. A launch at which it does not fit is an error.
  void size(std::string_view name, const Dim& value);
  /// A strided tensor of up to four axes, as codegen/kernel_spec.cuh reads and writes them.
  void input(std::string_view name, const Bound& operand);
  void output(std::string_view name, const Bound& operand);
  /// Elementwise maths together with the `operands` that it loads. See codegen/kernel_spec.cuh.
  void expression(std::string_view name, const Expr& expr, Maths maths, std::span<const Bound> operands);
  /// The same for maths whose result is stored in its own type.
  void stored_expression(std::string_view name, const Expr& expr, std::span<const Bound> operands);
  /// A `const char*` to the kernel's own copy of the constant inputs `replaces`. A kernel spec has at most one.
  void packed(std::string_view name, Packer packer, std::vector<size_t> replaces);
  /// A `char*` to scratch memory.
  void workspace(std::string_view name, const Dim& bytes);
  /// A `FaultReport`, for bad indices.
  void fault_report(std::string_view name);

  void add_stage(const Stage& stage) { stages_.push_back(stage); }

  std::string source() const;
  std::unique_ptr<Kernel> kernel(const KernelRequest& request, const Device& device) &&;

 private:
  friend class SpecKernel;

  /// Eight bytes of `Parameters`.
  struct Word {
    enum class Kind : uint8_t { size, stride, input, output, packed, workspace, fault, layer };
    Kind kind = Kind::size;
    Dim value;  ///< For a buffer, the offset in bytes.
    size_t buffer = 0;
  };

  /// Declares the type of a strided tensor, and gives its name.
  std::string declare_tensor(const Bound& operand, Word::Kind kind);

  std::string skeleton_, declarations_, members_;
  int tensors_ = 0;
  std::vector<Word> words_;
  std::vector<Stage> stages_;
  Packer packer_;
  std::vector<size_t> replaced_;
  Dim workspace_bytes_;
};

using SpecMaker = KernelSpec (*)(const Problem&, const Tactic&, const Target&);

/// The family whose sources and kernels come from `make`.
template <SpecMaker make>
constexpr Family spec_family(std::string_view name, decltype(Family::tactics) tactics,
                             decltype(Family::keeps_whole) keeps_whole = nullptr, size_t longest_chain = 1) {
  return {name,
          tactics,
          [](const Problem& problem, const Tactic& tactic, const Target& target) {
            return std::vector{make(problem, tactic, target).source()};
          },
          [](const KernelRequest& request, const Device& device) {
            return make(request.problem, request.tactic, device.target()).kernel(request, device);
          },
          keeps_whole,
          longest_chain};
}

/// A tactic whose knobs are the struct `knobs`, which holds only `int`s.
template <class Knobs>
Tactic tactic_with(const Knobs& knobs, std::string variant, double cost) {
  static_assert(sizeof(Knobs) <= sizeof(Tactic::knobs));
  Tactic tactic;
  tactic.variant = std::move(variant);
  tactic.cost = cost;
  __builtin_memcpy(tactic.knobs.data(), &knobs, sizeof(Knobs));
  return tactic;
}

template <class Knobs>
Knobs knobs_of(const Tactic& tactic) {
  Knobs knobs;
  __builtin_memcpy(static_cast<void*>(&knobs), tactic.knobs.data(), sizeof(Knobs));
  return knobs;
}

/// How many blocks a multiprocessor should hold at once. Zero if one does not fit.
int resident_blocks(const Target& target, int threads, int registers, int shared_bytes);

/// Keeps the `count` cheapest of `tactics` that have different variants.
std::vector<Tactic> cheapest(std::vector<Tactic> tactics, size_t count);

constexpr bool is_16_bit_float(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_common_float(DType type) { return is_16_bit_float(type) || type == DType::f32; }

}  // namespace camshaft::core::cuda
