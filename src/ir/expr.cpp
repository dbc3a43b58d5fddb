#include "ir/expr.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace camshaft::core {
namespace {

using Rule = OpcodeInfo::Rule;

constexpr bool is_costly(Opcode opcode, Rule rule) {
  return rule == Rule::real && opcode != Opcode::floor && opcode != Opcode::ceil && opcode != Opcode::round;
}

constexpr OpcodeInfo kOpcodes[] = {
#define CAMSHAFT_ROW(name, arity, rule) {Opcode::name, #name, arity, Rule::rule, is_costly(Opcode::name, Rule::rule)},
    CAMSHAFT_OPCODES(CAMSHAFT_ROW)
#undef CAMSHAFT_ROW
};

bool accepts(Rule rule, DType type) {
  if (rule == Rule::number) return type != DType::boolean;
  if (rule == Rule::real || rule == Rule::test) return is_float(type);
  return rule != Rule::bits || !is_float(type);
}

DType result_type(const Expr& expr, const Instruction& instruction) {
  const OpcodeInfo& opcode = info(instruction.opcode);
  for (int i = 0; i < 3; ++i) {
    const Reg arg = instruction.args[i];
    if (i < opcode.arity ? arg < 0 || arg > expr.result() : arg != -1) {
      fail("{} takes {} arguments", opcode.name, opcode.arity);
    }
  }
  if (opcode.arity == 0 || instruction.opcode == Opcode::cast) return instruction.type;
  const int first = instruction.opcode == Opcode::select ? 1 : 0;
  if (first == 1 && expr[instruction.args[0]].type != DType::boolean) {
    fail("the condition of select must be bool, not {}", name_of(expr[instruction.args[0]].type));
  }
  const DType type = expr[instruction.args[first]].type;
  const DType other = expr[instruction.args[opcode.arity - 1]].type;
  if (other != type) {
    fail("{} needs arguments of one type, but has {} and {}; cast one", opcode.name, name_of(type), name_of(other));
  }
  if (!accepts(opcode.rule, type)) fail("{} does not apply to {}", opcode.name, name_of(type));
  return opcode.rule == Rule::compare || opcode.rule == Rule::test ? DType::boolean : type;
}

}  // namespace

std::span<const OpcodeInfo> opcodes() { return kOpcodes; }
const OpcodeInfo& info(Opcode opcode) { return kOpcodes[static_cast<size_t>(opcode)]; }

bool Instruction::operator==(const Instruction& other) const {
  return opcode == other.opcode && type == other.type && args == other.args && integer == other.integer &&
         std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real);
}

Reg Expr::load(int64_t operand, DType type) { return add({.opcode = Opcode::load, .type = type, .integer = operand}); }
Reg Expr::acc(DType type) { return add({.opcode = Opcode::acc, .type = type}); }

Reg Expr::constant(DType type, double value) {
  if (!is_float(type)) return integer(type, truncate_to(type, value));
  return add({.type = type, .real = round_to(widened(type), value)});
}

Reg Expr::integer(DType type, int64_t value) {
  return is_float(type) ? constant(type, static_cast<double>(value))
                        : add({.type = type, .integer = wrap_to(type, value)});
}

Reg Expr::cast(Reg x, DType to) {
  return (*this)[x].type == to ? x : add({.opcode = Opcode::cast, .type = to, .args = {x, -1, -1}});
}

Reg Expr::apply(Opcode opcode, Reg a, Reg b, Reg c) { return add({.opcode = opcode, .args = {a, b, c}}); }

Reg Expr::add(const Instruction& instruction) {
  Instruction typed = instruction;
  typed.type = result_type(*this, instruction);
  const auto position = static_cast<Reg>(std::find(code_.begin(), code_.end(), typed) - code_.begin());
  if (position > result()) code_.push_back(typed);
  return position;
}

Reg Expr::splice(const Expr& other, const std::function<Reg(const Instruction&)>& leaf) {
  std::vector<Reg> moved;
  for (Instruction instruction : other.code_) {
    for (Reg& arg : instruction.args) arg = arg < 0 ? arg : moved[arg];
    const bool is_leaf = instruction.opcode == Opcode::load || instruction.opcode == Opcode::acc;
    moved.push_back(is_leaf ? leaf(instruction) : add(instruction));
  }
  return moved.back();
}

Expr& Expr::finish(Reg result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (Reg i = result; i >= 0; --i) {
    for (const Reg arg : code_[i].args) {
      if (needed[i] && arg >= 0) needed[arg] = true;
    }
  }
  std::vector<Reg> moved(result + 1);
  Reg kept = 0;
  for (Reg i = 0; i <= result; ++i) {
    if (!needed[i]) continue;
    for (Reg& arg : code_[i].args) arg = arg < 0 ? arg : moved[arg];
    code_[kept] = code_[i];
    moved[i] = kept++;
  }
  code_.resize(kept);
  return *this;
}

bool Expr::loads(int64_t operand) const {
  return std::any_of(code_.begin(), code_.end(),
                     [&](const Instruction& i) { return i.opcode == Opcode::load && i.integer == operand; });
}

std::string Expr::str() const {
  std::vector<std::string> lines;
  for (const Instruction& instruction : code_) {
    const OpcodeInfo& opcode = info(instruction.opcode);
    std::string line = fmt::format("%{} = {}", lines.size(), opcode.name);
    if (opcode.arity == 0 || opcode.opcode == Opcode::cast) line += fmt::format(" {}", short_name(instruction.type));
    if (opcode.opcode == Opcode::constant && is_float(instruction.type)) {
      line += fmt::format(" {:g}", instruction.real);
    } else if (opcode.opcode == Opcode::constant || opcode.opcode == Opcode::load) {
      line += fmt::format(" {}", instruction.integer);
    }
    for (int i = 0; i < opcode.arity; ++i) line += fmt::format(" %{}", instruction.args[i]);
    lines.push_back(std::move(line));
  }
  return join(lines, "; ");
}

}  // namespace camshaft::core
