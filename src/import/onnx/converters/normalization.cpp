// Normalisation layers. Each scale and shift is a Map of its own, which the passes fold or fuse.
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5F;

Array scale_and_shift(const Array& x, const Array& scale, const Array& shift) {
  return biased(x.stored() * scale.cast(x.dtype()).fit(x.shape()), shift ? shift.cast(x.dtype()) : shift);
}

Array variance(const Array& x, const Ints& axes) {
  const Array deviation = x - x.mean(axes);
  return (deviation * deviation).mean(axes);
}

/// Gives a vector with an entry for each channel, or a tensor that begins at the channels, the rank of `x`.
Array per_channel(const Array& parameter, const Array& x) {
  return parameter.unsqueeze(axis_range(parameter.rank(), x.rank() - 1)).fit(x.shape());
}

Results batch_normalization(Call& c) {
  const Array x = c[0];
  // Before opset 14, it is asking for more outputs that means training.
  if (c.opset < 7 && !c.flag("is_test")) fail("training mode is supported only from opset 14");
  c.ignore("spatial");  // The parameters' shapes say the same.
  const DType wide = widened(x.dtype());
  const double momentum = c.real("momentum", 0.9F);
  Array mean = c[3].cast(wide), spread = c[4].cast(wide);
  Arrays results(1);
  if (c.flag("training_mode")) {
    Ints axes = axis_range(0, x.rank());
    axes.erase(axes.begin() + x.axis(1));
    const Array batch_mean = x.wide().mean(axes).flatten(), batch_spread = variance(x.wide(), axes).flatten();
    results.push_back((mean * momentum + batch_mean * (1 - momentum)).cast(c[3].dtype()));
    results.push_back((spread * momentum + batch_spread * (1 - momentum)).cast(c[4].dtype()));
    mean = batch_mean;
    spread = batch_spread;
  }
  const Array scale = c[1].cast(wide) / sqrt(spread + c.real("epsilon", kDefaultEpsilon));
  results[0] = scale_and_shift(x, per_channel(scale, x), per_channel(c[2].cast(wide) - mean * scale, x));
  return results;
}

Results instance_normalization(Call& c) {
  const Array x = c[0].require_rank("the input", 3, kMaxRank);
  const Array normal = x.through(ops::Norm{axis_range(2, x.rank()), c.real("epsilon", kDefaultEpsilon)});
  return scale_and_shift(normal, per_channel(c[1], x), per_channel(c[2], x));
}

/// Statistics are kept in FP32 at the least, so only a wish for FP64 changes anything.
DType read_stash_type(Call& c) { return plain_type(c.integer("stash_type", 1)); }
Array stashed(const Array& x, DType stash) { return stash == DType::f64 ? x.cast(stash) : x; }

Results group_normalization(Call& c) {
  const Array x = stashed(c[0], read_stash_type(c));
  const int64_t groups = c.positive("num_groups");
  const Dim width = divide_evenly(c.b, x.size(1), groups, "the number of channels");
  const ops::Norm norm{axis_range(2, x.rank() + 1), c.real("epsilon", kDefaultEpsilon)};
  const Array normal = x.regroup(1, 2, {groups, width}).through(norm).reshape(x.shape()).cast(c[0].dtype());
  // Opset 18 has a scale and a shift for each group.
  const auto parameter = [&](const Array& p) {
    return per_channel(c.opset < 21 && p.count() == groups ? repeat_each(p, 0, width) : p, x);
  };
  return scale_and_shift(normal, parameter(c[1]), parameter(c[2]));
}

Results layer_normalization(Call& c) {
  const DType stash = read_stash_type(c);
  const Array x = stashed(c[0], stash);
  const int64_t axis = x.axis(c.integer("axis", -1));
  const double epsilon = c.real("epsilon", kDefaultEpsilon);
  Arrays results = {layer_norm(x, c[1], c.optional(2), axis, epsilon).cast(c[0].dtype())};
  if (c.wants(1) || c.wants(2)) {
    const Ints axes = axis_range(axis, x.rank());
    results.push_back(x.wide().mean(axes).cast(stash));
    results.push_back((variance(x.wide(), axes) + epsilon).apply(Opcode::rsqrt).cast(stash));
  }
  return results;
}

Results rms_normalization(Call& c) {
  const Array x = stashed(c[0], read_stash_type(c));
  return layer_norm(x, c[1], {}, c.integer("axis", -1), c.real("epsilon", kDefaultEpsilon), false).cast(c[1].dtype());
}

Results mean_variance_normalization(Call& c) {
  const Array x = c[0].wide();
  const Ints axes = c.integers("axes", Ints{0, 2, 3});
  return ((x - x.mean(axes)) / (sqrt(variance(x, axes)) + 1e-9)).cast(c[0].dtype());
}

Results lp_normalization(Call& c) {
  const Array x = c[0].wide();
  const int64_t p = c.integer("p", 2), axis = c.integer("axis", -1);
  if (p != 1 && p != 2) fail("p must be 1 or 2, but is {}", p);
  const Array norm = p == 1 ? abs(x).sum({axis}) : sqrt((x * x).sum({axis}));
  return where(equal(norm, 0), 0, x / norm).cast(c[0].dtype());
}

/// The channels are pooled as if they were a spatial axis.
Results local_response_normalization(Call& c) {
  const Array x = c[0].wide();
  const int64_t size = c.positive("size");
  const ops::Pool pool{ops::Pool::Kind::mean_with_padding, {size}, {{1}, {1}, {(size - 1) / 2}, {size / 2}}};
  const Array mean =
      (x * x).reshape({x.size(0), x.size(1), element_count(x.sizes(2))}).through(pool).reshape(x.shape());
  return (x / power(mean * c.real("alpha", 1e-4F) + c.real("bias", 1), c.real("beta", 0.75))).cast(c[0].dtype());
}

constexpr Entry kTable[] = {
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {"LRN", local_response_normalization},
    {"LayerNormalization", layer_normalization},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"RMSNormalization", rms_normalization},
};

}  // namespace

Array layer_norm(const Array& x, const Array& scale, const Array& shift, int64_t axis, double epsilon, bool center) {
  return scale_and_shift(x.through(ops::Norm{axis_range(x.axis(axis), x.rank()), epsilon, center}), scale, shift);
}

Table normalization_table() { return kTable; }

}  // namespace camshaft::core::onnx
