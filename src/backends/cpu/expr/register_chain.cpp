#include "backends/cpu/expr/register_chain.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/expr/loops.h"

namespace camshaft::core::cpu {
namespace {

using Kind = Action::Kind;

bool is_byte(DType type) { return type == DType::u8 || type == DType::i8; }

/// Walks back from a register chain's last instruction for as long as each value has no other reader.
class Matcher {
 public:
  Matcher(const Expr& expr, const std::vector<int>& reads, Reg last) : expr_(expr), reads_(reads), at_(last) {
    chain_.operands.push_back(-1);
    while ((at_ == last || reads[at_] == 1) && chain_.operands.size() < kMaxLoopInputs && step_back()) {
    }
    chain_.operands[0] = at_;
    std::reverse(chain_.actions.begin(), chain_.actions.end());
  }

  const RegisterChain& chain() const { return chain_; }

 private:
  /// `(operand - zero) * scale`, where the operand is stored narrow.
  struct Scaled {
    Reg operand;
    float zero = 0, scale = 1;
    std::vector<Reg> members = {};
  };

  bool is_inner(Reg reg, Opcode opcode) const { return expr_[reg].opcode == opcode && reads_[reg] == 1; }
  bool is_constant(Reg reg) const { return expr_[reg].opcode == Opcode::constant; }
  bool is_leaf(Reg reg) const { return is_constant(reg) || expr_[reg].opcode == Opcode::load; }
  float constant(Reg reg) const { return static_cast<float>(expr_[reg].real); }

  std::optional<Scaled> as_scaled(Reg reg) const {
    Scaled scaled{reg};
    const auto peel = [&](Opcode opcode, float* value) {
      const Instruction& instruction = expr_[scaled.operand];
      if (!is_inner(scaled.operand, opcode) || carrier(instruction.type) != DType::f32) return;
      if (value != nullptr ? !is_constant(instruction.args[1]) : instruction.type != DType::f32) return;
      if (value != nullptr) *value = constant(instruction.args[1]);
      scaled.members.push_back(std::exchange(scaled.operand, instruction.args[0]));
    };
    peel(Opcode::mul, &scaled.scale);
    peel(Opcode::sub, &scaled.zero);
    peel(Opcode::cast, nullptr);
    const Instruction& source = expr_[scaled.operand];
    const bool fits = is_byte(source.type) ||
                      (is_register_chain_storage(source.type) && scaled.zero == 0 && !std::signbit(scaled.zero));
    return source.opcode == Opcode::load && fits ? std::optional(scaled) : std::nullopt;
  }

  /// Makes the current instruction a member, and goes on to its argument `side`.
  bool take(int side, std::optional<Action> action) {
    if (action) chain_.actions.push_back(*action);
    at_ = expr_[chain_.members.emplace_back(at_)].args[side];
    return true;
  }

  int8_t operand(Reg reg) {
    chain_.operands.push_back(reg);
    return static_cast<int8_t>(chain_.operands.size() - 1);
  }

  bool take_binary(Kind kind, bool commutes) {
    const auto& args = expr_[at_].args;
    const bool adds = kind == Kind::add;
    const auto is_aside = [&](Reg reg) { return is_leaf(reg) || reads_[reg] > 1 || (adds && as_scaled(reg)); };
    const int side = commutes && is_aside(args[0]) && !is_aside(args[1]) ? 1 : 0;
    const Reg other = args[1 - side];
    if (const std::optional<Scaled> scaled = adds ? as_scaled(other) : std::nullopt) {
      chain_.members.insert(chain_.members.end(), scaled->members.begin(), scaled->members.end());
      return take(side, Action{.kind = Kind::add_scaled,
                               .operand = operand(scaled->operand),
                               .constant = scaled->scale,
                               .zero = scaled->zero});
    }
    if (is_constant(other) && is_float(expr_[other].type)) {
      return take(side, Action{.kind = kind, .constant = constant(other)});
    }
    return take(side, Action{.kind = kind, .operand = operand(other)});
  }

  bool take_bound(Kind kind) {
    for (int side = 0; side < 2; ++side) {
      const Reg other = expr_[at_].args[1 - side];
      if (is_constant(other) && !std::isnan(constant(other))) {
        return take(side, Action{.kind = kind, .constant = constant(other)});
      }
    }
    return false;
  }

  /// Within a register chain, bytes are held as FP32.
  bool take_cast(DType from, DType to) {
    if (to == DType::f32 && from == DType::i32) return take(0, Action{.kind = Kind::to_real});
    if (to == DType::f32) return (carrier(from) == DType::f32 || is_byte(from)) && take(0, {});
    return is_register_chain_storage(to) && carrier(from) == DType::f32 &&
           take(0, Action{.kind = Kind::narrow, .type = to});
  }

  bool step_back() {
    const Instruction& instruction = expr_[at_];
    if (instruction.opcode == Opcode::cast) return take_cast(expr_[instruction.args[0]].type, instruction.type);
    if (instruction.type == DType::i32 && !chain_.members.empty()) {
      if (instruction.opcode == Opcode::add) return take_binary(Kind::add_integer, true);
      return instruction.opcode == Opcode::sub && take_binary(Kind::sub_integer, false);
    }
    if (carrier(instruction.type) != DType::f32) return false;
    switch (instruction.opcode) {
      case Opcode::add:
        return take_binary(Kind::add, true);
      case Opcode::sub:
        return take_binary(Kind::sub, false);
      case Opcode::mul:
        return take_binary(Kind::mul, true);
      case Opcode::div:
        return take_binary(Kind::div, false);
      case Opcode::max:
        return take_bound(Kind::clamp_below);
      case Opcode::min:
        return take_bound(Kind::clamp_above);
      case Opcode::relu:
        return take(0, Action{.kind = Kind::clamp_below});
      case Opcode::round:
        return take(0, Action{.kind = Kind::round});
      default:
        return false;
    }
  }

  const Expr& expr_;
  const std::vector<int>& reads_;
  Reg at_;
  RegisterChain chain_;
};

}  // namespace

std::vector<std::optional<RegisterChain>> find_register_chains(const Expr& expr) {
  std::vector<int> reads(expr.code().size());
  for (const Instruction& instruction : expr.code()) {
    for (int k = 0; k < info(instruction.opcode).arity; ++k) ++reads[instruction.args[k]];
  }
  std::vector<std::optional<RegisterChain>> found(reads.size());
  for (Reg reg = expr.result(); reg >= 0; --reg) {
    if (found[reg]) continue;
    const Matcher matcher(expr, reads, reg);
    if (matcher.chain().members.size() < 2) continue;
    for (const Reg member : matcher.chain().members) found[member] = member == reg ? matcher.chain() : RegisterChain{};
  }
  return found;
}

}  // namespace camshaft::core::cpu
