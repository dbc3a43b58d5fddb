#include "ops/recurrent.h"

#include <algorithm>

#include "base/error.h"
#include "ops/dynamic.h"
#include "ops/loops.h"
#include "ops/make.h"
#include "ops/pointwise.h"

namespace camshaft::core::ops {
namespace {

void check_formula(const Expr& formula, DType wide, int64_t operands, int64_t absent) {
  if (formula.empty() || formula.type() != wide) fail("a state's formula must give {}", name_of(wide));
  for (const Instruction& step : formula.code()) {
    const bool is_bad_load =
        step.integer < 0 || step.integer >= operands || step.integer == absent || step.type != wide;
    if (step.opcode == Opcode::acc || (step.opcode == Opcode::load && is_bad_load))
      fail("a state's formula reads an operand that the layer does not have");
  }
}

/// One sequence in one direction, in the reference.
class ReferenceRun {
 public:
  ReferenceRun(const Recurrent& op, DType dtype, std::span<const double> weights, int64_t width, int64_t parameters)
      : op_(op), at_{op.gates}, dtype_(dtype), width_(width), weights_(weights), operands_(at_.parameter(parameters)) {
    for (int64_t i = 0; i < std::ssize(operands_); ++i) set(i, std::vector<double>(width).data());
  }

  /// Takes one value for each unit.
  void set(int64_t operand, const double* values) {
    operands_[operand] = tensor_of_doubles(widened(dtype_), {width_}, {values, values + width_});
  }
  void get(int64_t operand, double* values) const { std::ranges::copy(to_doubles(operands_[operand]), values); }

  void step(const double* projected) {
    const std::vector<double> hidden = to_doubles(convert(operands_[at_.hidden()], dtype_));
    std::vector<double> products(op_.gates * width_);
    for (int64_t row = 0; row < std::ssize(products); ++row) {
      for (int64_t k = 0; k < width_; ++k) products[row] += weights_[row * width_ + k] * hidden[k];
    }
    for (int64_t gate = 0; gate < op_.gates; ++gate) {
      set(Recurrent::Operands::projected(gate), projected + gate * width_);
      set(at_.recurrent(gate), products.data() + gate * width_);
    }
    if (op_.has_cell()) advance(at_.cell(), op_.next_cell);
    advance(at_.hidden(), op_.next_hidden);
  }

 private:
  void advance(int64_t state, const Expr& formula) {
    const Tensor next(formula.type(), {width_});
    evaluate(formula, operands_, nullptr, next);
    operands_[state] = next;
  }

  const Recurrent& op_;
  Recurrent::Operands at_;
  DType dtype_;
  int64_t width_;
  std::span<const double> weights_;
  std::vector<Tensor> operands_;
};

/// One position of an axis, which is dropped.
Value position(GraphBuilder& b, Value x, int64_t axis, int64_t index) {
  return squeeze(b, slice_axis(b, x, axis, index, 1), {axis});
}

Value flipped(GraphBuilder& b, Value x) { return slice_axis(b, x, 0, b.shape(x)[0] - 1, b.shape(x)[0], -1); }

/// `formula` on those of `operands` that it loads.
Value applied(GraphBuilder& b, const Expr& formula, const Values& operands, const Shape& shape) {
  Values loaded;
  std::vector<size_t> slots;
  for (size_t i = 0; i < operands.size(); ++i) {
    slots.push_back(loaded.size());
    if (formula.loads(static_cast<int64_t>(i))) loaded.push_back(operands[i]);
  }
  const Value result = map(b, loaded, [&](Expr& expr, std::span<const Reg> registers) {
    return expr.splice(formula,
                       [&](const Instruction& load) { return expr.cast(registers[slots[load.integer]], load.type); });
  });
  return broadcast_to(b, result, shape);
}

/// The Loop of one direction.
class DirectionLoop {
 public:
  DirectionLoop(const Recurrent& op, GraphBuilder& b, const Values& in, int64_t direction)
      : op_(op),
        b_(b),
        body_(b.subgraph()),
        in_(in),
        direction_(direction),
        steps_(b.shape(in[Recurrent::kProjected])[0]) {}

