#include "backends/cpu/parts/requantizer.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/parts/operands.h"

namespace camshaft::core::cpu {

/// Follows `acc` through the steps of a `Requantization`, for as long as each value has one reader.
class Requantizer::Matcher {
 public:
  Matcher(const Problem& problem, const Expr& expr, Requantizer& result)
      : problem_(problem), expr_(expr), result_(result) {}

  bool match() {
    const auto acc = std::ranges::find(expr_.code(), Opcode::acc, &Instruction::opcode);
    if (acc == expr_.code().end() || (acc->type != DType::i32 && acc->type != DType::f32)) return false;
    at_ = static_cast<Reg>(acc - expr_.code().begin());
    Requantization& maths = result_.maths_;
    maths.has_integer_sums = acc->type == DType::i32;
    if (maths.has_integer_sums) {
      take_columns(Opcode::add, &Requantization::added);
      take_columns(Opcode::add, &Requantization::also_added);
      take_columns(Opcode::sub, &Requantization::subtracted);
      if (!take_cast(DType::f32)) return false;
    }
    take_columns(Opcode::mul, &Requantization::factor);
    take_row_factors();
    take_columns(Opcode::add, &Requantization::shift);
    take_widened_rounding(maths.inner);
    take_activation();
    take_residual();
    if (!take_widened_rounding(maths.last)) take_clamps(maths.last);
    const Reg real = at_;
    const Operand& output = problem_.outputs[0];
    Rounding rounding = maths.last;
    if (!rounding.widens) take_rounding(rounding);
    if (const auto pitch = even_pitch(output); pitch && at_ == expr_.result() && output.dtype == expr_.type()) {
      maths.last = rounding;
      result_.out_ = Source{0, output.offset, *pitch, true};
    } else {
      result_.rest_ = with_acc_at(expr_, real);
    }
    return maths.has_integer_sums || maths.inner.widens || maths.last.type != DType::f32 ||
           maths.activation == Requantization::Activation::gate;
  }

 private:
  /// Once for each argument that is the current value.
  std::vector<Reg> readers() const {
    std::vector<Reg> found;
    for (Reg reg = at_ + 1; reg <= expr_.result(); ++reg) {
      for (int k = 0; k < info(expr_[reg].opcode).arity; ++k) {
        if (expr_[reg].args[k] == at_) found.push_back(reg);
      }
    }
    return found;
  }

  /// The current value's one reader, if that has this opcode.
  std::optional<Reg> reader(Opcode opcode) const {
    const std::vector<Reg> all = readers();
    return all.size() == 1 && expr_[all[0]].opcode == opcode ? std::optional(all[0]) : std::nullopt;
  }

  /// Moves on to the reader, if it has this opcode and `accepts` its other argument.
  template <class Accepts>
  bool take(Opcode opcode, const Accepts& accepts) {
    const std::optional<Reg> next = reader(opcode);
    if (!next) return false;
    const auto& args = expr_[*next].args;
    if ((opcode == Opcode::sub && args[0] != at_) || !accepts(args[args[0] == at_ ? 1 : 0])) return false;
    at_ = *next;
    return true;
  }

  bool take_cast(DType to) {
    const std::optional<Reg> next = reader(Opcode::cast);
    if (!next || expr_[*next].type != to) return false;
    at_ = *next;
    return true;
  }

  std::optional<Source> source_of(Reg reg) const {
    if (expr_[reg].opcode != Opcode::load) return std::nullopt;
    Operand operand = problem_.inputs[expr_[reg].integer];
    const bool has_columns = operand.strides.back() != 0;
    if (!has_columns) operand.shape.back() = 1;
    const std::optional<Dim> pitch = even_pitch(operand);
    if (!pitch) return std::nullopt;
    return Source{static_cast<size_t>(expr_[reg].integer), operand.offset, *pitch, has_columns};
  }

