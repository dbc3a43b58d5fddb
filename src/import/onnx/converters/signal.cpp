// Fourier transforms, windows and other feature extraction. Transforms are matrix products, in FP32 or wider.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/onnx/converters/tables.h"
#include "import/onnx/tensors.h"
#include "ops/wide_matmul.h"

namespace camshaft::core::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// A longer transform is split into two shorter ones, where its length has a factor.
constexpr int64_t kLongestDirect = 512;

struct Complex {
  Array real;
  /// Empty for zero.
  Array imaginary;

  template <class Change>
  Complex each(const Change& change) const {
    return {change(real), imaginary ? change(imaginary) : Array()};
  }
};

/// `x` times `y`, which has both parts, by any kind of product.
Complex multiply(const Complex& x, const Complex& y, Array (*times)(const Array&, const Array&)) {
  if (!x.imaginary) return {times(x.real, y.real), times(x.real, y.imaginary)};
  return {times(x.real, y.real) - times(x.imaginary, y.imaginary),
          times(x.real, y.imaginary) + times(x.imaginary, y.real)};
}

/// The matrix of exp(sign * 2 pi i * row * column / length).
Complex roots_of_unity(const Array& like, const Dim& rows, const Dim& columns, const Dim& length, double sign) {
  GraphBuilder& b = like.builder();
  // Right angles are split off in integers, so that their sines and cosines are exact.
  const Array quarters = iota(b, rows).unsqueeze({1}) * iota(b, columns) % length * 4;
  const Array right_angles = (quarters + floor_div(length, 2)) / length;
  const Array rest = (quarters - right_angles * length).cast(like.dtype()) / length * (kTurn / 4);
  const auto sine = [&](const Array& quadrant) {
    const Array value = where(equal(quadrant % 2, 0), rest.apply(Opcode::sin), rest.apply(Opcode::cos));
    return where(quadrant % 4 < 2, value, -value);
  };
  return {sine(right_angles + 1), sine(right_angles) * sign};
}

/// Each vector along the last axis of `x`, times a matrix.
Array times_matrix(const Array& x, const Array& matrix) {
  const Shape leading = x.sizes(0, x.rank() - 1);
  const Array vectors = x.reshape({element_count(leading), x.size(-1)});
  return vectors.through(ops::WideMatMul{}, {matrix}).reshape(joined(leading, {matrix.size(1)}));
}

/// The first `kept` frequencies along the last axis.
Complex transform(const Complex& x, const Dim& kept, double sign) {
  const Dim length = x.real.size(-1);
  int64_t rows = length.is_static() && length.value() > kLongestDirect ? std::llround(std::sqrt(length.value())) : 1;
  while (rows > 1 && length.value() % rows != 0) --rows;
  if (rows == 1) return multiply(x, roots_of_unity(x.real, length, kept, length, sign), times_matrix);

  // Cooley and Tukey's step: transform the columns of a matrix, turn each element, and transform the rows.
  const Dim columns = length.value() / rows;
  const Shape shape = x.real.shape();
  const auto swap = [](const Array& part) { return part.transpose({0, 2, 1}); };
  const Dim signals = element_count(x.real.sizes(0, x.real.rank() - 1));
  Complex y = transform(x.each([&](const Array& part) {
    return swap(part.reshape({signals, rows, columns}));
  }),
                        rows, sign);
  y = multiply(y, roots_of_unity(x.real, columns, rows, length, sign),
               [](const Array& p, const Array& q) { return p * q; });
  return transform(y.each(swap), columns, sign).each([&](const Array& part) {
    return swap(part).reshape(shape).slice(-1, 0, kept);
  });
}

/// From an array whose last axis holds a real number, or the two parts of a complex one.
Complex parts_of(const Call& c, const Array& x) {
  const int64_t parts = c.known_size(x.size(-1), "the last size");
  if (parts != 1 && parts != 2)
    fail("the last size must be 1 (real) or 2 (complex), but the input is {}", x.type().str());
  return {x.at(-1, 0).wide(), parts == 2 ? x.at(-1, 1).wide() : Array()};
}