  /// Every step's hidden state [T, B, H], and then the last states, which are wide.
  Values add() {
    const DType dtype = b_.dtype(in_[Recurrent::kHidden]);
    Values states = {carried(in_[Recurrent::kHidden], widened(dtype))};
    if (op_.has_cell()) states.push_back(carried(in_[Recurrent::kCell], widened(dtype)));
    const Value last = from_dims(body_, {steps_ - 1}, true);
    const Value step = op_.runs_backwards(direction_) ? apply(body_, Opcode::sub, {last, trip_}) : trip_;

    Values next = advanced(states, step);
    Value output = cast(body_, next[0], dtype);
    if (const std::optional<size_t> lengths = op_.lengths_input(in_.size())) {
      const Value is_live = apply(body_, Opcode::less, {step, passed(squeeze(b_, in_[*lengths], {0}))});
      output = apply(body_, Opcode::select, {is_live, output, scalar(body_, dtype, 0)});
      for (size_t i = 0; i < next.size(); ++i) next[i] = apply(body_, Opcode::select, {is_live, next[i], states[i]});
    }
    body_.output("go_on", scalar(body_, DType::boolean, 1));
    for (size_t i = 0; i < next.size(); ++i) body_.output(fmt::format("state{}", i), next[i]);
    body_.output("output", output);

    Values results = b_.add(Loop{std::make_shared<const Graph>(body_.finish()), std::ssize(states), steps_}, passed_);
    if (op_.runs_backwards(direction_)) results.back() = flipped(b_, results.back());
    std::rotate(results.begin(), results.end() - 1, results.end());
    return results;
  }

 private:
  Value passed(Value outer) {
    passed_.push_back(outer);
    return body_.input(fmt::format("input{}", passed_.size()), b_.type(outer));
  }
  Value carried(Value state, DType type) { return passed(cast(b_, position(b_, state, 0, direction_), type)); }
  /// This direction's part of an input. A constant is remade in the body, where kernels can pack it.
  Value own_part(Value outer) {
    const std::optional<Tensor> known = b_.evaluate(outer);
    return position(body_, known ? body_.constant(*known) : passed(outer), 0, direction_);
  }

  Values advanced(const Values& states, Value step) {
    const Recurrent::Operands at{op_.gates};
    const Shape shape = body_.shape(states[0]);
    const Value weights = transpose(body_, own_part(in_[Recurrent::kWeights]), {1, 0});
    const Value product = matmul(body_, cast(body_, states[0], body_.dtype(weights)), weights);
    const Value recurrent = cast(body_, product, body_.dtype(states[0]));
    const Value projected = take(body_, position(body_, passed(in_[Recurrent::kProjected]), 2, direction_), step, 0);
    const Value parameters = own_part(in_.back());

    Values operands;
    for (const Value all : {projected, recurrent}) {
      for (int64_t gate = 0; gate < op_.gates; ++gate)
        operands.push_back(slice_axis(body_, all, 1, shape[1] * gate, shape[1]));
    }
    operands.insert(operands.end(), {states.front(), states.back()});
    for (int64_t row = 0; row < body_.shape(parameters)[0].value(); ++row)
      operands.push_back(slice_axis(body_, parameters, 0, row, 1));
    if (op_.has_cell()) operands[at.cell()] = applied(body_, op_.next_cell, operands, shape);
    Values next = {applied(body_, op_.next_hidden, operands, shape)};
    if (op_.has_cell()) next.push_back(operands[at.cell()]);
    return next;
  }