  bool bind_columns(Reg reg, ByColumn Requantization::*member) {
    const std::optional<Source> source = source_of(reg);
    if (source && source->pitch == 0) {
      result_.by_column_.emplace_back(member, *source);
      return true;
    }
    if (expr_[reg].opcode != Opcode::constant || expr_[reg].type != DType::f32) return false;
    (result_.maths_.*member).all = static_cast<float>(expr_[reg].real);
    return true;
  }

  void take_columns(Opcode opcode, ByColumn Requantization::*member) {
    take(opcode, [&](Reg other) { return bind_columns(other, member); });
  }

  void take_row_factors() {
    take(Opcode::mul, [&](Reg other) {
      const std::optional<Source> source = source_of(other);
      if (source && !source->has_columns) result_.row_factors_ = source;
      return result_.row_factors_.has_value();
    });
  }

  void take_residual() {
    take(Opcode::add, [&](Reg term) {
      const bool is_scaled = expr_[term].opcode == Opcode::mul;
      Reg load = is_scaled ? expr_[term].args[0] : term;
      if (expr_[load].opcode == Opcode::cast) load = expr_[load].args[0];
      const DType type = expr_[load].type;
      const std::optional<Source> source = source_of(load);
      if (!source || !source->has_columns || (type != DType::f32 && type != DType::u8 && type != DType::i8))
        return false;
      if (is_scaled && !bind_columns(expr_[term].args[1], &Requantization::residual_factor)) return false;
      result_.residual_ = source;
      result_.maths_.residual_type = type;
      return true;
    });
  }

  bool take_constant(Opcode opcode, float& value) {
    return take(opcode, [&](Reg other) {
      const bool is_number = expr_[other].opcode == Opcode::constant && !std::isnan(expr_[other].real);
      if (is_number) value = static_cast<float>(expr_[other].real);
      return is_number;
    });
  }

  void take_clamps(Rounding& rounding) {
    if (take(Opcode::relu, [](Reg) { return true; })) {
      rounding.low = 0;
    } else {
      take_constant(Opcode::max, rounding.low);
    }
    take_constant(Opcode::min, rounding.high);
  }

  /// It moves on only if it takes all the steps.
  bool take_rounding(Rounding& rounding) {
    const Reg start = at_;
    const bool rounds = take(Opcode::round, [](Reg) { return true; });
    if (rounds) take_constant(Opcode::add, rounding.zero_point);
    const bool is_whole = rounding.zero_point == std::floor(rounding.zero_point) && std::abs(rounding.zero_point) < 1e3;
    if (!rounds || !is_whole || !(take_cast(DType::u8) || take_cast(DType::i8))) {
      at_ = start;
      return false;
    }
    rounding.type = expr_[at_].type;
    const float most = static_cast<float>(largest(rounding.type)) - rounding.zero_point;
    rounding.low = std::clamp(rounding.low, most - 255, most);
    rounding.high = std::clamp(rounding.high, most - 255, most);
    return true;
  }

  bool take_widened_rounding(Rounding& result) {
    const Reg start = at_;
    Rounding rounding{.widens = true};
    take_clamps(rounding);
    if (!take_rounding(rounding) || !take_cast(DType::f32)) {
      at_ = start;
      return false;
    }
    take_constant(Opcode::mul, rounding.size);
    take_constant(Opcode::add, rounding.shift);
    result = rounding;
    return true;
  }

  bool take_gate() {
    Requantization& maths = result_.maths_;
    const Reg x = at_;
    const std::vector<Reg> both = readers();
    if (both.size() != 2 || expr_[both[0]].opcode != Opcode::mul) return false;
    const Instruction& slope = expr_[expr_[both[0]].args[1]];
    if (slope.opcode != Opcode::constant) return false;
    maths.gate_slope = static_cast<float>(slope.real);
    at_ = both[0];
    if (take_constant(Opcode::add, maths.gate_offset)) {
      take_clamps(maths.clamp);
      if (take(Opcode::mul, [&](Reg other) { return other == x; })) return true;
    }
    at_ = x;
    maths.clamp = {};
    return false;
  }

