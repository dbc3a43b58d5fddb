// The scalar meaning of each opcode, against which every back end is judged.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "ir/expr.h"

namespace camshaft::core {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double real_mod(double a, double b) {
  const double r = std::fmod(a, b);
  return r == 0 ? std::copysign(0.0, b) : (r < 0) != (b < 0) ? r + b : r;
}

double real_result(Opcode opcode, double a, double b) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case div: return a / b;
    case rem: return std::fmod(a, b);
    case mod: return real_mod(a, b);
    case pow: return std::pow(a, b);
    case min: return std::isnan(a) || a < b ? a : b;
    case max: return std::isnan(a) || a > b ? a : b;
    case neg: return -a;
    case abs: return std::abs(a);
    case sign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case relu: return a < 0 ? 0 : a;
    case floor: return std::floor(a);
    case ceil: return std::ceil(a);
    case round: return std::nearbyint(a);
    case sqrt: return std::sqrt(a);
    case rsqrt: return 1 / std::sqrt(a);
    case exp: return std::exp(a);
    case log: return std::log(a);
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case tan: return std::tan(a);
    case asin: return std::asin(a);
    case acos: return std::acos(a);
    case atan: return std::atan(a);
    case sinh: return std::sinh(a);
    case cosh: return std::cosh(a);
    case tanh: return std::tanh(a);
    case asinh: return std::asinh(a);
    case acosh: return std::acosh(a);
    case atanh: return std::atanh(a);
    case erf: return std::erf(a);
    case sigmoid: return core::sigmoid(a);
    case softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case gelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2);
    case gelu_tanh: return a * core::sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a));
    case silu: return a * core::sigmoid(a);
    case equal: return a == b ? 1 : 0;
    case less: return a < b ? 1 : 0;
    case less_equal: return a <= b ? 1 : 0;
    case is_nan: return std::isnan(a) ? 1 : 0;
    case is_inf: return std::isinf(a) ? 1 : 0;
    default: fail("{} does not apply to floats", info(opcode).name);
  }
  // clang-format on
}

uint64_t integer_power(__int128 base, __int128 exponent) {
  if (exponent < 0) return base == 1 || (base == -1 && exponent % 2 == 0) ? 1 : base == -1 ? ~uint64_t{0} : 0;
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0; exponent >>= 1, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return result;
}

/// 128 bits hold both signs of 64-bit integers. The caller wraps the result.
__int128 integer_result(Opcode opcode, __int128 a, __int128 b, int bits) {
  using enum Opcode;
  const bool shifts_out = b < 0 || b >= bits;
  // clang-format off
  switch (opcode) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
    case div: return b == 0 ? 0 : a / b;
    case rem: return b == 0 ? 0 : a % b;
    case mod: return b == 0 ? 0 : (a % b + b) % b;
    case pow: return integer_power(a, b);
    case min: return std::min(a, b);
    case max: return std::max(a, b);
    case neg: return -a;
    case abs: return a < 0 ? -a : a;
    case sign: return a > 0 ? 1 : a < 0 ? -1 : 0;
    case relu: return a < 0 ? 0 : a;
    case equal: return a == b ? 1 : 0;
    case less: return a < b ? 1 : 0;
    case less_equal: return a <= b ? 1 : 0;
    case bit_and: return a & b;
    case bit_or: return a | b;
    case bit_xor: return a ^ b;
    case bit_not: return bits == 1 ? 1 - a : ~a;
    case shift_left: return shifts_out ? 0 : static_cast<uint64_t>(a) << b;
    case shift_right: return a >> (shifts_out ? 127 : b);
    default: fail("{} does not apply to integers", info(opcode).name);
  }
  // clang-format on
}

/// A register's values for one block of elements. Its instruction's type says which member is in use.
struct Column {
  std::vector<double> reals;
  Ints integers;

  void* data(DType type) { return is_float(type) ? static_cast<void*>(reals.data()) : integers.data(); }
};

