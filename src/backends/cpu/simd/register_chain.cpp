// Interprets a register chain (expr/register_chain.h). Each dispatch of an action serves many vectors.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/register_chain.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace camshaft::core::cpu::CAMSHAFT_ISA {
namespace {

/// `kRows` rows of `kVectors` vectors, or of `count` elements where that is one vector.
template <int kRows, int kVectors>
class Batch {
 public:
  HWY_INLINE Batch(const LoopArguments& arguments, int64_t row, int64_t column, int64_t count)
      : arguments_(arguments), row_(row), column_(column), count_(count) {}

  HWY_INLINE void run() {
    const Action* action = arguments_.actions;
    with_type(action->type, [&]<class T>(T) HWY_ATTR CAMSHAFT_INLINE {
      combine<T>(*action, [](V /*x*/, V y) HWY_ATTR { return y; });
    });
    while ((++action)->kind != Action::Kind::store) apply(*action);
    with_type(action->type, [&]<class T>(T) HWY_ATTR CAMSHAFT_INLINE {
      if (sizeof(T) == 1 && action->rounds) {
        store_all<T, true>();
      } else {
        store_all<T, false>();
      }
    });
  }

 private:
  template <class Visit>
  static HWY_INLINE void with_type(DType type, const Visit& visit) {
    if (type == DType::u8) return visit(uint8_t{});
    if (type == DType::i8) return visit(int8_t{});
    if (type == DType::f16) return visit(Fp16{});
    return type == DType::bf16 ? visit(uint16_t{}) : visit(float{});
  }

  template <class Function>
  HWY_INLINE void map(const Function& function) {
    CAMSHAFT_UNROLL for (auto& line : x_) { CAMSHAFT_UNROLL for (V& x : line) x = function(x); }
  }

  template <class T, class Function>
  HWY_INLINE void combine(const Action& action, const Function& function) {
    const Block in = arguments_.in[action.operand];
    const std::byte* y = opaque(in.row<std::byte>(row_) + (column_ & in.mask) * sizeof(T));
    const auto vector = [&](int v) HWY_ATTR CAMSHAFT_INLINE {
      const T* first = reinterpret_cast<const T*>(y) + v * kLanes;
      return kVectors == 1 ? load_as_float(first, count_) : load_as_float(first);
    };
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, y = opaque(y + in.pitch)) {
      if (kVectors > 1 && HWY_UNLIKELY(in.mask == 0)) {
        CAMSHAFT_UNROLL for (V& x : x_[r]) x = function(x, vector(0));
      } else {
        CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) x_[r][v] = function(x_[r][v], vector(v));
      }
    }
  }

  /// With an operand or a constant.
  template <class Function>
  HWY_INLINE void binary(const Action& action, const Function& function) {
    if (action.operand >= 0) return combine<float>(action, function);
    const V y = splat(action.constant);
    map([&](V x) HWY_ATTR { return function(x, y); });
  }

  HWY_INLINE void apply(const Action& action) {
    using enum Action::Kind;
    const V constant = splat(action.constant);
    switch (action.kind) {
      case add_integer:
        return combine<float>(action, [](V x, V y) HWY_ATTR { return as_reals(as_integers(x) + as_integers(y)); });
      case sub_integer:
        return combine<float>(action, [](V x, V y) HWY_ATTR { return as_reals(as_integers(x) - as_integers(y)); });
      case to_real:
        return map([](V x) HWY_ATTR { return hn::ConvertTo(df, as_integers(x)); });
      case add:
        return binary(action, [](V x, V y) HWY_ATTR { return x + y; });
      case sub:
        return binary(action, [](V x, V y) HWY_ATTR { return x - y; });
      case mul:
        return binary(action, [](V x, V y) HWY_ATTR { return x * y; });
      case div:
        return binary(action, [](V x, V y) HWY_ATTR { return x / y; });
      case add_scaled:
        return with_type(action.type, [&, zero = splat(action.zero)]<class T>(T) HWY_ATTR CAMSHAFT_INLINE {
          if (action.zero != 0) {
            return combine<T>(action, [&](V x, V y) HWY_ATTR { return x + (y - zero) * constant; });
          }
          combine<T>(action, [&](V x, V y) HWY_ATTR { return x + y * constant; });
        });
      case clamp_below:
        return map([&](V x) HWY_ATTR { return at_least(x, constant); });
      case clamp_above:
        return map([&](V x) HWY_ATTR { return at_most(x, constant); });
      case round:
        return map([](V x) HWY_ATTR { return round_to_even(x); });
      case narrow:
        return with_type(action.type, [&]<class T>(T) HWY_ATTR CAMSHAFT_INLINE {
          if constexpr (sizeof(T) == 1) map([](V x) HWY_ATTR { return hn::ConvertTo(df, narrowed<T>(x)); });
          if constexpr (std::is_same_v<T, Fp16>) {
            map([](V x) HWY_ATTR {
              Fp16 halves[kLanes];
              store_halves(x, halves);
              return load_halves(halves);
            });
          }
          if constexpr (std::is_same_v<T, uint16_t>)
            map([](V x) HWY_ATTR { return as_reals(hn::ShiftLeft<16>(narrowed<T>(x))); });
        });
      default:
        return;
    }
  }

  template <class T, bool kNearest>
  HWY_INLINE void store_all() {
    const Block out = arguments_.out;
    T* target = out.row<T>(row_) + column_;
    CAMSHAFT_UNROLL for (int r = 0; r < kRows; ++r, target += out.pitch / static_cast<int64_t>(sizeof(T))) {
      if constexpr (sizeof(T) == 4) {
        CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
          const bool is_whole = kVectors > 1 || count_ == kLanes;
          if (is_whole) {
            store(x_[r][v], target + v * kLanes);
          } else {
            store_first(x_[r][v], target, count_);
          }
        }
      } else if constexpr (std::is_same_v<T, Fp16>) {
        CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) {
          store_halves(x_[r][v], target + v * kLanes, kVectors == 1 ? count_ : kLanes);
        }
      } else if constexpr (kVectors == 1) {
        store_narrow(narrowed<T, kNearest>(x_[r][0]), target, count_);
      } else {
        I values[kVectors];
        CAMSHAFT_UNROLL for (int v = 0; v < kVectors; ++v) values[v] = narrowed<T, kNearest>(x_[r][v]);
        store_narrow(values, target);
      }
    }
  }

  const LoopArguments& arguments_;
  int64_t row_, column_, count_;
  V x_[kRows][kVectors] = {};
};

