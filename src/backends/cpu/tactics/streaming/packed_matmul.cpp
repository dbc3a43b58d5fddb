#include "backends/cpu/tactics/streaming/packed_matmul.h"

#include <numeric>

#include "ops/quantized_matmul.h"

namespace camshaft::core::cpu {
namespace {

constexpr int64_t kLeastUnit = 16;
/// The sum of this many products of 8 and 16 bits fits int32.
constexpr int64_t kLargestUnit = 128;
/// Expanding a panel of weights costs about as much as reading them in place for this many rows.
constexpr int64_t kMostRowsInPlace = 7;

Packing packing_of(const Problem& problem) {
  const ops::QuantizedMatMul& op = *problem.op.as<ops::QuantizedMatMul>();
  const int64_t depth = problem.inputs[1].shape[1].value() * 8 / op.bits;
  return {op.bits, depth, op.group_size, std::gcd(op.group_size, kLargestUnit)};
}

class PackedKernel : public Kernel {
 public:
  PackedKernel(const Machine& machine, const KernelRequest& request) : setup_(machine, request) {}

  void launch(const Launch& launch) const override {
    for (const bool rounds : {setup_.may_round, false}) {
      BumpAllocator workspace(launch.workspace);
      if (multiply({setup_, launch, rounds, true}, workspace)) return;
    }
  }

  size_t workspace_bytes(Symbols symbols) const override {
    size_t most = 0;
    for (const bool rounds : {setup_.may_round, false}) {
      BumpAllocator workspace;
      multiply({setup_, {.symbols = symbols}, rounds, false}, workspace);
      most = std::max(most, workspace.used());
    }
    return most;
  }

 private:
  bool multiply(const PackedRun& run, BumpAllocator& workspace) const {
    const bool is_few = setup_.rows.eval(run.launch.symbols) <= kMostRowsInPlace || setup_.packing.depth == 0;
    return is_few ? multiply_few_rows(run, workspace) : multiply_many_rows(run, workspace);
  }

  PackedMatMul setup_;
};

/// There is one tactic, so that whether activations are rounded does not depend on a timing.
Offers offers(const Machine& machine, const Problem& problem, Symbols symbols) {
  if (!takes_packed_matmul(problem.op)) return {};
  const double work = problem.flops(symbols) / machine.flops() + problem.bytes(symbols) / Machine::memory_bytes();
  return {{"in_place", work, true}};
}

}  // namespace

bool takes_packed_matmul(const Op& op) {
  const auto* product = op.as<ops::QuantizedMatMul>();
  return product != nullptr && product->group_size % kLeastUnit == 0;
}

PackedMatMul::PackedMatMul(const Machine& on, const KernelRequest& request)
    : machine(on),
      packing(packing_of(request.problem)),
      may_round(request.problem.op.as<ops::QuantizedMatMul>()->activation_bits != 0),
      rows(request.problem.outputs[0].shape[0]),
      columns(request.problem.outputs[0].shape[1].value()),
      epilogue(on.simd, request.problem, false) {
  const Problem& problem = request.problem;
  factors.emplace_back(on, problem, 0, Staged::Need::even_rows, request.symbols);
  for (size_t i = 1; i < problem.anchor_inputs; ++i)
    factors.emplace_back(on, problem, i, Staged::Need::dense, request.symbols, problem.inputs[i].dtype);
  x_pitch = even_pitch(factors[0].operand()).value_or(0);
  if (has_zero_points() && problem.inputs[3].dtype != DType::u8) may_round = false;

  const int64_t lanes = on.simd.lanes();
  for (int64_t lane = 0; lane < packing.chunks(lanes) * lanes; ++lane) {
    const auto group = static_cast<int32_t>(std::min(lane * 32 / packing.bits, packing.depth - 1) / packing.group_size);
    if (lane % lanes == 0) first_groups.push_back(group);
    lane_groups.push_back(group - first_groups.back());
  }
}

PackedMatMul::Bound::Bound(const PackedMatMul& setup, const Launch& launch, BumpAllocator& workspace)
    : setup_(setup), launch_(launch), x_pitch_(setup.x_pitch.eval(launch.symbols)) {
  for (size_t i = 0; i < setup.factors.size(); ++i) data_[i] = setup.factors[i].locate(launch, workspace);
}

void PackedMatMul::Bound::fill() const {
  for (size_t i = 0; i < setup_.factors.size(); ++i) setup_.factors[i].fill(launch_, data_[i]);
}

void PackedMatMul::Bound::widen(size_t factor, int64_t column, int64_t columns, float* target) const {
  const DType dtype = setup_.factors[factor].operand().dtype;
  const int64_t groups = setup_.packing.groups();
  std::byte* source = data_[factor] + column * groups * width_of(dtype);
  const Simd& simd = setup_.machine.simd;
  if (dtype != DType::u8) return streaming_loops(simd).rows_of(dtype).widen(source, columns * groups, target);
  const Block bytes{source, 0};
  conversion_loop(simd, dtype, DType::f32)(
      {{reinterpret_cast<std::byte*>(target), 0}, &bytes, 1, columns * groups, dtype, DType::f32, nullptr});
}

const Family packed_matmul_family = {"packed_matmul", offers, make_kernel<PackedKernel>};

}  // namespace camshaft::core::cpu
