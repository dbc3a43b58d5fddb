#include "ops/pointwise.h"

#include "ops/movement.h"
#include "ops/special.h"
#include "support/cases.h"

namespace camshaft::core::test {
namespace {

using enum DType;
using Rule = OpcodeInfo::Rule;

class Pointwise : public OpTest {
 protected:
  /// Outputs one row for each opcode that `takes` accepts, so that one kernel covers them all.
  void opcode_rows(Value x, Value y, const std::function<bool(const OpcodeInfo&)>& takes) {
    std::vector<OpcodeInfo> chosen;
    std::vector<double> numbers;
    for (const OpcodeInfo& opcode : opcodes()) {
      if (opcode.rule == Rule::any || !takes(opcode)) continue;
      numbers.push_back(static_cast<double>(chosen.size()));
      chosen.push_back(opcode);
    }
    const DType dtype = b.dtype(x);
    output(ops::map(b, {x, y, cycling(i32, {std::ssize(chosen), 1}, numbers)}, [&](Expr& e, std::span<const Reg> in) {
      Reg result = in[0];
      for (int64_t row = 0; row < std::ssize(chosen); ++row) {
        const Reg value = e.cast(e.apply(chosen[row].opcode, in[0], chosen[row].arity == 2 ? in[1] : -1), dtype);
        result = e.apply(Opcode::select, e.apply(Opcode::equal, in[2], e.integer(i32, row)), value, result);
      }
      return result;
    }));
  }

