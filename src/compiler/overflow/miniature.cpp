#include "compiler/overflow/miniature.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "ir/fields.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"
#include "ops/reduce.h"
#include "ops/rotary.h"
#include "ops/views.h"
#include "ops/wide_matmul.h"
#include "passes/analysis/weights.h"

namespace camshaft::core {
namespace {

constexpr int64_t kMostElements = 1 << 18;
/// Of a matrix product and of attention.
constexpr int64_t kMostRows = 32;
/// Of a convolution's result. With fewer, too much of each window would lie in the padding.
constexpr double kMostPositions = 144;
/// A node that needs more than this, even when cut down, is not run: elements in an operand that has to grow, positions
/// that padding adds to a result, and values that a pool reads.
constexpr double kLargestOperand = 1 << 22;
constexpr double kMostPaddedPositions = 16 * kMostPositions;
constexpr double kMostPoolReads = 1 << 26;

double volume(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies<double>());
}

void require_at_most(double amount, double most) {
  if (amount > most) fail("the node is too large to run on made-up inputs");
}

/// Spreads `count` elements over axes that were declared with `sizes`, keeping the last ones whole where it can.
void spread(int64_t count, std::span<int64_t> sizes) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    sizes[axis] = axis == 0 || count < sizes[axis] ? count : std::gcd(count, sizes[axis]);
    count /= sizes[axis];
  }
}

/// A language model's largest activations belong to a few tokens, such as the end of a text and the commonest
/// punctuation. Vocabularies keep those at their ends, so they come first, and the rest follow Zipf's law.
Ints made_up_text(size_t length, int64_t vocabulary) {
  Ints tokens = {1, 0, 2, 3, 4, 5, vocabulary - 1};
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): builds must repeat.
  while (tokens.size() < length)
    tokens.push_back(std::llround(std::pow(vocabulary, static_cast<double>(random()) / std::minstd_rand::max())));
  tokens.resize(length);
  return tokens;
}

class Cutter {
 public:
  Cutter(const Graph& graph, const Node& node, Symbols symbols, std::vector<Tensor> operands)
      : graph_(graph), node_(node), symbols_(symbols), in_(std::move(operands)) {}

  Miniature run() {
    FieldCallbacks evaluating;
    evaluating.changes = true;
    evaluating.shapes = [&](Shape& shape) { shape = shape_of(eval(shape, symbols_)); };
    op_ = node_.op.transformed(evaluating);
    const bool runs =
        cut<ops::Map, ops::MatMul, ops::QuantizedMatMul, ops::Attention, ops::Conv, ops::ConvTranspose, ops::Pool,
            ops::Reshape, ops::Broadcast, ops::Slice, ops::Concat, ops::Assign, ops::Pad, ops::Gather, ops::Scatter,
            ops::Iota, ops::TopK, ops::WideMatMul, ops::Rotary>() ||
        is_any<ops::Transpose, ops::Reduce, ops::ArgReduce, ops::Cumulative, ops::Softmax, ops::Norm, FromDims>();
    return {runs ? op_ : Op(), std::move(in_), static_cast<int64_t>(extra_work_)};
  }

 private:
  template <class... Ops>
  bool is_any() const {
    return (op_.is<Ops>() || ...);
  }
  template <class... Ops>
  bool cut() {
    return (cut_if<Ops>() || ...);
  }
  template <class T>
  bool cut_if() {
    if (!op_.is<T>()) return false;
    op_ = adapted(*op_.as<T>());
    return true;
  }

  Ints declared(size_t input) const { return eval(graph_.type(node_.inputs[input]).shape, symbols_); }
  Ints declared_result() const { return eval(graph_.type(node_.outputs[0]).shape, symbols_); }
  const Ints& actual(size_t input) const { return in_[input].shape(); }
  void fit(size_t input, const Ints& shape) {
    const double growth = std::max(volume(shape) - volume(actual(input)), 0.0);
    require_at_most(growth, kLargestOperand);
    extra_work_ += growth;
    in_[input] = fitted(in_[input], shape);
  }

