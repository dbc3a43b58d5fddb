// Finds the stretches of an `Expr` that `ElementwiseLoops::register_chain` can do in registers.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/simd/simd.h"

namespace camshaft::core::cpu {

/// Consecutive cheap instructions that each update one running value, such as a requantisation. The interpreter keeps
/// that value in vector registers, with no trip through memory between them.
struct RegisterChain {
  /// The first is the value that it starts from.
  std::vector<Reg> operands;
  /// Without the load and the store, whose types depend on how the caller holds values.
  std::vector<Action> actions;
  std::vector<Reg> members;
};

/// For each instruction: the chain that ends there, an empty chain if it lies inside one, or nothing.
std::vector<std::optional<RegisterChain>> find_register_chains(const Expr& expr);

/// Whether a register chain can load and store `type`, other than as its carrier.
constexpr bool is_register_chain_storage(DType type) {
  return type == DType::u8 || type == DType::i8 || type == DType::bf16 || type == DType::f16;
}

}  // namespace camshaft::core::cpu
