#include "backends/cuda/codegen/print_expr.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

std::string_view wide_name(DType type) { return type == DType::boolean ? "bool" : type_name(widened(type)); }

/// Floats are spelled by their bits, which is exact and covers NaN and the infinities.
std::string literal(const Instruction& constant) {
  if (constant.type == DType::f64) {
    return fmt::format("as<f64>({:#x}ull)", std::bit_cast<uint64_t>(constant.real));
  }
  if (is_float(constant.type)) {
    return fmt::format("as<f32>({:#x}u)", std::bit_cast<uint32_t>(static_cast<float>(constant.real)));
  }
  return fmt::format("{}({:#x}ull)", wide_name(constant.type), static_cast<uint64_t>(constant.integer));
}

bool has_fast_form(Opcode opcode) {
  using enum Opcode;
  constexpr Opcode kFast[] = {div, sqrt, rsqrt, exp, tanh, sigmoid, gelu, gelu_tanh, silu};
  return std::find(std::begin(kFast), std::end(kFast), opcode) != std::end(kFast);
}

std::string call(const Instruction& instruction, Maths maths, bool stepped) {
  const OpcodeInfo& opcode = info(instruction.opcode);
  std::vector<std::string> arguments;
  for (int i = 0; i < opcode.arity; ++i) arguments.push_back(fmt::format("r{}", instruction.args[i]));
  if (instruction.opcode == Opcode::cast) return fmt::format("cast<{}>({})", type_name(instruction.type), arguments[0]);
  if (stepped && opcode.opcode == Opcode::mul && is_float(instruction.type))
    return fmt::format("unfused_mul({})", join(arguments));
  const bool fast =
      maths == Maths::fast && !stepped && widened(instruction.type) == DType::f32 && has_fast_form(opcode.opcode);
  return fmt::format("{}_{}({})", fast ? "fast" : "op", opcode.name, join(arguments));
}

/// Whether a later instruction turns an approximation's last bits into a whole step.
bool has_steps(const Expr& expr) {
  return std::any_of(expr.code().begin(), expr.code().end(), [&](const Instruction& instruction) {
    using enum Opcode;
    const Opcode opcode = instruction.opcode;
    if (opcode == cast) return is_integer(instruction.type) && is_float(expr[instruction.args[0]].type);
    return opcode == floor || opcode == ceil || opcode == round || opcode == rem || opcode == mod;
  });
}

}  // namespace

std::string_view type_name(DType type) { return type == DType::boolean ? "boolean" : short_name(type); }

std::string cluster_macro(int blocks) {
  return blocks > 1 ? fmt::format("#define CLUSTER_SIZE __cluster_dims__({}, 1, 1)\n", blocks)
                    : "#define CLUSTER_SIZE\n";
}

Ints loaded_operands(const Expr& expr) {
  Ints operands;
  for (const Instruction& instruction : expr.code()) {
    if (instruction.opcode == Opcode::load) operands.push_back(instruction.integer);
  }
  std::sort(operands.begin(), operands.end());
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return operands;
}

std::string print_expr(std::string_view name, const Expr& expr, Maths maths) {
  const bool stepped = maths == Maths::stepped || has_steps(expr);
  const Ints operands = loaded_operands(expr);
  std::vector<std::string> loads(operands.size()), parameters(operands.size() + 1, "int");
  std::string body;
  for (Reg reg = 0; reg <= expr.result(); ++reg) {
    const Instruction& instruction = expr[reg];
    const std::string_view wide = wide_name(instruction.type);
    std::string value;
    if (instruction.opcode == Opcode::load) {
      const size_t slot = std::lower_bound(operands.begin(), operands.end(), instruction.integer) - operands.begin();
      value = fmt::format("in{}", slot);
      loads[slot] = type_name(instruction.type);
      parameters[slot + 1] = fmt::format("{} {}", wide, value);
    } else if (instruction.opcode == Opcode::acc) {
      value = "acc";
      parameters[0] = fmt::format("{} acc", wide);
    } else {
      value = instruction.opcode == Opcode::constant ? literal(instruction) : call(instruction, maths, stepped);
    }
    body += fmt::format("    const {} r{} = {};\n", wide, reg, value);
  }
  // The store rounds anyway, and a second conversion would cost a product's epilogue more than its arithmetic does.
  const Instruction& last = expr[expr.result()];
  const bool only_rounds = maths == Maths::fast && last.opcode == Opcode::cast && is_narrow_float(last.type) &&
                           expr[last.args[0]].type == DType::f32;
  return fmt::format(
      "struct {} {{\n  using Result = {};\n  using Loads = List<{}>;\n"
      "  static DEVICE {} apply({}) {{\n{}    return r{};\n  }}\n}};\n",
      name, type_name(expr.type()), join(loads), wide_name(expr.type()), join(parameters), body,
      only_rounds ? last.args[0] : expr.result());
}

}  // namespace camshaft::core::cuda