Array resized(const Array& x, const Dim& length) {
  const Dim kept = min(x.size(-1), length);
  return x.slice(-1, 0, kept).pad(-1, 0, length - kept);
}

Results dft(Call& c) {
  const Array x = c[0].require_rank("the input", 2, kMaxRank);
  const int64_t axis = x.axis(c.has(2) ? c.known_int(2, "the axis") : c.integer("axis", c.opset < 20 ? 1 : -2));
  if (axis == x.rank() - 1) fail("the axis must not be the last, which holds the parts of each number");
  const bool inverse = c.flag("inverse"), onesided = c.flag("onesided"), to_real = inverse && onesided;
  const Dim length = c.has(1)  ? c.dim(1, 1)
                     : to_real ? 2 * x.size(axis) - 2
                               : x.size(axis),
            half = floor_div(length, 2) + 1;
  Complex signal = parts_of(c, x).each([&](const Array& part) { return resized(part.move_axis(axis, -1), length); });
  if (to_real) {
    // Each frequency of the first half stands for its mirror image too.
    const Array twice = iota(c.b, length) * 2,
                counts = where(equal(twice, 0) | equal(twice, length), size_array(c.b, 1),
                               (twice < length).cast(DType::i64) * 2);
    signal = signal.each([&](const Array& part) { return part * counts.cast(part.dtype()); });
  }
  const Complex result =
      transform(signal, onesided && !inverse ? half : length, inverse ? 1 : -1).each([&](const Array& part) {
        return (inverse ? part / length : part).cast(x.dtype()).move_axis(-1, axis);
      });
  return stack(to_real ? Arrays{result.real} : Arrays{result.real, result.imaginary}, -1);
}

Results stft(Call& c) {
  // PyTorch leaves out the last axis of a real signal.
  const Array x = c[0].require_rank("the signal", 2, 3).rank() == 2 ? c[0].unsqueeze({2}) : c[0];
  const Dim step = c.dim(1, 1), length = c.has(3) ? c.dim(3, 1) : c.has(2) ? c[2].count() : x.size(1);
  c.b.require(is_at_most(1, step) * is_at_most(length, x.size(1)),
              "a frame of {} with a step of {} does not fit a signal of {}", {length, step, x.size(1)});
  const Array positions =
      (iota(c.b, max(floor_div(x.size(1) - length, step) + 1, 0)) * step).unsqueeze({1}) + iota(c.b, length);
  const Complex frames = parts_of(c, x).each([&](const Array& part) {
    return c.has(2) ? part.take(positions, 1) * c[2].cast(part.dtype()).reshape({length}) : part.take(positions, 1);
  });
  const Complex result = transform(frames, c.flag("onesided", true) ? floor_div(length, 2) + 1 : length, -1);
  return stack({result.real.cast(x.dtype()), result.imaginary.cast(x.dtype())}, -1);
}

Array cosine_window(Call& c, double level, double first, double second) {
  const Dim size = c.dim(0, 0);
  const Array angle = iota(c.b, size).cast(DType::f64) * kTurn / (c.flag("periodic", true) ? size : size - 1);
  const Array window = level - first * angle.apply(Opcode::cos) + second * (angle * 2).apply(Opcode::cos);
  return window.cast(plain_type(c.integer("output_datatype", 1)));
}

Results hann_window(Call& c) { return cosine_window(c, 0.5, 0.5, 0); }
Results hamming_window(Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }
Results blackman_window(Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }

