#include "ops/rotary.h"

#include "base/error.h"
#include "ops/loops.h"
#include "ops/make.h"
#include "ops/reduce.h"

namespace camshaft::core::ops {

Types Rotary::infer(TypeContext& c) const {
  c.require_inputs(normalizes ? 4 : 3);
  for (const Type& input : c.inputs()) {
    if (input.rank() != 4 || !is_float(input.dtype))
      fail("a rotary embedding needs rank-4 floats, not {}", input.str());
  }
  const Type& x = c.input(0);
  if (!x.shape[3].is_static() || rotated <= 0 || rotated % 2 != 0 || rotated > x.shape[3].value())
    fail("{} columns of {} cannot be rotated in pairs", rotated, x.str());
  const Dim& columns = c.input(1).shape[3];
  if ((columns != rotated && columns != rotated / 2) || c.input(2).shape[3] != columns)
    fail("{} and {} are no tables for {} columns", c.input(1).str(), c.input(2).str(), rotated);
  for (size_t i = 1; i < 3; ++i)
    c.require_fits(c.input(i).shape, {x.shape[0], x.shape[1], x.shape[2], columns}, "a rotary table");
  if (normalizes) c.require_fits(c.input(3).shape, x.shape, "the gain");
  return {x};
}

void Rotary::reference(const Evaluation& e) const {
  const Ints& shape = e.in[0].shape();
  const int64_t columns = shape[3];
  std::vector<std::vector<double>> inputs;
  std::vector<Ints> strides;
  for (const Tensor& input : e.in) {
    inputs.push_back(to_doubles(input));
    strides.push_back(broadcast_strides(input.shape()));
  }
  double* row = inputs[0].data();
  for_each_index({shape[0], shape[1], shape[2]}, [&](const Ints& index) {
    const auto at = [&](size_t i, int64_t column) {
      return inputs[i][dot(index, strides[i]) + column * strides[i][3]];
    };
    if (normalizes) {
      double squares = 0;
      for (int64_t j = 0; j < columns; ++j) squares += row[j] * row[j];
      const double factor = 1 / std::sqrt(squares / static_cast<double>(columns) + epsilon);
      for (int64_t j = 0; j < columns; ++j) row[j] *= factor * at(3, j);
    }
    const bool is_by_pair = e.in[1].shape()[3] != rotated;
    for (int64_t pair = 0; pair < rotated / 2; ++pair) {
      const int64_t first = interleaved ? 2 * pair : pair, second = first + (interleaved ? 1 : rotated / 2);
      const double a = row[first], b = row[second];
      row[first] = a * at(1, is_by_pair ? pair : first) - b * at(2, is_by_pair ? pair : first);
      row[second] = b * at(1, is_by_pair ? pair : second) + a * at(2, is_by_pair ? pair : second);
    }
    row += columns;
  });
  store(e.out[0], inputs[0]);
}

Values Rotary::decompose(GraphBuilder& b, const Values& in) const {
  const Type type = b.type(in[0]);
  const DType wide = widened(type.dtype);
  Value x = in[0];
  if (normalizes)
    x = apply(b, Opcode::mul, {cast(b, b.add1(Norm{{3}, epsilon, false}, {x}), wide), cast(b, in[3], wide)});
  const int64_t pairs = rotated / 2;
  const auto side = [&](Value whole, int64_t which) {
    if (b.shape(whole)[3] == pairs) return whole;
    return slice_axis(b, whole, 3, interleaved ? which : which * pairs, pairs, interleaved ? 2 : 1);
  };
  Values parts;
  for (const int64_t which : {0, 1}) {
    const Values operands = {side(x, which), side(in[1], which), side(x, 1 - which), side(in[2], which)};
    const Value part = map(b, operands, [&](Expr& e, std::span<const Reg> r) {
      const auto product = [&](size_t i) { return e.apply(Opcode::mul, e.cast(r[i], wide), e.cast(r[i + 1], wide)); };
      const Reg own = product(0), other = product(2);
      return e.cast(e.apply(which == 0 ? Opcode::sub : Opcode::add, own, other), type.dtype);
    });
    parts.push_back(interleaved ? unsqueeze(b, part, {4}) : part);
  }
  if (interleaved) parts = {reshape(b, concat(b, parts, 4), {type.shape[0], type.shape[1], type.shape[2], rotated})};
  if (type.shape[3] != rotated)
    parts.push_back(cast(b, slice_axis(b, x, 3, rotated, type.shape[3] - rotated), type.dtype));
  return {concat(b, parts, 3)};
}

CAMSHAFT_DEFINE_OP(Rotary);

}  // namespace camshaft::core::ops
