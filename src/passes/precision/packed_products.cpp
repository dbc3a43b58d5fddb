// Products and lookups that read dequantised weights read the packed ones instead.
#include "ops/dequantize.h"
#include "ops/make.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/analysis/pattern.h"
#include "passes/analysis/strides.h"
#include "passes/passes.h"

namespace camshaft::core::passes {
namespace {

/// A view of what a `Dequantize` gives.
struct Unpacked {
  const Node* node;
  View view;

  const ops::Dequantize& op() const { return *node->op.as<ops::Dequantize>(); }
};

/// It looks through a cast between floats, which changes the weights by no more than rounding.
std::optional<Unpacked> find_unpacked(const Graph& graph, Value value) {
  const Strided strided = trace(graph, value);
  const Term term(graph, strided.root);
  const Value source =
      term.is(Opcode::cast) && size_of(term.type()) > 1 && is_float(term.type()) ? term[0].value() : strided.root;
  if (!source || strided.view.offset != 0 || !is_static(strided.view.shape)) return std::nullopt;
  if (graph.made_by<ops::Dequantize>(source) == nullptr) return std::nullopt;
  return Unpacked{graph.producer(source), strided.view};
}

/// Whether `view` is a dense array of `shape`, with perhaps the end of each row left out.
bool has_rows_of(const View& view, const Shape& shape) {
  if (view.rank() != shape.size()) return false;
  const View dense = View::dense(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis + 1 < shape.size() && view.shape[axis] != shape[axis]) return false;
    if (view.shape[axis] != 1 && view.strides[axis] != dense.strides[axis]) return false;
  }
  return view.shape.back().value() <= shape.back().value();
}

Value packed_product(Rewriter& r, const Node& node) {
  const Type& x = r.source.type(node.inputs[0]);
  const std::optional<Unpacked> weights = find_unpacked(r.source, node.inputs[1]);
  if (!weights || widened(x.dtype) != DType::f32 || size_of(x.dtype) == 1) return {};
  const View& view = weights->view;
  const size_t last = view.rank() - 1;
  const View matrix{{view.shape[last], view.shape[last - 1]}, {view.strides[last], view.strides[last - 1]}};
  if (element_count(view.shape) != element_count(matrix.shape) ||
      !has_rows_of(matrix, r.source.type(weights->node->outputs[0]).shape)) {
    return {};
  }
  Shape shape = x.shape;
  shape.back() = matrix.shape[1];
  const Value checked = ops::reshape(r.builder, r[node.inputs[0]], shape);
  return ops::quantized_matmul(r.builder, weights->op().format, checked, r[weights->node->inputs]);
}

Value packed_lookup(Rewriter& r, const Node& node) {
  const std::optional<Unpacked> table = find_unpacked(r.source, node.inputs[0]);
  if (!table || !has_rows_of(table->view, r.source.type(table->node->outputs[0]).shape) ||
      !ops::takes_whole_rows(r.source, node)) {
    return {};
  }
  const ops::Dequantize op{table->op().format, r.source.type(node.outputs[0]).dtype};
  const Values inputs = r[node.inputs];
  return ops::gather_packed_rows(r.builder, *node.op.as<ops::Gather>(), op, r[table->node->inputs],
                                 std::span(inputs).subspan(1));
}

Values read_packed(Rewriter& r, const Node& node) {
  Value result;
  if (node.op.is<ops::MatMul>()) result = packed_product(r, node);
  if (node.op.is<ops::Gather>()) result = packed_lookup(r, node);
  return result ? Values{result} : Values{};
}

/// Other readers get floats, which constant folding would find too large to make.
Values unpack(Rewriter& r, const Node& node) {
  if (!node.op.is<ops::Dequantize>()) return {};
  std::vector<Tensor> parts;
  for (const Value input : r[node.inputs]) {
    const std::optional<Tensor> part = r.builder.evaluate(input);
    if (!part) return node.op.decompose(r.builder, r[node.inputs]);
    parts.push_back(*part);
  }
  const Type& type = r.source.type(node.outputs[0]);
  const Tensor weights(type.dtype, eval(type.shape));
  node.op.reference({parts, {&weights, 1}, {}});
  return {r.builder.constant(weights)};
}

}  // namespace

Graph packed_products(const Graph& graph) { return rewrite(rewrite(graph, read_packed), unpack); }

}  // namespace camshaft::core::passes