  void take_activation() {
    Requantization& maths = result_.maths_;
    const Reg start = at_;
    const bool gates = take_gate();
    if (!gates) take_clamps(maths.clamp);
    const Reg activated = at_;
    if (activated == start) return;
    take_columns(Opcode::mul, &Requantization::late_factor);
    take_columns(Opcode::add, &Requantization::late_shift);
    if (gates || at_ != activated) {
      maths.activation = gates ? Requantization::Activation::gate : Requantization::Activation::clamp;
    } else {
      at_ = start;  // The last step's own clamp does it for nothing.
    }
  }

  const Problem& problem_;
  const Expr& expr_;
  Requantizer& result_;
  Reg at_ = -1;
};

std::optional<Requantizer> Requantizer::of(const Simd& simd, const Problem& problem, const Expr& epilogue) {
  Requantizer result;
  result.loop_ = simd.quantization.requantize;
  return Matcher(problem, epilogue, result).match() ? std::optional(result) : std::nullopt;
}

Requantizer::Bound::Bound(const Requantizer& requantizer, const Launch& launch)
    : loop_(requantizer.loop_), origin_(requantizer.maths_) {
  const auto first = [&](void* data, const Source& source, DType type) {
    return static_cast<std::byte*>(data) + source.offset.eval(launch.symbols) * width_of(type);
  };
  const auto floats = [&](const Source& source) {
    return reinterpret_cast<const float*>(first(launch.inputs[source.input], source, DType::f32));
  };
  for (const auto& [member, source] : requantizer.by_column_) {
    if (source.has_columns) {
      (origin_.*member).values = floats(source);
    } else {
      (origin_.*member).all = *floats(source);
    }
  }
  if (const std::optional<Source>& source = requantizer.row_factors_) {
    origin_.row_factors = floats(*source);
    origin_.row_factor_pitch = source->pitch.eval(launch.symbols);
  }
  if (const std::optional<Source>& source = requantizer.residual_) {
    origin_.residual = first(launch.inputs[source->input], *source, origin_.residual_type);
    origin_.residual_pitch = source->pitch.eval(launch.symbols);
  }
  if (const std::optional<Source>& source = requantizer.out_) {
    origin_.out = first(launch.outputs[0], *source, origin_.last.gives_bytes() ? DType::u8 : DType::f32);
    origin_.out_pitch = source->pitch.eval(launch.symbols);
  }
}

void Requantizer::Bound::run(const Region& region, Matrix sums) const {
  Requantization maths = origin_;
  maths.rows = region.rows;
  maths.columns = region.columns;
  maths.sums = sums.data;
  maths.sums_pitch = sums.pitch;
  for (ByColumn* operand : {&maths.added, &maths.also_added, &maths.subtracted, &maths.factor, &maths.shift,
                            &maths.late_factor, &maths.late_shift, &maths.residual_factor}) {
    if (operand->values != nullptr) operand->values += region.column;
  }
  const auto bytes_before = [&](int64_t pitch, DType type) {
    return (region.row * pitch + region.column) * (type == DType::f32 ? 4 : 1);
  };
  if (maths.row_factors != nullptr) maths.row_factors += region.row * maths.row_factor_pitch;
  if (maths.residual != nullptr)
    maths.residual =
        static_cast<const std::byte*>(maths.residual) + bytes_before(maths.residual_pitch, maths.residual_type);
  if (maths.out != nullptr) {
    maths.out = static_cast<std::byte*>(maths.out) +
                bytes_before(maths.out_pitch, maths.last.gives_bytes() ? DType::u8 : DType::f32);
  } else {
    maths.out = sums.data;
    maths.out_pitch = sums.pitch;
  }
  loop_(maths);
}

}  // namespace camshaft::core::cpu