constexpr int64_t kWide = 4 * kLanes;
constexpr int kWideRows = kRegisters / 8, kNarrowRows = 8;

/// Does the columns in [first, end) of the rows from `row` on, while `kRows` are left, and returns the next row.
template <int kRows, int kVectors>
HWY_NOINLINE int64_t run_rows(const LoopArguments& arguments, int64_t row, int64_t first, int64_t end) {
  for (; row + kRows <= arguments.rows; row += kRows) {
    for (int64_t column = first; column < end; column += kVectors * kLanes) {
      Batch<kRows, kVectors>(arguments, row, column, HWY_MIN(kLanes, end - column)).run();
    }
  }
  return row;
}

/// Does the first `columns` of one long row, as several short ones.
void run_folded(const LoopArguments& arguments, int64_t row, int64_t columns) {
  const auto folded = [&](const Block& block, DType type) {
    return Block{block.row<std::byte>(row), (kWide & block.mask) * static_cast<int64_t>(size_of(type)), block.mask};
  };
  Block in[kMaxLoopInputs];
  const Action* action = arguments.actions;
  for (; action->kind != Action::Kind::store; ++action) {
    if (action->operand >= 0) in[action->operand] = folded(arguments.in[action->operand], action->type);
  }
  const LoopArguments rows{
      .out = folded(arguments.out, action->type), .in = in, .rows = columns / kWide, .actions = arguments.actions};
  run_rows<1, 4>(rows, run_rows<kWideRows, 4>(rows, 0, 0, kWide), 0, kWide);
}

}  // namespace

void run_register_chain(const LoopArguments& arguments) {
  const int64_t columns = arguments.columns, wide = columns / kWide * kWide;
  if (wide > 0) {
    int64_t row = run_rows<kWideRows, 4>(arguments, 0, 0, wide);
    for (; row < arguments.rows && wide >= kWideRows * kWide; ++row) run_folded(arguments, row, wide);
    run_rows<1, 4>(arguments, row, 0, wide);
  }
  if (wide < columns) run_rows<1, 1>(arguments, run_rows<kNarrowRows, 1>(arguments, 0, wide, columns), wide, columns);
}

}  // namespace camshaft::core::cpu::CAMSHAFT_ISA
HWY_AFTER_NAMESPACE();
