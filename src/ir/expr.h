#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/numeric.h"

namespace camshaft::core {

// Arguments have one type, which is the result's unless noted. Plans store opcodes by name.
//  - Arithmetic on 8- and 16-bit floats is carried in FP32. Only `cast` and the final store round.
//  - Integers wrap. `div` truncates, `rem` has the dividend's sign and `mod` the divisor's; all give 0 for a 0 divisor.
//  - `min`, `max` and `relu` pass NaN on. `round` is to even. A shift by the type's width or more shifts all bits out.
//  - `cast` follows `round_to`, `wrap_to` and `truncate_to`.
//  - Comparisons and tests give bool. The `bit_` opcodes are logical on bool. `select` is (bool, then, else).
// clang-format off
#define CAMSHAFT_OPCODES(X)                                                                                           \
  X(load, 0, any) X(acc, 0, any) X(constant, 0, any) X(cast, 1, any) X(select, 3, any)                                \
  X(add, 2, number) X(sub, 2, number) X(mul, 2, number) X(div, 2, number) X(rem, 2, number) X(mod, 2, number)         \
  X(pow, 2, number) X(min, 2, number) X(max, 2, number)                                                               \
  X(neg, 1, number) X(abs, 1, number) X(sign, 1, number) X(relu, 1, number)                                           \
  X(floor, 1, real) X(ceil, 1, real) X(round, 1, real) X(sqrt, 1, real) X(rsqrt, 1, real) X(exp, 1, real)             \
  X(log, 1, real) X(sin, 1, real) X(cos, 1, real) X(tan, 1, real) X(asin, 1, real) X(acos, 1, real) X(atan, 1, real)  \
  X(sinh, 1, real) X(cosh, 1, real) X(tanh, 1, real) X(asinh, 1, real) X(acosh, 1, real) X(atanh, 1, real)            \
  X(erf, 1, real) X(sigmoid, 1, real) X(softplus, 1, real) X(gelu, 1, real) X(gelu_tanh, 1, real) X(silu, 1, real)    \
  X(equal, 2, compare) X(less, 2, compare) X(less_equal, 2, compare) X(is_nan, 1, test) X(is_inf, 1, test)            \
  X(bit_and, 2, bits) X(bit_or, 2, bits) X(bit_xor, 2, bits) X(bit_not, 1, bits)                                      \
  X(shift_left, 2, bits) X(shift_right, 2, bits)
// clang-format on

enum class Opcode : uint8_t {
#define CAMSHAFT_ENUMERATOR(name, arity, rule) name,
  CAMSHAFT_OPCODES(CAMSHAFT_ENUMERATOR)
#undef CAMSHAFT_ENUMERATOR
};

struct OpcodeInfo {
  enum class Rule : uint8_t { any, number, real, compare, test, bits };

  Opcode opcode;
  std::string_view name;
  int arity;
  Rule rule;
  /// It takes many instructions, or a special function unit.
  bool is_costly;
};
std::span<const OpcodeInfo> opcodes();
const OpcodeInfo& info(Opcode opcode);

/// The position of an instruction in its `Expr`.
using Reg = int32_t;

struct Instruction {
  Opcode opcode = Opcode::constant;
  DType type = DType::f32;
  std::array<Reg, 3> args = {-1, -1, -1};
  int64_t integer = 0;  ///< The operand that a `load` reads, or an integer or bool constant.
  double real = 0;      ///< A floating-point constant, rounded to `widened(type)`.

  bool operator==(const Instruction& other) const;
};

/// Elementwise maths as a flat SSA list of scalar instructions. The last one is the result.
/// The adding methods check types and reuse an identical earlier instruction, so end with `finish`.
class Expr {
 public:
  Reg load(int64_t operand, DType type);
  /// The unrounded result of the op that this is the epilogue of.
  Reg acc(DType type);
  /// `value` converted to `type`.
  Reg constant(DType type, double value);
  Reg integer(DType type, int64_t value);
  Reg cast(Reg x, DType to);
  Reg apply(Opcode opcode, Reg a, Reg b = -1, Reg c = -1);
  Reg add(const Instruction& instruction);
  /// Appends `other` and returns its result. `leaf` gives the register for each of its `load` and `acc` instructions.
  Reg splice(const Expr& other, const std::function<Reg(const Instruction&)>& leaf);
  /// Makes `result` the last instruction and drops those that it does not need.
  Expr& finish(Reg result);

  bool empty() const { return code_.empty(); }
  const std::vector<Instruction>& code() const { return code_; }
  const Instruction& operator[](Reg reg) const { return code_[static_cast<size_t>(reg)]; }
  Reg result() const { return static_cast<Reg>(code_.size()) - 1; }
  DType type() const { return code_.back().type; }
  bool loads(int64_t operand) const;
  /// "%0 = acc f32; %1 = relu %0".
  std::string str() const;
  bool operator==(const Expr&) const = default;

 private:
  std::vector<Instruction> code_;
};

/// The reference meaning of `expr`. Operands and `acc` have `out`'s rank, and each size is `out`'s or 1.
void evaluate(const Expr& expr, std::span<const Tensor> operands, const Tensor* acc, const Tensor& out);

}  // namespace camshaft::core
