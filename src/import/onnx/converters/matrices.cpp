// Matrix products and determinants.
#include <algorithm>

#include "import/onnx/converters/tables.h"
#include "ops/make.h"
#include "ops/special.h"

namespace camshaft::core::onnx {
namespace {

Results matrix_product(Call& c) { return matmul(c[0], c[1]).cast(c[0].dtype()); }
Results determinant(Call& c) { return c[0].through(ops::Determinant{}); }

Results gemm(Call& c) {
  c.ignore("broadcast");  // Before opset 7, it allowed what is now always allowed.
  const auto operand = [&](size_t i, std::string_view name, std::string_view transposed) {
    const Array x = c[i].require_rank(name, 2);
    return c.flag(transposed) ? x.transpose({1, 0}) : x;
  };
  const Array product = matmul(operand(0, "A", "transA"), operand(1, "B", "transB")), bias = c.optional(2);
  const double alpha = c.real("alpha", 1), beta = c.real("beta", 1);
  // Integers are truncated once, after the sum.
  const bool is_exact = is_float(product.dtype()) || (alpha == 1 && beta == 1);
  const auto times = [&](const Array& x, double factor) { return scaled(is_exact ? x : x.cast(DType::f64), factor); };
  const Array sum = bias && beta != 0 ? biased(times(product, alpha), times(bias, beta)) : times(product, alpha);
  return is_exact ? sum : sum.cast(product.dtype());
}

/// An operand of Einsum, with a letter for each axis. The axes of an ellipsis have control characters.
struct Term {
  std::string labels;
  Array array;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  const Dim& size(char label) const { return array.size(static_cast<int64_t>(labels.find(label))); }
  Shape sizes(const std::string& some) const {
    Shape shape;
    for (const char label : some) shape.push_back(size(label));
    return shape;
  }
  Array arranged(const std::string& order) const {
    Ints axes;
    for (const char label : order) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return array.transpose(axes);
  }
};

/// The labels of an ellipsis of `count` axes. They are numbered from the last, so that ellipses line up there.
std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (int64_t i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

std::string expand_labels(std::string text, int64_t ellipsis_axes) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  if (!std::all_of(text.begin(), text.end(), [](unsigned char letter) { return std::isalpha(letter); })) {
    fail("the equation's term \"{}\" must be letters and at most one ellipsis", text);
  }
  return dots == std::string::npos ? text : text.insert(dots, ellipsis_labels(ellipsis_axes));
}

/// Takes the diagonal wherever a label repeats.
Term without_repeats(const Term& term) {
  std::string labels;
  Coordinates coordinates;
  for (const char label : term.labels) {
    if (labels.find(label) == std::string::npos) labels += label;
    require_equal(term.array.builder(), term.array.size(std::ssize(coordinates)), term.size(label),
                  "the size of a repeated label");
    coordinates.emplace_back(static_cast<int64_t>(labels.find(label)));
  }
  return labels == term.labels ? term : Term{labels, gather(term.array, coordinates, term.sizes(labels))};
}

/// Sums over the labels that are not `needed`.
Term summed(const Term& term, const std::string& needed) {
  Term result;
  Ints axes;
  for (size_t axis = 0; axis < term.labels.size(); ++axis) {
    if (needed.find(term.labels[axis]) == std::string::npos)
      axes.push_back(static_cast<int64_t>(axis));
    else
      result.labels += term.labels[axis];
  }
  result.array = term.array.sum(axes).squeeze(axes);
  return result;
}

/// One batched matrix product, which keeps the labels that are `needed` later.
Term contract(const Term& first, const Term& second, const std::string& needed) {
  const Term x = summed(first, needed + second.labels), y = summed(second, needed + x.labels);
  std::string batch, rows, inner, columns;
  for (const char label : x.labels)
    (!y.has(label) ? rows : needed.find(label) != std::string::npos ? batch : inner) += label;
  for (const char label : y.labels) {
    if (!x.has(label)) columns += label;
  }
  const Shape depth = ops::broadcast_shapes(x.array.builder(), {x.sizes(inner), y.sizes(inner)});
  const auto matrices = [&](const Term& term, const std::string& order, const Shape& down, const Shape& across) {
    return term.arranged(batch + order)
        .broadcast_to(joined(joined(term.sizes(batch), down), across))
        .reshape(joined(term.sizes(batch), {element_count(down), element_count(across)}));
  };
  const Array left = matrices(x, rows + inner, x.sizes(rows), depth),
              right = matrices(y, inner + columns, depth, y.sizes(columns));
  const Array product = inner.empty() ? left * right : matmul(left, right).cast(left.dtype());
  return {batch + rows + columns,
          product.regroup(std::ssize(batch), product.rank(), joined(x.sizes(rows), y.sizes(columns)))};
}

Results einsum(Call& c) {
  std::string equation(c.text("equation"));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ',';
  std::vector<Term> terms;
  int64_t ellipsis_axes = 0;
  for (size_t start = 0, comma = 0; (comma = left.find(',', start)) != std::string::npos; start = comma + 1) {
    const std::string text = left.substr(start, comma - start);
    const Array x = c[terms.size()];
    const int64_t spare = x.rank() - std::ssize(expand_labels(text, 0));
    const Term term{expand_labels(text, spare), x};
    if (std::ssize(term.labels) != x.rank()) fail("the term \"{}\" does not fit {}", text, x.type().str());
    ellipsis_axes = std::max(ellipsis_axes, spare);
    terms.push_back(without_repeats(term));
  }
  std::string output = arrow == std::string::npos ? ellipsis_labels(ellipsis_axes)
                                                  : expand_labels(equation.substr(arrow + 2), ellipsis_axes);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::count(left.begin(), left.end(), label) == 1) output += label;
  }
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[i], needed);
  }
  result = summed(result, output);
  if (result.labels.size() != output.size())
    fail("each label of the result in \"{}\" must appear once, and in an input", equation);
  return result.arranged(output);
}

constexpr Entry kTable[] = {{"Det", determinant}, {"Einsum", einsum}, {"Gemm", gemm}, {"MatMul", matrix_product}};

}  // namespace

Table matrix_table() { return kTable; }

}  // namespace camshaft::core::onnx