/// Triangles whose corners are evenly spaced in log(700 + frequency), which is the mel scale but for constants.
Results mel_weight_matrix(Call& c) {
  const Dim bands = c.dim(0, 0), length = c.dim(1, 0);
  const auto number = [&](size_t input) { return c.scalar(input).cast(DType::f64); };
  const Array low = number(3) + 700, high = number(4) + 700;
  const Array hertz = low * power(high / low, iota(c.b, bands + 2).cast(DType::f64) / (bands + 2)) - 700;
  const Array corners = floor(hertz * (length + 1) / number(2)).stored();
  const Array left = corners.slice(0, 0, bands), peak = corners.slice(0, 1, bands), right = corners.slice(0, 2, bands);
  const Array bin = iota(c.b, floor_div(length, 2) + 1).cast(DType::f64).unsqueeze({1});
  const Array slope = where(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return where(equal(bin, peak), 1, maximum(slope, 0)).cast(plain_type(c.integer("output_datatype", 1)));
}

/// How often each row of `grams` occurs in each row of `text`, with its items `gap` apart.
Array count_grams(const Array& text, const Array& grams, int64_t gap) {
  GraphBuilder& b = text.builder();
  const Dim starts = max(text.size(1) - (grams.size(1) - 1) * gap, 0);
  const Array windows = text.take(iota(b, starts).unsqueeze({1}) + iota(b, grams.size(1)) * gap, 1);
  return equal(windows.unsqueeze({2}), grams).smallest({3}).cast(DType::i64).sum({1}).squeeze({1, 3});
}

Results tf_idf(Call& c) {
  if (c.has_attribute("pool_strings")) fail("strings are not supported");
  const auto vector_of = [&](const Ints& values) {
    return constant(c.b, tensor_of_ints(DType::i64, {std::ssize(values)}, values));
  };
  const Array x = c[0].require_rank("the input", 1, 2).cast(DType::i64), text = x.rank() == 1 ? x.unsqueeze({0}) : x;
  const Array pool = vector_of(c.integers("pool_int64s"));
  const Ints columns = c.integers("ngram_indexes");
  Ints starts = c.integers("ngram_counts");
  starts.push_back(pool.size(0).value());
  const int64_t shortest = c.positive("min_gram_length"), longest = c.positive("max_gram_length"),
                skips = c.integer("max_skip_count");
  if (columns.empty() || skips > 1024) fail("it needs ngram_indexes, and a max_skip_count of at most 1024");
  Array counts = full(c.b, DType::i64, {text.size(0), Dim(*std::max_element(columns.begin(), columns.end())) + 1}, 0);
  Dim first = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const Dim grams = floor_div(Dim(starts[n]) - starts[n - 1], n);
    for (int64_t gap = 1; n >= shortest && n <= longest && grams != 0 && gap <= (n == 1 ? 1 : skips + 1); ++gap) {
      const Array found = count_grams(text, pool.slice(0, starts[n - 1], grams * n).reshape({grams, n}), gap);
      counts = scatter(counts, {0, vector_of(columns).slice(0, first, grams)}, found, ops::Scatter::Combine::add);
    }
    first = first + grams;
  }
  const std::string_view mode = c.choice("mode", {"TF", "IDF", "TFIDF"});
  Array result = (mode == "IDF" ? minimum(counts, 1) : counts).cast(DType::f32);
  if (c.attribute("weights") != nullptr && mode != "TF") {
    const std::vector<double> weights = c.reals("weights");
    result = result * constant(c.b, tensor_of_doubles(DType::f32, {std::ssize(weights)}, weights));
  }
  return x.rank() == 1 ? result.squeeze({0}) : result;
}

constexpr Entry kTable[] = {
    {"BlackmanWindow", blackman_window},
    {"DFT", dft},
    {"HammingWindow", hamming_window},
    {"HannWindow", hann_window},
    {"MelWeightMatrix", mel_weight_matrix},
    {"STFT", stft},
    {"TfIdfVectorizer", tf_idf},
};

}  // namespace

Table signal_table() { return kTable; }

}  // namespace camshaft::core::onnx
