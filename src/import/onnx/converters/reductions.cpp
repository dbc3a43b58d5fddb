// Reductions, scans, sorting, softmax and losses.
#include "import/onnx/converters/tables.h"
#include "ops/sample.h"

namespace camshaft::core::onnx {
namespace {

using Kind = ops::Reduce::Kind;
using Reducer = Array (*)(const Array& x, const Ints& axes);

Array real(const Array& x) { return is_float(x.dtype()) ? x.wide() : x.cast(DType::f64); }

template <Kind kind>
Array plain(const Array& x, const Ints& axes) {
  return x.reduce(kind, axes);
}
Array sum_abs(const Array& x, const Ints& axes) { return abs(x).sum(axes); }
Array sum_squares(const Array& x, const Ints& axes) { return (x.wide() * x.wide()).sum(axes); }
Array euclidean(const Array& x, const Ints& axes) { return sqrt(sum_squares(real(x), axes)); }
Array log_sum(const Array& x, const Ints& axes) { return log(real(x).sum(axes)); }

Array log_sum_exp(const Array& x, const Ints& axes) {
  const Array top = real(x).largest(axes), shift = where(top.apply(Opcode::is_inf), 0, top);
  return log(exp(real(x) - shift).sum(axes)) + shift;
}

template <Reducer reducer>
Results reduce(Call& c) {
  const Array x = c[0];
  Ints axes = c.ints_from(1, "axes").value_or(Ints());
  if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  const Array result = reducer(x, axes).cast(x.dtype());
  return c.flag("keepdims", true) ? result : result.squeeze(axes);
}

template <bool largest>
Results arg_reduce(Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  const Array result = c[0].through(ops::ArgReduce{axis, largest, c.flag("select_last_index")});
  return c.flag("keepdims", true) ? result : result.squeeze({axis});
}

template <bool product>
Results cumulative(Call& c) {
  return c[0].through(
      ops::Cumulative{c[0].axis(c.known_int(1, "the axis")), c.flag("exclusive"), c.flag("reverse"), product});
}

Results top_k(Call& c) {
  c.ignore("sorted");  // A sorted result serves for both.
  const Dim k = c.has(1) ? c.dim(1, 0) : c.integer("k");
  return add(c.b, ops::TopK{c[0].axis(c.integer("axis", -1)), k, c.flag("largest", true)}, {c[0]});
}

/// Before opset 13, the softmax family works on all the axes from `axis` on.
Ints softmax_axes(Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", c.opset < 13 && c[0].rank() > 1 ? 1 : -1));
  return axis_range(axis, c.opset < 13 ? c[0].rank() : axis + 1);
}

template <bool log>
Results softmax(Call& c) {
  return c[0].through(ops::Softmax{softmax_axes(c), log});
}

Results hardmax(Call& c) {
  const Ints axes = softmax_axes(c);
  const int64_t axis = axes.front(), end = axes.back() + 1;
  const Array x = c[0].regroup(axis, end, {element_count(c[0].sizes(axis, end))});
  const Array never_empty = x.size(axis).lower() > 0 ? x : x.pad(axis, 0, is_equal(x.size(axis), 0));
  const Array hot = equal(never_empty.through(ops::ArgReduce{axis}), iota(c.b, x.size(axis)).along(axis, x.rank()));
  return hot.cast(x.dtype()).reshape(c[0].shape());
}

Array likelihood_loss(Call& c, const Array& log_probabilities) {
  const Array x = log_probabilities.wide().channels_last(),
              label = c[1].require_rank("the target", x.rank() - 1).cast(DType::i64);
  const Array counts = c.has_attribute("ignore_index") ? ~equal(label, c.integer("ignore_index"))
                                                       : full(c.b, DType::boolean, label.shape(), 1);
  const Array category = where(counts, label, 0);
  Coordinates coordinates = same_axes(label.rank());
  coordinates.emplace_back(category);
  const Array weight = c.has(2) ? where(counts, c[2].wide().take(category, 0), 0) : counts.cast(x.dtype());
  Array loss = where(counts, -gather(x, coordinates, x.sizes(0, label.rank())) * weight, 0);
  const std::string_view reduction = c.choice("reduction", {"mean", "sum", "none"});
  const Ints all = axis_range(0, loss.rank());
  if (reduction != "none") loss = loss.sum(all).squeeze(all);
  if (reduction == "mean") loss = loss / weight.sum(all).squeeze(all);
  return loss.cast(log_probabilities.dtype());
}

Results negative_log_likelihood(Call& c) { return likelihood_loss(c, c[0]); }

Results softmax_cross_entropy(Call& c) {
  const Array log_probabilities = c[0].through(ops::Softmax{{1}, true});
  return Arrays{likelihood_loss(c, log_probabilities), log_probabilities};
}

/// Camshaft's own operator, for the last step of a decoder.
Results sample(Call& c) {
  Values inputs;
  for (size_t i = 0; i <= ops::Sample::kCounter; ++i) inputs.push_back(c[i].value());
  return Array(c.b, c.b.add1(ops::Sample{}, inputs));
}

constexpr Entry kTable[] = {
    {"ArgMax", arg_reduce<true>},
    {"ArgMin", arg_reduce<false>},
    {"CumProd", cumulative<true>},
    {"CumSum", cumulative<false>},
    {"Hardmax", hardmax},
    {"LogSoftmax", softmax<true>},
    {"NegativeLogLikelihoodLoss", negative_log_likelihood},
    {"ReduceL1", reduce<sum_abs>},
    {"ReduceL2", reduce<euclidean>},
    {"ReduceLogSum", reduce<log_sum>},
    {"ReduceLogSumExp", reduce<log_sum_exp>},
    {"ReduceMax", reduce<plain<Kind::max>>},
    {"ReduceMean", reduce<plain<Kind::mean>>},
    {"ReduceMin", reduce<plain<Kind::min>>},
    {"ReduceProd", reduce<plain<Kind::product>>},
    {"ReduceSum", reduce<plain<Kind::sum>>},
    {"ReduceSumSquare", reduce<sum_squares>},
    {"Sample", sample},
    {"Softmax", softmax<false>},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
    {"TopK", top_k},
};

}  // namespace

Table reduction_table() { return kTable; }

}  // namespace camshaft::core::onnx