  const Recurrent& op_;
  GraphBuilder& b_;
  GraphBuilder body_;
  const Values& in_;
  int64_t direction_;
  Dim steps_;
  Value trip_ = body_.input("trip", {DType::i64, {}});
  Values passed_ = {from_dims(b_, {steps_}, true), scalar(b_, DType::boolean, 1)};
};

}  // namespace

std::optional<size_t> Recurrent::lengths_input(size_t count) const {
  const size_t place = kCell + (has_cell() ? 1 : 0);
  return place + 1 < count ? std::optional(place) : std::nullopt;
}

void Recurrent::fields(FieldVisitor& f) {
  f("gates", gates);
  f("next_cell", next_cell);
  f("next_hidden", next_hidden);
  f("reverse", reverse);
  f("is_bounded", is_bounded);
}

Types Recurrent::infer(TypeContext& c) const {
  constexpr int64_t kMostGates = 4, kMostParameters = 8;
  const size_t least = has_cell() ? 5 : 4;
  c.require_inputs(least, least + 1);
  const Type &weights = c.input(kWeights), &projected = c.input(kProjected), &parameters = c.inputs().back();
  if (weights.rank() != 3 || !is_static(weights.shape) || projected.rank() != 4 || parameters.rank() != 3 ||
      !is_static(parameters.shape) || !is_float(weights.dtype) || size_of(weights.dtype) == 1) {
    fail("{}, {} and {} are not a recurrent layer's weights, projected inputs and parameters", weights.str(),
         projected.str(), parameters.str());
  }
  const Dim &directions = weights.shape[0], &width = weights.shape[2], &batch = projected.shape[1];
  const int64_t parameter_count = parameters.shape[1].value();
  if (gates < 1 || gates > kMostGates || parameter_count > kMostParameters || width == 0 ||
      (directions != 1 && directions != 2)) {
    fail("a recurrent layer has 1 or 2 directions, some units, 1 to {} gates and at most {} parameters for each unit",
         kMostGates, kMostParameters);
  }
  const auto require = [&](size_t input, const Type& type, std::string_view what) {
    const Type& given = c.input(input);
    if (given.dtype != type.dtype || given.rank() != type.rank())
      fail("{} must be {}, not {}", what, type.str(), given.str());
    for (size_t axis = 0; axis < type.rank(); ++axis) {
      c.require(is_equal(given.shape[axis], type.shape[axis]),
                fmt::format("axis {} of {} is {{}}, not {{}}", axis, what), {given.shape[axis], type.shape[axis]});
    }
  };
  const auto float_type = [&](const Type& type) { return is_float(type.dtype) ? type.dtype : weights.dtype; };
  const Shape state = {directions, batch, width};
  require(kWeights, {weights.dtype, {directions, width * gates, width}}, "the weights");
  require(kProjected, {weights.dtype, {projected.shape[0], batch, directions, width * gates}}, "the projected inputs");
  require(kHidden, {weights.dtype, state}, "the hidden state");
  require(c.inputs().size() - 1, {float_type(parameters), {directions, parameter_count, width}}, "the parameters");
  if (const std::optional<size_t> lengths = lengths_input(c.inputs().size()))
    require(*lengths, {DType::i64, {1, batch, 1}}, "the lengths");

  const Operands at{gates};
  check_formula(next_hidden, widened(weights.dtype), at.parameter(parameter_count), has_cell() ? -1 : at.cell());
  Types results = {{weights.dtype, {projected.shape[0], batch, directions, width}}, {weights.dtype, state}};
  if (!has_cell()) return results;
  check_formula(next_cell, widened(weights.dtype), at.parameter(parameter_count), -1);
  results.push_back({float_type(c.input(kCell)), state});
  require(kCell, results.back(), "the cell state");
  return results;
}

void Recurrent::reference(const Evaluation& e) const {
  const Ints& shape = e.out[0].shape();
  const int64_t steps = shape[0], batch = shape[1], directions = shape[2], width = shape[3];
  const int64_t parameter_count = e.in.back().shape()[1], matrix = gates * width * width;
  const std::vector<double> weights = to_doubles(e.in[kWeights]), projected = to_doubles(e.in[kProjected]);
  const std::vector<double> parameters = to_doubles(e.in.back());
  const std::optional<size_t> given = lengths_input(e.in.size());
  const std::vector<double> lengths = given ? to_doubles(e.in[*given]) : std::vector<double>(batch, INFINITY);
  std::vector<double> hidden = to_doubles(e.in[kHidden]), cell = has_cell() ? to_doubles(e.in[kCell]) : hidden;
  std::vector<double> all(e.out[0].size());
  const Operands at{gates};
  for_each_index({directions, batch}, [&](const Ints& index) {
    const int64_t direction = index[0], sequence = index[1], state = (direction * batch + sequence) * width;
    ReferenceRun run(*this, e.in[kWeights].dtype(), std::span(weights).subspan(direction * matrix, matrix), width,
                     parameter_count);
    for (int64_t row = 0; row < parameter_count; ++row)
      run.set(at.parameter(row), &parameters[(direction * parameter_count + row) * width]);
    run.set(at.hidden(), &hidden[state]);
    run.set(at.cell(), &cell[state]);
    for_each_index({steps}, [&](const Ints& trip) {
      const int64_t step = runs_backwards(direction) ? steps - 1 - trip[0] : trip[0];
      if (static_cast<double>(step) >= lengths[sequence]) return;
      const int64_t row = (step * batch + sequence) * directions + direction;
      run.step(&projected[row * gates * width]);
      run.get(at.hidden(), &all[row * width]);
    });
    run.get(at.hidden(), &hidden[state]);
    run.get(at.cell(), &cell[state]);
  });
  store(e.out[0], all);
  store(e.out[1], hidden);
  if (has_cell()) store(e.out[2], cell);
}

Values Recurrent::decompose(GraphBuilder& b, const Values& in) const {
  std::vector<Values> parts(has_cell() ? 3 : 2);
  for (int64_t direction = 0; direction < b.shape(in[kWeights])[0].value(); ++direction) {
    const Values results = DirectionLoop(*this, b, in, direction).add();
    parts[0].push_back(unsqueeze(b, results[0], {2}));
    for (size_t i = 1; i < results.size(); ++i)
      parts[i].push_back(unsqueeze(b, cast(b, results[i], b.dtype(in[kHidden + i - 1])), {0}));
  }
  Values outputs;
  for (size_t i = 0; i < parts.size(); ++i) outputs.push_back(concat(b, parts[i], i == 0 ? 2 : 0));
  return outputs;
}

CAMSHAFT_DEFINE_OP(Recurrent);

}  // namespace camshaft::core::ops
