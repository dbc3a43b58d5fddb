#include "ops/reduce.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ops/loops.h"

namespace camshaft::core::ops {
namespace {

/// A dense tensor as rows along some axes: element j of row i is at `starts[i] + steps[j]`.
struct Rows {
  Ints starts, steps;

  Rows(const Ints& shape, const Ints& axes) {
    const Ints strides = dense_strides(shape);
    Ints outer = shape;
    Ints inner(shape.size(), 1);
    for (const int64_t axis : axes) std::swap(outer[axis], inner[axis]);
    for_each_index(outer, [&](const Ints& index) { starts.push_back(dot(index, strides)); });
    for_each_index(inner, [&](const Ints& index) { steps.push_back(dot(index, strides)); });
  }
};

/// Fills `out` with what `body` makes of each row of `in`. The two differ only in their sizes along `axes`.
template <class T, class Body>
void map_rows(const Tensor& in, const Tensor& out, const Ints& axes, const Body& body) {
  const Rows from(in.shape(), axes);
  const Rows to(out.shape(), axes);
  const std::vector<T> values = read<T>(in);
  std::vector<T> row(from.steps.size());
  decltype(body(row)) results(out.size());
  for (size_t i = 0; i < from.starts.size(); ++i) {
    for (size_t j = 0; j < row.size(); ++j) row[j] = values[from.starts[i] + from.steps[j]];
    const auto result = body(row);
    for (size_t j = 0; j < to.steps.size(); ++j) results[to.starts[i] + to.steps[j]] = result[j];
  }
  write(out, results);
}

Type checked_float_rows(TypeContext& c, const Ints& axes) {
  c.require_inputs(1);
  c.require_axes(0, axes);
  if (!is_float(c.input(0).dtype)) fail("the input must be floating-point, not {}", c.input(0).str());
  return c.input(0);
}

Type checked_along(TypeContext& c, int64_t axis) {
  c.require_inputs(1);
  c.require_axis(0, axis);
  return c.input(0);
}

double mean_of(double sum, size_t count, DType /*dtype*/) { return sum / static_cast<double>(count); }

Word mean_of(Word sum, size_t count, DType dtype) {
  if (count == 0) return 0;
  return dtype == DType::u64 ? sum / count : static_cast<int64_t>(sum) / static_cast<int64_t>(count);
}

}  // namespace

Types Reduce::infer(TypeContext& c) const {
  c.require_inputs(1);
  c.require_axes(0, axes);
  Type result = c.input(0);
  if (result.dtype == DType::boolean && kind != Kind::min && kind != Kind::max)
    fail("bool can only be reduced by min or max");
  for (const int64_t axis : axes) result.shape[axis] = 1;
  return {result};
}

void Reduce::reference(const Evaluation& e) const {
  const Order order{e.in[0].dtype()};
  with_carrier(order.dtype, [&]<class T>(T) {
    map_rows<T>(e.in[0], e.out[0], axes, [&](const std::vector<T>& row) {
      const bool extreme = kind == Kind::min || kind == Kind::max;
      T total = extreme ? order.worst<T>(kind == Kind::max) : T(kind == Kind::product);
      for (const T x : row) {
        total = extreme ? order.extreme(total, x, kind == Kind::max) : kind == Kind::product ? total * x : total + x;
      }
      return std::vector<T>{kind == Kind::mean ? mean_of(total, row.size(), order.dtype) : total};
    });
  });
}

std::optional<Shape> Reduce::on_dims(std::span<const DimTensor> in, const Ints& /*result*/) const {
  const Rows rows(in[0].shape, axes);
  if (kind == Kind::mean || is_float(in[0].dtype) || rows.steps.empty()) return std::nullopt;
  Shape totals;
  for (const int64_t start : rows.starts) {
    Dim total = in[0].values[start];
    for (size_t j = 1; j < rows.steps.size(); ++j) {
      const Dim& x = in[0].values[start + rows.steps[j]];
      total = kind == Kind::sum       ? total + x
              : kind == Kind::product ? total * x
              : kind == Kind::min     ? min(total, x)
                                      : max(total, x);
    }
    totals.push_back(total);
  }
  return totals;
}

Types ArgReduce::infer(TypeContext& c) const {
  Shape shape = checked_along(c, axis).shape;
  const Dim length = std::exchange(shape[axis], 1);
  c.require(either(is_at_most(1, length), is_equal(element_count(shape), 0)), "an empty axis has no extreme");
  return {{DType::i64, shape}};
}

void ArgReduce::reference(const Evaluation& e) const {
  const Order order{e.in[0].dtype()};
  with_carrier(order.dtype, [&]<class T>(T) {
    const auto beats = [&](T a, T b) {
      return !Order::is_nan(b) && (Order::is_nan(a) || (largest ? order.less(b, a) : order.less(a, b)));
    };
    map_rows<T>(e.in[0], e.out[0], {axis}, [&](const std::vector<T>& row) {
      Word best = 0;
      for (size_t j = 1; j < row.size(); ++j) {
        if (last ? !beats(row[best], row[j]) : beats(row[j], row[best])) best = j;
      }
      return std::vector<Word>{best};
    });
  });
}

Types Cumulative::infer(TypeContext& c) const { return {checked_along(c, axis)}; }

void Cumulative::reference(const Evaluation& e) const {
  with_carrier(e.in[0].dtype(), [&]<class T>(T) {
    map_rows<T>(e.in[0], e.out[0], {axis}, [&](std::vector<T> row) {
      T total = product ? 1 : 0;
      for (size_t step = 0; step < row.size(); ++step) {
        T& x = row[reverse ? row.size() - 1 - step : step];
        const T before = std::exchange(total, product ? total * x : total + x);
        x = exclusive ? before : total;
      }
      return row;
    });
  });
}

Types TopK::infer(TypeContext& c) const {
  Type values = checked_along(c, axis);
  c.require(is_at_most(k, values.shape[axis]), "k is {}, but the axis has only {} elements", {k, values.shape[axis]});
  values.shape[axis] = k;
  return {values, {DType::i64, values.shape}};
}

void TopK::reference(const Evaluation& e) const {
  const Order order{e.in[0].dtype()};
  with_carrier(order.dtype, [&]<class T>(T) {
    const auto positions = [&](const std::vector<T>& row) {
      std::vector<Word> sorted(row.size());
      std::iota(sorted.begin(), sorted.end(), 0);
      const auto below = [&](T a, T b) { return !Order::is_nan(a) && (Order::is_nan(b) || order.less(a, b)); };
      std::stable_sort(sorted.begin(), sorted.end(),
                       [&](Word i, Word j) { return largest ? below(row[j], row[i]) : below(row[i], row[j]); });
      return sorted;
    };
    map_rows<T>(e.in[0], e.out[1], {axis}, positions);
    map_rows<T>(e.in[0], e.out[0], {axis}, [&](const std::vector<T>& row) {
      std::vector<T> values;
      for (const Word position : positions(row)) values.push_back(row[position]);
      return values;
    });
  });
}

Types Softmax::infer(TypeContext& c) const { return {checked_float_rows(c, axes)}; }

void Softmax::reference(const Evaluation& e) const {
  map_rows<double>(e.in[0], e.out[0], axes, [&](std::vector<double> row) {
    double peak = -INFINITY;
    double sum = 0;
    for (const double x : row) peak = std::max(peak, x);
    for (const double x : row) sum += std::exp(x - peak);
    for (double& x : row) x = log ? x - peak - std::log(sum) : std::exp(x - peak) / sum;
    return row;
  });
}

Types Norm::infer(TypeContext& c) const { return {checked_float_rows(c, axes)}; }

void Norm::reference(const Evaluation& e) const {
  map_rows<double>(e.in[0], e.out[0], axes, [&](std::vector<double> row) {
    const auto count = static_cast<double>(row.size());
    const double mean = center ? std::accumulate(row.begin(), row.end(), 0.0) / count : 0;
    double squares = 0;
    for (const double x : row) squares += (x - mean) * (x - mean);
    for (double& x : row) x = (x - mean) / std::sqrt(squares / count + epsilon);
    return row;
  });
}

CAMSHAFT_DEFINE_OP(Reduce);
CAMSHAFT_DEFINE_OP(ArgReduce);
CAMSHAFT_DEFINE_OP(Cumulative);
CAMSHAFT_DEFINE_OP(TopK);
CAMSHAFT_DEFINE_OP(Softmax);
CAMSHAFT_DEFINE_OP(Norm);

}  // namespace camshaft::core::ops