DType carrier(DType type) { return is_float(type) ? DType::f64 : type == DType::u64 ? DType::u64 : DType::i64; }

void compute(const Expr& expr, const Instruction& instruction, const std::vector<Column>& columns, Column& out,
             size_t count) {
  const Opcode opcode = instruction.opcode;
  const DType type = instruction.type;
  const DType from = expr[instruction.args[0]].type;
  const Column& a = columns[instruction.args[0]];
  const Column& b = columns[instruction.args[info(opcode).arity > 1 ? 1 : 0]];
  const auto wide = [&](int64_t x) { return from == DType::u64 ? __int128{static_cast<uint64_t>(x)} : __int128{x}; };
  const int bits = from == DType::boolean ? 1 : 8 * static_cast<int>(size_of(from));
  const DType rounding = opcode == Opcode::cast ? type : widened(type);
  for (size_t i = 0; i < count; ++i) {
    if (opcode == Opcode::select) {
      const Column& chosen = a.integers[i] != 0 ? b : columns[instruction.args[2]];
      if (is_float(type)) {
        out.reals[i] = chosen.reals[i];
      } else {
        out.integers[i] = chosen.integers[i];
      }
    } else if (is_float(from)) {
      const double value = opcode == Opcode::cast ? a.reals[i] : real_result(opcode, a.reals[i], b.reals[i]);
      if (is_float(type)) {
        out.reals[i] = round_to(rounding, value);
      } else {
        out.integers[i] = truncate_to(type, value);
      }
    } else if (is_float(type)) {
      out.reals[i] = round_to(type, static_cast<double>(wide(a.integers[i])));
    } else {
      const __int128 x = wide(a.integers[i]);
      const __int128 value = opcode == Opcode::cast ? x : integer_result(opcode, x, wide(b.integers[i]), bits);
      out.integers[i] = wrap_to(type, static_cast<int64_t>(value));
    }
  }
}

Tensor expanded(const Tensor& tensor, const Ints& shape) {
  if (tensor.shape() == shape) return tensor;
  TensorView view{tensor.dtype(), shape, tensor.data(), Memory::host, dense_strides(tensor.shape())};
  for (size_t i = 0; i < shape.size(); ++i) view.strides[i] *= tensor.shape()[i] == 1 ? 0 : 1;
  return Tensor::copy_of(view);
}

}  // namespace

void evaluate(const Expr& expr, std::span<const Tensor> operands, const Tensor* acc, const Tensor& out) {
  const auto total = static_cast<size_t>(out.size());
  const size_t block = std::min<size_t>(total, 1024);
  const size_t length = expr.code().size();
  std::vector<Column> columns(length);
  std::vector<Tensor> sources(length);
  for (size_t r = 0; r < length; ++r) {
    const Instruction& instruction = expr.code()[r];
    if (is_float(instruction.type)) columns[r].reals.assign(block, instruction.real);
    if (!is_float(instruction.type)) columns[r].integers.assign(block, instruction.integer);
    if (instruction.opcode == Opcode::load) sources[r] = expanded(operands[instruction.integer], out.shape());
    if (instruction.opcode == Opcode::acc) sources[r] = expanded(*acc, out.shape());
  }
  const auto element = [](const Tensor& t, size_t i) { return static_cast<char*>(t.data()) + i * size_of(t.dtype()); };
  for (size_t first = 0; first < total; first += block) {
    const size_t count = std::min(block, total - first);
    for (size_t r = 0; r < length; ++r) {
      const Instruction& instruction = expr.code()[r];
      if (info(instruction.opcode).arity > 0) {
        compute(expr, instruction, columns, columns[r], count);
      } else if (instruction.opcode != Opcode::constant) {
        convert(sources[r].dtype(), element(sources[r], first), carrier(instruction.type),
                columns[r].data(instruction.type), count);
      }
    }
    convert(carrier(expr.type()), columns.back().data(expr.type()), out.dtype(), element(out, first), count);
  }
}

}  // namespace camshaft::core