  /// Cuts the first `rank` axes of `shape` to what the input has, bar those that it is broadcast along.
  void limit_by(size_t input, Ints& shape, size_t rank) const {
    const Ints sizes = declared(input);
    for (size_t axis = 0; axis < rank; ++axis) {
      if (sizes[axis] != 1) shape[axis] = std::min(shape[axis], actual(input)[axis]);
    }
  }

  void fit_broadcast(size_t input, Ints shape) {
    const Ints sizes = declared(input);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (sizes[axis] == 1) shape[axis] = 1;
    }
    fit(input, shape);
  }

  Op adapted(const ops::Map& op) {
    Ints shape = declared_result();
    for (size_t i = 0; i < in_.size(); ++i) limit_by(i, shape, shape.size());
    shape = cut_down(shape);
    for (size_t i = 0; i < in_.size(); ++i) fit_broadcast(i, shape);
    return op;
  }

  Op adapted(const ops::WideMatMul& /*op*/) { return adapted(ops::MatMul{}); }
  Op adapted(const ops::Rotary& op) {
    Ints shape = actual(0);
    for (size_t i = 1; i < in_.size(); ++i) limit_by(i, shape, 3);
    for (size_t i = 0; i < in_.size(); ++i) fit_broadcast(i, {shape[0], shape[1], shape[2], declared(i)[3]});
    return op;
  }

  Op adapted(const ops::MatMul& op) {
    Ints shape = declared_result();
    const size_t rows = shape.size() - 2, columns = rows + 1;
    limit_by(0, shape, columns);
    limit_by(1, shape, rows);
    shape[columns] = actual(1)[columns];
    int64_t& items = shape[passes::is_weight(graph_, node_.inputs[0]) ? columns : rows];
    items = std::min(items, kMostRows);
    Ints left = cut_down(shape), right = left;
    right[rows] = std::max(actual(0)[columns], actual(1)[rows]);
    left[columns] = right[rows];
    fit_broadcast(0, left);
    fit_broadcast(1, right);
    return op;
  }

  Op adapted(const ops::QuantizedMatMul& op) {
    const int64_t rows = std::min(actual(0)[0], kMostRows);
    fit(0, {cut_down({rows, actual(1)[0]})[0], declared(0)[1]});
    return op;
  }

  Op adapted(const ops::Attention& op) {
    const int64_t keys = std::min({actual(1)[2], actual(2)[2], kMostRows});
    const int64_t queries = std::min(actual(0)[2], op.causal ? keys : kMostRows);
    for (size_t i = 0; i < 3; ++i) fit(i, {1, declared(i)[1], i == 0 ? queries : keys, declared(i)[3]});
    if (op.has_bias(in_.size())) fit_broadcast(3, {1, actual(0)[1], queries, keys});
    ops::Attention over_all_keys = op;
    over_all_keys.key_lengths = false;
    if (op.key_lengths) in_.pop_back();
    return over_all_keys;
  }

  static int64_t most_side(const ops::Window& window) {
    return std::llround(std::pow(kMostPositions, 1.0 / static_cast<double>(window.rank())));
  }

  /// One image with a few windows along each axis. It returns the number of windows.
  double fit_image(const ops::Window& window, std::span<const int64_t> taps, int64_t channels) {
    Ints shape = declared(0);
    shape.front() = 1;
    shape.back() = channels;
    double positions = 1;
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      const int64_t padding = (window.before[axis] + window.after[axis]).value();
      const int64_t span = (taps[axis] - 1) * window.dilations[axis] + 1;
      const int64_t one_window = std::max<int64_t>(span - padding, 1);
      shape[axis + 1] =
          std::clamp(shape[axis + 1], one_window, one_window + (most_side(window) - 1) * window.strides[axis]);
      const int64_t steps = (shape[axis + 1] + padding - span) / window.strides[axis];
      positions *= static_cast<double>(steps + 1);
    }
    require_at_most(positions, kMostPaddedPositions);
    fit(0, shape);
    return positions;
  }

  Op adapted(const ops::Conv& op) {
    fit(1, declared(1));
    fit_image(op.window, std::span(actual(1)).subspan(1), declared(0).back());
    return op;
  }

  Op adapted(const ops::Pool& op) {
    const int64_t channels = actual(0).back();
    const double reads = fit_image(op.window, op.taps, channels) * volume(op.taps) * static_cast<double>(channels);
    require_at_most(reads, kMostPoolReads);
    extra_work_ += reads;
    return op;
  }

  Op adapted(const ops::ConvTranspose& op) {
    Ints shape = declared(0);
    shape.front() = 1;
    for (size_t axis = 0; axis < op.window.rank(); ++axis)
      shape[axis + 1] = std::min(shape[axis + 1], most_side(op.window));
    fit(0, shape);
    fit(1, declared(1));
    return op;
  }

  /// Each run of axes that has as many elements before as after is cut by as much as it was in the input.
  Op adapted(const ops::Reshape& /*op*/) {
    const Ints from = declared(0);
    Ints to = declared_result();
    if (product(from) != product(to) || product(to) == 0) return {};
    if (in_[0].size() == 1 || product(to) == 1) {
      fit(0, Ints(from.size(), 1));
      return ops::Reshape{Shape(to.size(), 1)};
    }
    for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
      const size_t first = j;
      int64_t before = 1, after = 1, count = 1;
      while (before != after || before == 1) {
        if (i < from.size() && before <= after) {
          count *= actual(0)[i];
          before *= from[i++];
        } else if (j < to.size()) {
          after *= to[j++];
        } else {
          break;
        }
      }
      // Leading axes of size 1 stay so.
      const auto end = to.begin() + static_cast<ptrdiff_t>(j);
      spread(count,
             {std::find_if(to.begin() + static_cast<ptrdiff_t>(first), end, [](int64_t n) { return n > 1; }), end});
    }
    return ops::Reshape{shape_of(to)};
  }

  Op adapted(const ops::Broadcast& /*op*/) {
    Ints shape = declared_result();
    limit_by(0, shape, shape.size());
    shape = cut_down(shape);
    fit_broadcast(0, shape);
    return ops::Broadcast{shape_of(shape)};
  }

  /// Shortens and moves a slice of the first input until it lies inside.
  Ints placed(Shape& starts, const Shape& steps, Ints sizes) const {
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const int64_t step = steps[axis].value(), last = actual(0)[axis] - 1;
      sizes[axis] = std::clamp<int64_t>(sizes[axis], 1, last / std::max<int64_t>(std::abs(step), 1) + 1);
      const int64_t reach = (sizes[axis] - 1) * step;
      starts[axis] = std::clamp(starts[axis].value(), std::max<int64_t>(-reach, 0), std::min(last, last - reach));
    }
    return sizes;
  }

  Op adapted(ops::Slice op) const {
    op.sizes = shape_of(placed(op.starts, op.steps, eval(op.sizes)));
    return op;
  }

  Op adapted(ops::Assign op) {
    fit(1, placed(op.starts, op.steps, actual(1)));
    return op;
  }

  Op adapted(const ops::Concat& op) {
    Ints shape = declared_result();
    for (size_t i = 0; i < in_.size(); ++i) limit_by(i, shape, shape.size());
    std::vector<Tensor> parts;
    for (size_t i = 0; i < in_.size(); ++i) {
      shape[op.axis] = actual(i)[op.axis];
      if (declared(i)[op.axis] > 0) parts.push_back(fitted(in_[i], shape));
    }
    in_ = std::move(parts);
    return op;
  }

  Op adapted(ops::Pad op) const {
    const Ints sizes = declared(0);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == actual(0)[axis]) continue;
      op.before[axis] = min(op.before[axis], 1);
      op.after[axis] = min(op.after[axis], 1);
    }
    return op;
  }

  /// Brings the indices into range. Made-up integers are all alike, so a lookup in a table gets text instead.
  void fit_indices(size_t input, const Ints& shape, int64_t size) {
    fit_broadcast(input, shape);
    Ints indices = to_ints(in_[input]);
    const bool is_table =
        passes::is_weight(graph_, node_.inputs[0]) && (is_float(in_[0].dtype()) || in_[0].dtype() == DType::u8);
    if (is_table && std::ranges::count(indices, indices[0]) == std::ssize(indices))
      indices = made_up_text(indices.size(), size);
    for (int64_t& index : indices) index = (index % size + size) % size;
    in_[input] = tensor_of_ints(DType::i64, actual(input), indices);
  }

  Op adapted(ops::Gather op) {
    Ints shape = declared_result();
    for (size_t i = 1; i < in_.size(); ++i) limit_by(i, shape, shape.size());
    for (size_t axis = 0; axis < op.from.size(); ++axis) {
      if (op.from[axis] != ops::kIndexed) shape[op.from[axis]] = std::min(shape[op.from[axis]], actual(0)[axis]);
    }
    shape = cut_down(shape);
    for (size_t axis = 0, input = 1; axis < op.from.size(); ++axis) {
      if (op.from[axis] == ops::kIndexed) fit_indices(input++, shape, actual(0)[axis]);
    }
    op.shape = shape_of(shape);
    return op;
  }

  /// The updates stand for the result.
  Op adapted(const ops::Scatter& /*op*/) {
    const Ints shape = actual(0);
    in_ = {actual(1).size() == shape.size() ? fitted(in_[1], shape)
                                            : fitted(in_[1].reshaped({in_[1].size()}), {product(shape)})};
    return ops::Reshape{shape_of(shape)};
  }

  static Op adapted(const ops::Iota& op) { return ops::Iota{cut_down({op.length.value()})[0]}; }

  Op adapted(ops::TopK op) const {
    op.k = std::clamp<int64_t>(op.k.value(), 1, actual(0)[op.axis]);
    return op;
  }

  const Graph& graph_;
  const Node& node_;
  Symbols symbols_;
  std::vector<Tensor> in_;
  Op op_;
  double extra_work_ = 0;
};

}  // namespace