  /// Every pair of `values`.
  void opcode_rows(DType dtype, const std::vector<double>& values,
                   const std::function<bool(const OpcodeInfo&)>& takes) {
    const int64_t count = std::ssize(values);
    const Value x = cycling(dtype, {count * count}, values);
    opcode_rows(x, cycling(dtype, {count * count}, values, count), takes);
  }
};

bool for_floats(const OpcodeInfo& opcode) { return opcode.rule != Rule::bits; }
bool for_integers(const OpcodeInfo& opcode) { return opcode.rule != Rule::real && opcode.rule != Rule::test; }

TEST_F(Pointwise, FloatOpcodes) {
  for (const DType dtype : {f32, f16, f64}) {
    const Value x = input(dtype, {37}, -1.3, 1.3);
    opcode_rows(x, input(dtype, {37}, 0.5, 2), for_floats);
  }
  check();
}

TEST_F(Pointwise, FloatOpcodesAtTheEdges) {
  opcode_rows(f32, {0, -0.0, 1, -1, 0.5, -1.5, 2.5, kInfinity, -kInfinity, kNaN, 2}, for_floats);
  check();
}

TEST_F(Pointwise, ActivationsSaturate) {
  using enum Opcode;
  for (const DType dtype : {f32, f16, bf16}) {
    opcode_rows(dtype, {-200, -90, -20, -5, -1e-3, 1e-3, 5, 20, 90, 200, kNaN}, [](const OpcodeInfo& info) {
      const Opcode op = info.opcode;
      return op == tanh || op == sigmoid || op == softplus || op == gelu || op == gelu_tanh || op == silu || op == erf;
    });
  }
  check();
}

TEST_F(Pointwise, IntegerOpcodesWrap) {
  for (const DType dtype : {i8, u16, i32, u32, i64, u64}) {
    opcode_rows(dtype, {0, 1, -1, 2, -3, 7, 8, 31, 32, 64, -100, 1e30, -1e30}, for_integers);
  }
  check();
}

TEST_F(Pointwise, Logic) {
  opcode_rows(boolean, {0, 1}, [](const OpcodeInfo& info) {
    return info.opcode == Opcode::equal || (info.opcode >= Opcode::bit_and && info.opcode <= Opcode::bit_not);
  });
  check();
}

TEST_F(Pointwise, CastsRoundAndSaturate) {
  const std::vector<double> values = {0,   -0.7, 1.5, 2.5, -3.25, 0.0019, 1e-5,      127.6,      300, -300,
                                      464, 2049, 6e4, 7e4, 1e10,  -1e19,  kInfinity, -kInfinity, kNaN};
  const Value x = cycling(f32, {19}, values);
  for (const DType to : {boolean, i8, u8, i32, i64, u64, f16, bf16, f8e4m3, f8e5m2}) output(ops::cast(b, x, to));
  for (const DType from : {f16, bf16, f8e4m3, f8e5m2, u64}) output(ops::cast(b, cycling(from, {19}, values), f32));
  output(ops::cast(b, cycling(f64, {2}, {1.00048828125 + 1e-12, -1.00048828125}), f16));
  output(ops::cast(b, input(i64, {19}, -1e6, 1e6), u8));
  check();
}

TEST_F(Pointwise, Broadcasts) {
  output(ops::apply(b, Opcode::add, {input(f16, {3, 5, 16}), weights(f16, {16})}));
  output(ops::apply(b, Opcode::mul, {input(f32, {3, 5, 8}), input(f32, {3, 1, 1})}));
  output(ops::apply(b, Opcode::sub, {input(f32, {7, 1}), input(f32, {1, 9})}));
  output(ops::apply(b, Opcode::select, {input(boolean, {4, 32}), input(f16, {4, 32}), input(f16, {})}));
  output(ops::apply(b, Opcode::neg, {input(f32, {})}));
  check();
}

TEST_F(Pointwise, AnyStrides) {
  output(ops::apply(b, Opcode::add, {scattered(f32, {3, 4, 5, 2, 3}), input(f32, {3, 4, 5, 2, 3})}));
  output(ops::apply(b, Opcode::abs, {ops::slice_axis(b, input(f16, {5, 24}), 1, 3, 16)}));
  check();
}

TEST_F(Pointwise, Transposes) {
  output(ops::transpose(b, input(f16, {2, 72, 136}), {0, 2, 1}));
  output(ops::transpose(b, input(u8, {67, 131}, 0, 256), {1, 0}));
  output(ops::transpose(b, input(f64, {3, 5, 7, 4}), {3, 1, 0, 2}));
  output(ops::cast(b, ops::to_channels_last(b, input(f32, {2, 3, 20, 30})), f16));
  output(ops::apply(b, Opcode::add, {input(f32, {70, 20}), ops::transpose(b, input(f32, {20, 70}), {1, 0})}));
  check();
}

TEST_F(Pointwise, WritesIntoSlices) {
  const Value part = ops::apply(b, Opcode::relu, {input(f16, {5, 16})});
  output(ops::concat(b, {input(f16, {5, 3}), part, input(f16, {5, 8})}, 1));
  output(ops::Pad{{1, 0}, {2, 3}}, {input(i32, {4, 5}, -9, 9), ops::scalar(b, i32, 7)});
  output(ops::Assign{{4, 1}, {-2, 3}}, {input(f32, {5, 9}), input(f32, {3, 3})});
  check();
}

TEST_F(Pointwise, Large) {
  output(ops::apply(b, Opcode::neg, {input(f32, {600'001})}));
  check();
}

TEST_F(Pointwise, DynamicSizes) {
  const Dim n = b.symbol("n"), m = b.symbol("m", 0, 100);
  output(ops::apply(b, Opcode::add, {input(f16, {n, m, 8}), input(f16, {m, 1})}));
  output(ops::transpose(b, input(f32, {m, n}), {1, 0}));
  output(ops::iota(b, n * m));
  output(ops::from_dims(b, {n, m * 2 - 7, 3}));
  output(ops::cast(b, ops::from_dims(b, {is_equal(n, 1)}, true), boolean));
  check({{70, 33}, {1, 1}, {0, 5}, {3, 100}});
}

TEST_F(Pointwise, BitCast) {
  output(ops::BitCast{i32}, {scattered(f32, {4, 6})});
  output(ops::BitCast{f16}, {input(u16, {16}, 0, 30000)});
  check();
}

}  // namespace
}  // namespace camshaft::core::test