Ints cut_down(Ints shape) {
  for (int64_t& size : shape) size = std::max<int64_t>(size, 1);
  while (volume(shape) > kMostElements) {
    auto size = shape[0] > 1 ? shape.begin() : std::max_element(shape.begin(), shape.end() - 1);
    if (*size == 1) size = shape.end() - 1;
    *size /= 2;
  }
  return shape;
}

Tensor fitted(const Tensor& tensor, const Ints& shape) {
  if (tensor.shape() == shape) return tensor;
  Tensor result(tensor.dtype(), shape);
  if (tensor.size() == 0 || result.size() == 0) return result;
  const size_t width = size_of(tensor.dtype());
  const Ints strides = dense_strides(shape);
  Ints filled = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) filled[axis] = std::min(shape[axis], tensor.shape()[axis]);
  copy_strided(filled, width, tensor.data(), dense_strides(tensor.shape()), result.data(), strides);
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (filled[axis] < shape[axis]) {
      Ints part = filled;
      part[axis] = std::min(filled[axis], shape[axis] - filled[axis]);
      std::byte* next = static_cast<std::byte*>(result.data()) + filled[axis] * strides[axis] * width;
      copy_strided(part, width, result.data(), strides, next, strides);
      filled[axis] += part[axis];
    }
  }
  return result;
}

Miniature miniature_of(const Graph& graph, const Node& node, Symbols symbols, std::vector<Tensor> operands) {
  return Cutter(graph, node, symbols, std::move(operands)).run();
}

}  // namespace camshaft::core
